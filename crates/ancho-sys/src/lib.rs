//! Safe wrappers of the system calls that ancho needs and `rustix` lacks.
//!
//! This crate is internal. It is public only so that ancho's other crates can use it, and any of it
//! may change in any release. Use `ancho-sandbox` or `ancho-cap`.

#![allow(unsafe_code)]

mod arch;
pub mod channel;
pub mod confined;
pub mod doorbell;
pub mod file;
pub mod landlock;
pub mod mount;
pub mod notify;
pub mod privilege;
pub mod process;
pub mod ptrace;
pub mod raw;
pub mod remote_memory;
pub mod seccomp;
pub mod signal;
pub mod socket;

pub use arch::NEWFSTATAT;
pub use rustix::io::Errno;
pub use syscalls::Sysno;
