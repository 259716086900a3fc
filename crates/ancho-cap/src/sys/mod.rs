//! Wrappers of the system calls and C functions that only this crate needs.

#![allow(unsafe_code)]

pub mod child;
pub mod errors;
pub mod exec;
pub mod file;
pub mod fork;
pub mod message;
pub mod names;
pub mod process;

use ancho_sys::raw::{self, input, number, output, syscall};
use ancho_sys::{Errno, Sysno};

/// The error number of an error from `std`.
pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
