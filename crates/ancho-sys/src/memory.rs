//! The memory of another process, for `ancho-cap`'s monitor.

use crate::raw::input;
use crate::remote_memory::transfer;
pub use crate::remote_memory::{read, read_string};
use crate::{Errno, Sysno};

/// Writes `bytes` at `address` in the process of `thread`, which this process must trace.
pub fn write(thread: i32, address: u64, bytes: &[u8]) -> Result<(), Errno> {
    if !crate::ptrace::Tracee::numbered(thread).is_traced() {
        return Err(Errno::SRCH);
    }
    let local = [input(bytes), bytes.len()];
    // SAFETY: the kernel only reads `bytes`, and a tracee is another process.
    unsafe { transfer(Sysno::process_vm_writev, thread, local, address) }
}
