//! Capsicum's two error numbers, which Linux lacks, and their words.

use std::ffi::CStr;

use super::Errno;

/// The descriptor lacks a right, or a path leaves its directory.
pub const ENOTCAPABLE: Errno = Errno::from_raw_os_error(193);
/// The call names something global, in capability mode.
pub const ECAPMODE: Errno = Errno::from_raw_os_error(194);

/// FreeBSD's text for one of the two numbers.
pub fn error_text(code: i32) -> Option<&'static CStr> {
    if code == ENOTCAPABLE.raw_os_error() {
        Some(c"Capabilities insufficient")
    } else if code == ECAPMODE.raw_os_error() {
        Some(c"Not permitted in capability mode")
    } else {
        None
    }
}

/// Takes the place of the C library's POSIX `strerror_r`, with which `std::io::Error` prints itself.
#[cfg(target_env = "gnu")]
mod strerror_r {
    use std::ffi::{CStr, c_char, c_int};

    unsafe extern "C" {
        fn __strerror_r(code: c_int, buffer: *mut c_char, room: usize) -> *const c_char;
    }

    /// Only `std` refers to the function, and the linker meets that later.
    #[used]
    static KEPT: unsafe extern "C" fn(c_int, *mut c_char, usize) -> c_int = __xpg_strerror_r;

    // SAFETY: the function has the signature and the contract of the one that it replaces.
    #[unsafe(no_mangle)]
    unsafe extern "C" fn __xpg_strerror_r(code: c_int, buffer: *mut c_char, room: usize) -> c_int {
        // SAFETY: the caller gives `room` bytes at `buffer`. GNU's function returns a static string,
        // or `buffer` once it has written there the text for an unknown number.
        unsafe {
            let text = super::error_text(code)
                .map_or_else(|| __strerror_r(code, buffer, room), CStr::as_ptr);
            if text == buffer {
                return libc::EINVAL;
            }
            let length = CStr::from_ptr(text).count_bytes();
            if room > 0 {
                text.copy_to(buffer, length.min(room - 1));
                buffer.add(length.min(room - 1)).write(0);
            }
            if length < room { 0 } else { libc::ERANGE }
        }
    }
}
