//! Capsicum for Linux: a program keeps the descriptors that it needs and gives up all else.
//!
//! ```
//! use ancho_cap::Rights;
//! use std::fs::File;
//!
//! let input = File::open("/dev/zero")?;
//! ancho_cap::limit_rights(&input, Rights::READ | Rights::FSTAT)?;
//! ancho_cap::enter()?;
//! assert!(File::open("/dev/zero").is_err());
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The first call that limits anything sets `no_new_privs` and starts a monitor, which traces the
//! process and its descendants. `docs/freebsd-differences.md` lists where Linux shows through.

mod calls;
pub mod casper;
mod channel;
pub mod compartment;
mod confine;

mod envelope;
mod filter;
mod inspect;
mod installed;
mod lifeline;
mod limit;
mod monitor;
mod procdesc;
mod request;
mod rights;
mod sys;

pub use ancho_sys::Errno;

#[doc(hidden)]
pub use confine::login_name;
pub use confine::{
    adopt, enter, is_sandboxed, limit_fcntls, limit_ioctls, limit_of, limit_rights, limited_copy,
    prepare,
};
pub use inspect::{Descriptor, Inspection, inspect};
pub use limit::Limit;
#[doc(hidden)]
pub use procdesc::pdwait_with;
pub use procdesc::{Fork, ForkFlags, Outcome, pdfork, pdgetpid, pdkill, pdwait};
pub use rights::{Fcntls, Rights};
#[doc(hidden)]
pub use sys::errors::error_text;

pub use sys::errors::{ECAPMODE, ENOTCAPABLE};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct Manual;
