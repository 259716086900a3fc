//! Safe wrappers of the system calls that ancho needs and `rustix` lacks.

#![allow(unsafe_code)]

pub mod landlock;
pub mod memory;
pub mod notify;
mod raw;
pub mod seccomp;

pub use rustix::io::Errno;
pub use syscalls::Sysno;
