//! Signalling and reaping children, whatever signal they send when they end.

use std::os::fd::{AsRawFd, BorrowedFd};

use crate::raw::{self, output};
use crate::{Errno, Sysno};

/// Waits for the child `pid`, whatever its exit signal, and gives its wait status.
pub fn reap(pid: i32) -> Result<i32, Errno> {
    let mut status = 0_i32;
    let args = [pid as usize, output(&mut status), libc::__WALL as usize];
    // SAFETY: the kernel writes one int.
    rustix::io::retry_on_intr(|| unsafe { raw::syscall(Sysno::wait4, args) })?;
    Ok(status)
}

/// The size of `struct rusage`.
pub const USAGE_SIZE: usize = size_of::<libc::rusage>();

/// What became of a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Its wait status.
    pub status: i32,
    /// Its real user id.
    pub user: u32,
    /// Its `struct rusage`.
    pub usage: [u8; USAGE_SIZE],
}

/// Reaps the child behind `pidfd`, if it has ended.
pub fn bury(pidfd: BorrowedFd<'_>) -> Result<(), Errno> {
    wait(
        libc::P_PIDFD,
        pidfd.as_raw_fd(),
        libc::WEXITED | libc::WNOHANG,
    )
    .map(drop)
}

/// Reaps the child `pid` and tells how it ended. Unless `blocking`, that is `None` while it runs.
pub fn outcome(pid: i32, blocking: bool) -> Result<Option<Outcome>, Errno> {
    change(
        pid,
        libc::WEXITED | if blocking { 0 } else { libc::WNOHANG },
    )
}

/// Waits for the child `pid` with the options of `waitid`.
pub fn change(pid: i32, options: i32) -> Result<Option<Outcome>, Errno> {
    wait(libc::P_PID, pid, options)
}

fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> Result<Option<Outcome>, Errno> {
    let (mut information, mut usage) = ([0_i32; 32], [0_u8; USAGE_SIZE]);
    let flags = flags | libc::__WALL;
    let args = [
        kind as usize,
        id as usize,
        output(&mut information),
        flags as usize,
        output(&mut usage),
    ];
    // SAFETY: the buffers have the sizes of `siginfo_t` and `struct rusage`.
    unsafe { raw::syscall(Sysno::waitid, args) }?;
    let (code, user, value) = (information[2], information[5] as u32, information[6]);
    let status = match code {
        libc::CLD_EXITED => value << 8,
        libc::CLD_DUMPED => value | 0x80,
        libc::CLD_STOPPED | libc::CLD_TRAPPED => value << 8 | 0x7f,
        libc::CLD_CONTINUED => 0xffff,
        _ => value,
    };
    Ok((code != 0).then_some(Outcome {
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
    unsafe { raw::syscall(Sysno::kill, [pid as usize, signal as usize]) }.map(drop)
}
