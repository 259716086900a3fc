//! Calls on one descriptor that `rustix` lacks.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

fn number(fd: BorrowedFd<'_>) -> usize {
    fd.as_raw_fd() as usize
}

/// `faccessat2` on the file itself.
pub fn access(fd: BorrowedFd<'_>, mode: i32, flags: i32) -> Result<(), Errno> {
    let flags = (flags | libc::AT_EMPTY_PATH) as usize;
    // SAFETY: the path is a string.
    unsafe {
        raw::syscall(
            Sysno::faccessat2,
            [number(fd), input(c""), mode as usize, flags],
        )
    }
    .map(drop)
}

/// The process that the descriptor's signals go to, or zero.
pub fn owner(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    // SAFETY: the command takes no argument.
    unsafe { raw::syscall(Sysno::fcntl, [number(fd), libc::F_GETOWN as usize]) }
        .map(|pid| pid as i32)
}

/// Sends the descriptor's signals to `pid`.
pub fn set_owner(fd: BorrowedFd<'_>, pid: i32) -> Result<(), Errno> {
    // SAFETY: the command takes a number.
    unsafe {
        raw::syscall(
            Sysno::fcntl,
            [number(fd), libc::F_SETOWN as usize, pid as usize],
        )
    }
    .map(drop)
}

/// Makes any event on the descriptor kill its owner.
pub fn kill_owner_on_event(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    const F_SETSIG: usize = 10;
    // SAFETY: both commands take a number.
    unsafe {
        raw::syscall(Sysno::fcntl, [number(fd), F_SETSIG, libc::SIGKILL as usize])?;
        raw::syscall(
            Sysno::fcntl,
            [number(fd), libc::F_SETFL as usize, libc::O_ASYNC as usize],
        )
    }
    .map(drop)
}

/// A socket's `SO_RCVLOWAT`.
pub fn low_water_mark(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    let (mut value, mut length) = (0_i32, 4_u32);
    let (level, name) = (libc::SOL_SOCKET as usize, libc::SO_RCVLOWAT as usize);
    let args = [
        number(fd),
        level,
        name,
        output(&mut value),
        output(&mut length),
    ];
    // SAFETY: the kernel writes at most `length` bytes.
    unsafe { raw::syscall(Sysno::getsockopt, args) }?;
    Ok(value)
}

/// Sets a socket's `SO_RCVLOWAT`.
pub fn set_low_water_mark(fd: BorrowedFd<'_>, value: i32) -> Result<(), Errno> {
    set_option(fd, libc::SO_RCVLOWAT, &value)
}

/// Makes a socket drop every packet that arrives.
pub fn deafen(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut drop_all = libc::sock_filter {
        code,
        jt: 0,
        jf: 0,
        k: 0,
    };
    let program = libc::sock_fprog {
        len: 1,
        filter: &raw mut drop_all,
    };
    set_option(fd, libc::SO_ATTACH_FILTER, &program)
}

/// Undoes [`deafen`].
pub fn undeafen(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    set_option(fd, libc::SO_DETACH_FILTER, &0_i32)
}

fn set_option<T>(fd: BorrowedFd<'_>, name: i32, value: &T) -> Result<(), Errno> {
    let args = [
        number(fd),
        libc::SOL_SOCKET as usize,
        name as usize,
        input(value),
        size_of::<T>(),
    ];
    // SAFETY: the kernel only reads the value.
    unsafe { raw::syscall(Sysno::setsockopt, args) }.map(drop)
}

/// A handle on one thread, or on its process where the kernel has none for threads.
pub fn thread_handle(thread: i32, pid: i32) -> Result<OwnedFd, Errno> {
    // SAFETY: success is a new descriptor.
    unsafe {
        raw::descriptor(Sysno::pidfd_open, [thread as usize, libc::O_EXCL as usize])
            .or_else(|_| raw::descriptor(Sysno::pidfd_open, [pid as usize]))
    }
}

/// Whether the process behind a pidfd still has its id, as it does until it is reaped.
pub fn keeps_id(pidfd: BorrowedFd<'_>) -> bool {
    // SAFETY: signal zero is not sent, and no pointer is passed.
    unsafe { raw::syscall(Sysno::pidfd_send_signal, [number(pidfd), 0, 0, 0]) }.is_ok()
}

/// Whether the last `N` numbers that this process may give to descriptors are free. If they are
/// not, others may be.
pub fn last_numbers_are_free<const N: usize>() -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let limit = limit
        .and_then(|limit| i32::try_from(limit).ok())
        .unwrap_or(i32::MAX);
    (1..=N as i32).all(|from_last| {
        let args = [(limit - from_last) as usize, libc::F_GETFD as usize];
        // SAFETY: the command passes no memory, and changes nothing.
        let flags = unsafe { raw::syscall(Sysno::fcntl, args) };
        flags == Err(Errno::BADF)
    })
}
