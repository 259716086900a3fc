//! What the Capsicum library needs of the kernel and the C library.

pub mod child;
pub mod file;
pub mod fork;
pub mod message;
pub mod names;
pub mod process;
pub mod spawn;
mod stack;
pub mod tracer;

use crate::Errno;

/// The C library's `errno`.
fn last_error() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
