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

use ancho_sys::{Errno, Sysno};

/// Makes a system call and leaves `errno` alone. Arguments that are not given are zero.
///
/// # Safety
///
/// The arguments must be valid for the call, and its effect must not break what Rust assumes.
unsafe fn syscall<const N: usize>(call: Sysno, given: [usize; N]) -> Result<usize, Errno> {
    let mut args = [0; 6];
    args[..N].copy_from_slice(&given);
    let [a, b, c, d, e, f] = args;
    // SAFETY: the caller vouches for the call and its arguments.
    unsafe { syscalls::syscall6(call, a, b, c, d, e, f) }
        .map_err(|error| Errno::from_raw_os_error(error.into_raw()))
}

/// The address of a value that the kernel reads.
fn input<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance()
}

/// The address of a value that the kernel writes.
fn output<T: ?Sized>(value: &mut T) -> usize {
    std::ptr::from_mut(value).cast::<u8>().expose_provenance()
}

/// The error number of an error from `std`.
pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
