//! Signalling and reaping children, whatever signal they send when they end.

use std::os::fd::{AsRawFd, BorrowedFd};

use super::{Errno, Sysno, output, syscall};

/// What `waitid` reports of a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Its wait status.
    pub status: i32,
    /// Its real user id.
    pub user: u32,
    /// Its `struct rusage`.
    pub usage: [u8; size_of::<libc::rusage>()],
}

/// Waits for the child `pid` to end, and returns its wait status.
pub fn reap(pid: i32) -> Result<i32, Errno> {
    let outcome = rustix::io::retry_on_intr(|| wait(pid, libc::WEXITED))?;
    Ok(outcome.ok_or(Errno::CHILD)?.status)
}

/// Reaps the child behind `pidfd`, if it has ended.
pub fn reap_pidfd(pidfd: BorrowedFd<'_>) -> Result<(), Errno> {
    let options = libc::WEXITED | libc::WNOHANG;
    waitid(libc::P_PIDFD, pidfd.as_raw_fd(), options).map(drop)
}

/// Waits for the child `pid` with the options of `waitid`.
pub fn wait(pid: i32, options: i32) -> Result<Option<Outcome>, Errno> {
    waitid(libc::P_PID, pid, options)
}

fn waitid(kind: libc::idtype_t, id: i32, options: i32) -> Result<Option<Outcome>, Errno> {
    let mut siginfo = [0_i32; 32];
    let mut usage = [0; size_of::<libc::rusage>()];
    let args = [
        kind as usize,
        id as usize,
        output(&mut siginfo),
        (options | libc::__WALL) as usize,
        output(&mut usage),
    ];
    // SAFETY: the buffers have the sizes of `siginfo_t` and `struct rusage`.
    unsafe { syscall(Sysno::waitid, args) }?;
    let (code, user, value) = (siginfo[2], siginfo[5] as u32, siginfo[6]);
    let status = match code {
        0 => return Ok(None),
        libc::CLD_EXITED => value << 8,
        libc::CLD_DUMPED => value | 0x80,
        libc::CLD_STOPPED | libc::CLD_TRAPPED => value << 8 | 0x7f,
        libc::CLD_CONTINUED => 0xffff,
        _ => value,
    };
    Ok(Some(Outcome {
        status,
        user,
        usage,
    }))
}

/// Sends any signal, or with zero none, to the one process `pid`.
pub fn signal(pid: i32, signal: i32) -> Result<(), Errno> {
    if pid <= 0 {
        return Err(Errno::SRCH);
    }
    // SAFETY: no pointer is passed.
    unsafe { syscall(Sysno::kill, [pid as usize, signal as usize]) }.map(drop)
}

/// Whether `thread` is one of the threads of the process `pid`.
pub fn has_thread(pid: i32, thread: i32) -> bool {
    // SAFETY: no pointer is passed, and signal zero is not sent.
    unsafe { syscall(Sysno::tgkill, [pid as usize, thread as usize, 0]) != Err(Errno::SRCH) }
}
