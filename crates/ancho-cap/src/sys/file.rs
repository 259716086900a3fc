//! Calls on one descriptor that `rustix` lacks.

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use ancho_sys::socket;

use super::{Errno, Sysno, input, number, output, raw, syscall};

/// `faccessat2` on the file itself.
pub fn access(fd: BorrowedFd<'_>, mode: i32, flags: i32) -> Result<(), Errno> {
    let flags = (flags | libc::AT_EMPTY_PATH) as usize;
    let args = [number(fd), input(c""), mode as usize, flags];
    // SAFETY: the path is a string.
    unsafe { syscall(Sysno::faccessat2, args) }.map(drop)
}

/// `F_GETOWN`: the process that the descriptor's signals go to, or zero.
pub fn owner(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    // SAFETY: the command takes no argument.
    let pid = unsafe { syscall(Sysno::fcntl, [number(fd), libc::F_GETOWN as usize]) }?;
    Ok(pid as i32)
}

/// `F_SETOWN`: sends the descriptor's signals to `pid`.
pub fn set_owner(fd: BorrowedFd<'_>, pid: i32) -> Result<(), Errno> {
    let args = [number(fd), libc::F_SETOWN as usize, pid as usize];
    // SAFETY: the command takes a number.
    unsafe { syscall(Sysno::fcntl, args) }.map(drop)
}

/// Makes any event on the descriptor send `SIGKILL` to its owner.
pub fn kill_owner_on_event(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    const F_SETSIG: usize = 10;
    // SAFETY: the command takes a number.
    unsafe { syscall(Sysno::fcntl, [number(fd), F_SETSIG, libc::SIGKILL as usize]) }?;
    rustix::fs::fcntl_setfl(fd, rustix::fs::OFlags::ASYNC)
}

/// A socket's `SO_RCVLOWAT`.
pub fn low_water_mark(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    first_int_of_option(fd, libc::SO_RCVLOWAT)
}

/// The id of the process that made a socket pair, or zero if it is outside this PID namespace.
pub fn creator(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    first_int_of_option(fd, libc::SO_PEERCRED)
}

fn first_int_of_option(fd: BorrowedFd<'_>, name: i32) -> Result<i32, Errno> {
    let (mut value, mut length) = (0_i32, 4_u32);
    let level = libc::SOL_SOCKET as usize;
    let args = [
        number(fd),
        level,
        name as usize,
        output(&mut value),
        output(&mut length),
    ];
    // SAFETY: the kernel writes at most `length` bytes.
    unsafe { syscall(Sysno::getsockopt, args) }?;
    Ok(value)
}

/// Sets a socket's `SO_RCVLOWAT`.
pub fn set_low_water_mark(fd: BorrowedFd<'_>, value: i32) -> Result<(), Errno> {
    set_option(fd, libc::SO_RCVLOWAT, &value)
}

/// Attaches a socket filter that drops every packet.
pub fn drop_all_packets(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    // The one instruction is `BPF_RET | BPF_K`, and keeps zero bytes.
    let instruction = [libc::BPF_RET as u16, 0, 0, 0];
    let sock_fprog = [1, input(&instruction)];
    set_option(fd, libc::SO_ATTACH_FILTER, &sock_fprog)
}

/// Removes the filter of [`drop_all_packets`].
pub fn detach_filter(fd: BorrowedFd<'_>) -> Result<(), Errno> {
    set_option(fd, libc::SO_DETACH_FILTER, &0_i32)
}

fn set_option<T>(fd: BorrowedFd<'_>, name: i32, value: &T) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the value, and what it points to.
    unsafe { socket::set_option(fd, libc::SOL_SOCKET, name, value) }
}

/// A pidfd of `thread`, or of its process `pid` where the kernel has none for threads.
pub fn open_pidfd(thread: i32, pid: i32) -> Result<OwnedFd, Errno> {
    // SAFETY: no pointer is passed, and the result is a new descriptor.
    let open = |id: i32, flags| unsafe { raw::descriptor(Sysno::pidfd_open, [id as usize, flags]) };
    open(thread, libc::PIDFD_THREAD as usize).or_else(|_| open(pid, 0))
}

/// Whether the process behind a pidfd still has its id, as it does until it is reaped.
pub fn keeps_id(pidfd: BorrowedFd<'_>) -> bool {
    // SAFETY: signal zero is not sent, and no pointer is passed.
    unsafe { syscall(Sysno::pidfd_send_signal, [number(pidfd)]) }.is_ok()
}

/// `F_GETFD` of the descriptor `number`, whoever owns that.
pub fn flags_of(number: RawFd) -> Result<usize, Errno> {
    // SAFETY: the command takes no argument, and changes nothing.
    unsafe { syscall(Sysno::fcntl, [number as usize, libc::F_GETFD as usize]) }
}

/// Takes a descriptor that this program was started with, and sets its `FD_CLOEXEC`. Fails with
/// `EBADF` if that is set already, so each number can be taken once.
///
/// # Safety
///
/// Nothing else may own a descriptor with this number.
pub unsafe fn take_inherited(number: RawFd) -> Result<OwnedFd, Errno> {
    if flags_of(number)? != 0 {
        return Err(Errno::BADF);
    }
    // SAFETY: the command takes a number, and the caller vouches that there is no other owner.
    unsafe {
        syscall(Sysno::fcntl, [number as usize, libc::F_SETFD as usize, 1])?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}
