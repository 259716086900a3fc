//! System calls that bypass the C library, for those that it and `rustix` lack.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use crate::{Errno, Sysno};

/// Makes a system call. Arguments that are not given are zero.
///
/// # Safety
///
/// The arguments must be valid for the call, and its effect must not break what Rust assumes.
pub unsafe fn syscall<const N: usize>(call: Sysno, given: [usize; N]) -> Result<usize, Errno> {
    let mut args = [0; 6];
    args[..N].copy_from_slice(&given);
    let [a, b, c, d, e, f] = args;
    // SAFETY: the caller vouches for the call and its arguments.
    unsafe { syscalls::syscall6(call, a, b, c, d, e, f) }
        .map_err(|error| Errno::from_raw_os_error(error.into_raw()))
}

/// Makes a system call that returns a new descriptor.
///
/// # Safety
///
/// As for [`syscall`], and success must mean a descriptor that nothing else owns.
pub unsafe fn descriptor<const N: usize>(call: Sysno, args: [usize; N]) -> Result<OwnedFd, Errno> {
    // SAFETY: the caller vouches for the call, and that its result is ours alone.
    unsafe { syscall(call, args).map(|fd| OwnedFd::from_raw_fd(fd as RawFd)) }
}

/// A descriptor as an argument.
pub fn number(fd: BorrowedFd<'_>) -> usize {
    fd.as_raw_fd() as usize
}

/// The address of a value that the kernel reads.
pub fn input<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance()
}

/// The address of a value that the kernel writes.
pub fn output<T: ?Sized>(value: &mut T) -> usize {
    std::ptr::from_mut(value).cast::<u8>().expose_provenance()
}
