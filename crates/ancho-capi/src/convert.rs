//! Between C's conventions and Rust's.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

use ancho_cap::Errno;

pub fn set_errno(errno: Errno) {
    // A static link takes only the objects that something refers to.
    std::hint::black_box(&crate::errors::START);
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno.raw_os_error() };
}

/// The result of `work`, or `failure` with `errno` set.
pub fn or<T>(failure: T, work: impl FnOnce() -> Result<T, Errno>) -> T {
    work().unwrap_or_else(|errno| {
        set_errno(errno);
        failure
    })
}

/// Zero, or -1 with `errno` set.
pub fn status(work: impl FnOnce() -> Result<(), Errno>) -> c_int {
    or(-1, || work().map(|()| 0))
}

/// A new object for C to hold, or null with `errno` set.
pub fn boxed<T>(work: impl FnOnce() -> Result<T, Errno>) -> Option<Box<T>> {
    or(None, || work().map(|value| Some(Box::new(value))))
}

pub fn given<T>(pointer: Option<T>) -> Result<T, Errno> {
    pointer.ok_or(Errno::FAULT)
}

/// The caller's descriptor, for the length of its call.
pub fn descriptor<'a>(number: c_int) -> Result<BorrowedFd<'a>, Errno> {
    if number < 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: the number is only passed to the kernel, which answers `EBADF` if it is not open.
    Ok(unsafe { BorrowedFd::borrow_raw(number) })
}

/// The caller's descriptor, checked now to be open. A call that opens others first needs this, as
/// one of those could take a closed one's number.
pub fn open_descriptor<'a>(number: c_int) -> Result<BorrowedFd<'a>, Errno> {
    // SAFETY: the command takes no argument.
    match unsafe { libc::fcntl(number, libc::F_GETFD) } {
        ..0 => Err(Errno::BADF),
        _ => descriptor(number),
    }
}

/// Gives a descriptor to C, where one survives `exec` unless that is asked otherwise.
pub fn release(fd: OwnedFd, close_on_exec: bool) -> c_int {
    // SAFETY: the command takes a number.
    unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_SETFD, c_int::from(close_on_exec)) };
    fd.into_raw_fd()
}

/// A `const char *` that may be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub fn get<'a>(self) -> Option<&'a CStr> {
        // SAFETY: only C makes a `Text`, and by the contract it is a string for the call's length.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) })
    }

    pub fn required<'a>(self) -> Result<&'a CStr, Errno> {
        given(self.get())
    }
}

/// # Safety
///
/// Unless it is null, `start` must point to `length` values.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> Result<&'a [T], Errno> {
    if length == 0 {
        return Ok(&[]);
    }
    if start.is_null() {
        return Err(Errno::FAULT);
    }
    // SAFETY: the caller vouches for it.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

/// Copies as many of `values` as fit, and returns how many that is.
///
/// # Safety
///
/// Unless it is null, `start` must have room for `room` values.
pub unsafe fn fill<T: Copy>(start: *mut T, room: usize, values: &[T]) -> usize {
    let count = if start.is_null() {
        0
    } else {
        room.min(values.len())
    };
    // SAFETY: the caller vouches for the room.
    unsafe { values.as_ptr().copy_to_nonoverlapping(start, count) };
    count
}

/// A copy that C frees with `free`.
pub fn allocated(bytes: &[u8]) -> Result<*mut u8, Errno> {
    // SAFETY: the copy fits in what was just allocated.
    unsafe {
        let start = libc::malloc(bytes.len().max(1)).cast::<u8>();
        fill(start, bytes.len(), bytes);
        Some(start)
            .filter(|start| !start.is_null())
            .ok_or(Errno::NOMEM)
    }
}

/// A place for a result, which may be null and need not be initialised.
pub type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

/// Stores a result, if it is wanted.
pub fn store<T>(place: Out<'_, T>, value: T) {
    if let Some(place) = place {
        place.write(value);
    }
}
