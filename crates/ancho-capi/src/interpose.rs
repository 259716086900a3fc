//! Functions of the C library that a program linked with this one gets in their place.

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{msghdr, rlimit};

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
