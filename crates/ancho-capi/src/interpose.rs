//! Functions of the C library that a program linked with this one gets in their place.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int, c_void};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{msghdr, rlimit};

use crate::convert::fill;

/// Starts the monitor while that is still possible, if the program gives up processes or
/// descriptors for good.
#[unsafe(no_mangle)]
unsafe extern "C" fn prlimit(
    pid: libc::pid_t,
    resource: u32,
    new: *const rlimit,
    old: *mut rlimit,
) -> c_int {
    // Starting takes three descriptors beside the standard streams.
    let too_few = match resource {
        libc::RLIMIT_NPROC => 2,
        libc::RLIMIT_NOFILE => 8,
        _ => 0,
    };
    // SAFETY: by the contract `new` is null or a limit.
    let gives_up = unsafe { new.as_ref() }.is_some_and(|limit| limit.rlim_max < too_few);
    if gives_up && (pid == 0 || pid as u32 == std::process::id()) {
        // If this fails, so will the call that needs it.
        let _ = ancho_cap::prepare();
    }
    // SAFETY: the kernel checks the pointers.
    unsafe { libc::syscall(libc::SYS_prlimit64, pid, resource, new, old) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn prlimit64(
    pid: libc::pid_t,
    resource: u32,
    new: *const rlimit,
    old: *mut rlimit,
) -> c_int {
    // SAFETY: the contract is that of `prlimit`.
    unsafe { prlimit(pid, resource, new, old) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setrlimit(resource: u32, new: *const rlimit) -> c_int {
    // SAFETY: the contract is that of `prlimit`.
    unsafe { prlimit(0, resource, new, std::ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setrlimit64(resource: u32, new: *const rlimit) -> c_int {
    // SAFETY: the contract is that of `prlimit`.
    unsafe { setrlimit(resource, new) }
}

/// Before 2.39, glibc's own calls `newfstatat` with an empty path. No filter can see that the path
/// is empty, so each such call would need the monitor.
#[unsafe(no_mangle)]
unsafe extern "C" fn fstat(fd: c_int, stat: *mut libc::stat) -> c_int {
    // SAFETY: the kernel checks the pointer.
    unsafe { libc::syscall(libc::SYS_fstat, fd, stat) as c_int }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fstat64(fd: c_int, stat: *mut libc::stat) -> c_int {
    // SAFETY: the kernel checks the pointer.
    unsafe { libc::syscall(libc::SYS_fstat, fd, stat) as c_int }
}

/// arm64 has no such call. Given one number twice, glibc tests it with `F_GETFL`, which takes a right.
#[cfg(target_arch = "aarch64")]
#[unsafe(no_mangle)]
unsafe extern "C" fn dup2(old: c_int, new: c_int) -> c_int {
    // SAFETY: neither call takes a pointer, and by the contract `new` may be replaced.
    unsafe {
        if old != new {
            libc::dup3(old, new, 0)
        } else if libc::fcntl(old, libc::F_GETFD) < 0 {
            -1
        } else {
            new
        }
    }
}

/// The C library's reads files, so in capability mode the monitor answers.
#[unsafe(no_mangle)]
unsafe extern "C" fn getlogin_r(buffer: *mut c_char, room: usize) -> c_int {
    type Next = unsafe extern "C" fn(*mut c_char, usize) -> c_int;
    if !ancho_cap::is_sandboxed() {
        // SAFETY: the symbol is the C library's `getlogin_r`, which a static program lacks.
        unsafe {
            let next = libc::dlsym(libc::RTLD_NEXT, c"getlogin_r".as_ptr());
            if let Some(next) = std::mem::transmute::<*mut c_void, Option<Next>>(next) {
                return next(buffer, room);
            }
        }
    }
    match ancho_cap::login_name() {
        Ok(name) if name.len() >= room => libc::ERANGE,
        Ok(name) => {
            // SAFETY: by the contract the buffer has that room.
            unsafe { fill(buffer.cast(), room, &[&name[..], &[0]].concat()) };
            0
        }
        Err(errno) => errno.raw_os_error(),
    }
}

/// What `_FORTIFY_SOURCE` makes of `getlogin_r`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __getlogin_r_chk(buffer: *mut c_char, room: usize, size: usize) -> c_int {
    if room > size {
        std::process::abort();
    }
    // SAFETY: the contract is that of `getlogin_r`.
    unsafe { getlogin_r(buffer, room) }
}

#[unsafe(no_mangle)]
extern "C" fn getlogin() -> *mut c_char {
    const ROOM: usize = 256;
    thread_local!(static NAME: UnsafeCell<[c_char; ROOM]> = const { UnsafeCell::new([0; ROOM]) });
    let name = NAME.with(UnsafeCell::get).cast();
    // SAFETY: the buffer is this thread's own, and has that room. So is `errno`.
    unsafe {
        match getlogin_r(name, ROOM) {
            0 => name,
            code => {
                *libc::__errno_location() = code;
                std::ptr::null_mut()
            }
        }
    }
}

/// Cancelling a thread unwinds through this.
type Receive = unsafe extern "C-unwind" fn(c_int, *mut msghdr, c_int) -> isize;

/// Lets a program that has no monitor yet use the limited descriptors that it is sent.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn recvmsg(socket: c_int, message: *mut msghdr, flags: c_int) -> isize {
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the symbol is the C library's `recvmsg`, which a static program lacks. After a
    // success the kernel has filled in the message.
    unsafe {
        if NEXT.load(Ordering::Relaxed).is_null() {
            NEXT.store(
                libc::dlsym(libc::RTLD_NEXT, c"recvmsg".as_ptr()),
                Ordering::Relaxed,
            );
        }
        let length =
            match std::mem::transmute::<*mut c_void, Option<Receive>>(NEXT.load(Ordering::Relaxed))
            {
                Some(next) => next(socket, message, flags),
                None => libc::syscall(libc::SYS_recvmsg, socket, message, flags) as isize,
            };
        if length >= 0 {
            adopt_all(message);
        }
        length
    }
}

/// # Safety
///
/// `message` must have been received just now.
unsafe fn adopt_all(message: *const msghdr) {
    // SAFETY: the kernel wrote these headers, and nothing else has seen the descriptors.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(message);
        while let Some(header) = next.as_ref() {
            if (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                for index in 0..(header.cmsg_len - libc::CMSG_LEN(0) as usize) / 4 {
                    let place = libc::CMSG_DATA(next).cast::<c_int>().add(index);
                    let mut fd = OwnedFd::from_raw_fd(place.read_unaligned());
                    // One that cannot be limited is not handed over.
                    place.write_unaligned(
                        ancho_cap::adopt(&mut fd).map_or(-1, |()| fd.into_raw_fd()),
                    );
                }
            }
            next = libc::CMSG_NXTHDR(message, next);
        }
    }
}
