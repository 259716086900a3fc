//! Words for `ECAPMODE` and `ENOTCAPABLE`, however a program prints an error.
//!
//! Inside the C library `%m`, `perror`, `err`, `error` and the rest call each other directly, so
//! replacing one would reach no other. But all of them make the text of a number that they do not
//! know with the format `%s%d`, from the library's own string "Unknown error ". So handlers of `%s`
//! and `%d` recognise that string by its address, and leave every other argument to the C library.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ancho_cap::{ECAPMODE, error_text};
use libc::FILE;

/// Gets the stream, a `struct printf_info`, which begins with the precision, and the argument.
type Handler<T> = Option<unsafe extern "C" fn(*mut FILE, &c_int, &&T) -> c_int>;

unsafe extern "C" {
    fn __strerror_r(code: c_int, buffer: *mut c_char, room: usize) -> *const c_char;
    fn dgettext(domain: *const c_char, text: *const c_char) -> *const c_char;
    fn register_printf_specifier(
        letter: c_int,
        print: *const c_void,
        types: *const c_void,
    ) -> c_int;
}

/// A handler's result that has the C library print the argument itself.
const DECLINED: c_int = -2;
/// Enough for any error's text.
const ROOM: usize = 128;

/// The C library's "Unknown error ".
static UNKNOWN: AtomicPtr<c_char> = AtomicPtr::new(null_mut());

thread_local! {
    /// Whether this thread's next `%s` is of that string.
    static IS_LEARNING: Cell<bool> = const { Cell::new(false) };
    /// That string or its translation, from the `%s` that withheld it until the `%d` after it.
    static WITHHELD: Cell<*const c_char> = const { Cell::new(null()) };
}

// SAFETY: the loader calls each entry of this section once, and this one takes no argument.
#[used]
#[unsafe(link_section = ".init_array")]
pub static START: extern "C" fn() = start;

extern "C" fn start() {
    let (code, mut buffer) = (ECAPMODE.raw_os_error(), [0; ROOM]);
    register(Some(print_string), Some(print_number));
    IS_LEARNING.set(true);
    // SAFETY: the buffer has that room, and the result is a string.
    let text = unsafe { CStr::from_ptr(__strerror_r(code, buffer.as_mut_ptr(), ROOM)) };
    IS_LEARNING.set(false);
    if Some(text) != error_text(code) {
        // This C library makes the text in another way.
        register(None, None);
    }
}

fn register(string: Handler<*const c_char>, number: Handler<c_int>) {
    let string = string.map_or(null(), |print| print as *const c_void);
    let number = number.map_or(null(), |print| print as *const c_void);
    // SAFETY: each handler takes the type that its letter has anyway, and is never unloaded.
    unsafe {
        register_printf_specifier(b's'.into(), string, null());
        register_printf_specifier(b'd'.into(), number, null());
    }
}

unsafe extern "C" fn print_string(_: *mut FILE, precision: &c_int, text: &&*const c_char) -> c_int {
    let text = **text;
    if IS_LEARNING.take() {
        UNKNOWN.store(text.cast_mut(), Relaxed);
    }
    let unknown = UNKNOWN.load(Relaxed).cast_const();
    // With a precision the text need not end.
    if *precision >= 0 || text.is_null() || unknown.is_null() {
        return DECLINED;
    }
    // Looking a translation up takes locks and opens files, so it is done only where one is likely.
    // SAFETY: both are strings, and `errno` is this thread's own.
    let is_translation = || unsafe {
        error_text(*libc::__errno_location()).is_some()
            && CStr::from_ptr(text).to_bytes().ends_with(b" ")
            && text == dgettext(c"libc".as_ptr(), unknown)
    };
    if text != unknown && !is_translation() {
        return DECLINED;
    }
    WITHHELD.set(text);
    0
}

unsafe extern "C" fn print_number(stream: *mut FILE, _: &c_int, code: &&c_int) -> c_int {
    let withheld = WITHHELD.replace(null());
    if withheld.is_null() {
        return DECLINED;
    }
    // SAFETY: the stream is the C library's, and the arguments suit each format.
    unsafe {
        match error_text(**code) {
            Some(words) => libc::fprintf(stream, c"%s".as_ptr(), words.as_ptr()),
            // The precision keeps `print_string` from withholding it again.
            None => libc::fprintf(stream, c"%.*s%d".as_ptr(), ROOM as c_int, withheld, **code),
        }
    }
}

// These two are often given a saved number, when `errno` is no hint of a translation.

/// GNU's form. `ancho-cap` has the one that POSIX describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn strerror_r(code: c_int, buffer: *mut c_char, room: usize) -> *const c_char {
    // SAFETY: by the contract the buffer has that room.
    error_text(code).map_or_else(|| unsafe { __strerror_r(code, buffer, room) }, CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn strerror(code: c_int) -> *const c_char {
    thread_local!(static TEXT: UnsafeCell<[c_char; ROOM]> = const { UnsafeCell::new([0; ROOM]) });
    // SAFETY: the buffer is this thread's own, and has that room.
    TEXT.with(|buffer| unsafe { strerror_r(code, buffer.get().cast(), ROOM) })
}
