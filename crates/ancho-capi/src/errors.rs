//! The C library's functions that print an error, with words for `ECAPMODE` and `ENOTCAPABLE`.
//!
//! Inside the C library these call each other directly, so each must be replaced.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};

use libc::FILE;

unsafe extern "C" {
    static stderr: *mut FILE;
    static program_invocation_short_name: *const c_char;
    fn __strerror_r(code: c_int, buffer: *mut c_char, room: usize) -> *const c_char;
    fn vfprintf(stream: *mut FILE, format: *const c_char, list: *mut c_void) -> c_int;
    fn flockfile(stream: *mut FILE);
    fn funlockfile(stream: *mut FILE);
}

fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

/// GNU's form. `ancho-cap` has the one that POSIX describes.
#[unsafe(no_mangle)]
unsafe extern "C" fn strerror_r(code: c_int, buffer: *mut c_char, room: usize) -> *const c_char {
    // SAFETY: by the contract the buffer has that room.
    ancho_cap::error_text(code)
        .map_or_else(|| unsafe { __strerror_r(code, buffer, room) }, CStr::as_ptr)
}

#[unsafe(no_mangle)]
extern "C" fn strerror(code: c_int) -> *const c_char {
    const ROOM: usize = 128;
    thread_local!(static UNKNOWN: UnsafeCell<[c_char; ROOM]> = const { UnsafeCell::new([0; ROOM]) });
    // SAFETY: the buffer is this thread's own, and has that room.
    UNKNOWN.with(|buffer| unsafe { strerror_r(code, buffer.get().cast(), ROOM) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn perror(prefix: *const c_char) {
    let text = strerror(errno());
    // SAFETY: by the contract the prefix is null or a string, and each format takes only strings.
    unsafe {
        if prefix.is_null() || *prefix == 0 {
            libc::fprintf(stderr, c"%s\n".as_ptr(), text);
        } else {
            libc::fprintf(stderr, c"%s: %s\n".as_ptr(), prefix, text);
        }
    }
}

/// On x86-64 a `va_list` is passed as a pointer.
#[unsafe(no_mangle)]
unsafe extern "C" fn vwarn(format: *const c_char, list: *mut c_void) {
    let code = errno();
    // SAFETY: by the contract the format is null or suits the list. `errno` is this thread's own.
    unsafe {
        flockfile(stderr);
        libc::fprintf(stderr, c"%s: ".as_ptr(), program_invocation_short_name);
        if !format.is_null() {
            *libc::__errno_location() = code;
            vfprintf(stderr, format, list);
            libc::fputs(c": ".as_ptr(), stderr);
        }
        libc::fprintf(stderr, c"%s\n".as_ptr(), strerror(code));
        funlockfile(stderr);
        *libc::__errno_location() = code;
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn verr(status: c_int, format: *const c_char, list: *mut c_void) -> ! {
    // SAFETY: the contract is that of `vwarn`.
    unsafe {
        vwarn(format, list);
        libc::exit(status)
    }
}

/// Defines a variadic function, which stable Rust cannot, as a call of the one that takes a
/// `va_list` in the register after its `$named` arguments. The frame holds the ABI's register save
/// area of 176 bytes, and then the list: two offsets, the arguments on the stack, and that area.
macro_rules! variadic {
    ($name:ident, $named:literal, $register:literal, $target:ident) => {
        // SAFETY: the code follows the System V ABI, and keeps the stack aligned.
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 216",
                ".cfi_adjust_cfa_offset 216",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
                "movaps [rsp + 48 + 16 * \\n], xmm\\n",
                ".endr",
                "mov dword ptr [rsp + 176], {used}",
                "mov dword ptr [rsp + 180], 48",
                "lea rax, [rsp + 224]",
                "mov [rsp + 184], rax",
                "mov [rsp + 192], rsp",
                concat!("lea ", $register, ", [rsp + 176]"),
                "call {target}@PLT",
                "add rsp, 216",
                ".cfi_adjust_cfa_offset -216",
                "ret",
                ".cfi_endproc",
                used = const 8 * $named,
                target = sym $target,
            )
        }
    };
}

variadic!(warn, 1, "rsi", vwarn);
variadic!(err, 2, "rdx", verr);
