//! Signalling and reaping children, whatever signal they send when they end.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::{Errno, Sysno, output, syscall};

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    siginfo: [i32; 32],
    usage: [u8; size_of::<libc::rusage>()],
}

impl Outcome {
    /// Its id.
    pub fn id(&self) -> i32 {
        self.siginfo[4]
    }

    /// Its exit status.
    pub fn status(&self) -> ExitStatus {
        let (code, value) = (self.siginfo[2], self.siginfo[6]);
        ExitStatus::from_raw(match code {
            libc::CLD_EXITED => value << 8,
            libc::CLD_DUMPED => value | 0x80,
            libc::CLD_STOPPED | libc::CLD_TRAPPED => value << 8 | 0x7f,
            libc::CLD_CONTINUED => 0xffff,
            _ => value,
        })
    }

    /// The bytes of its `struct rusage`.
    pub fn usage(&self) -> &[u8] {
        &self.usage
    }

    /// The words of the `siginfo_t` that `waitid` gave, for the C library.
    #[doc(hidden)]
    pub fn siginfo(&self) -> [i32; 32] {
        self.siginfo
    }
}

/// Waits for the child `pid` to end.
pub fn reap(pid: i32) -> Result<ExitStatus, Errno> {
    let outcome = rustix::io::retry_on_intr(|| wait(pid, libc::WEXITED))?;
    Ok(outcome.ok_or(Errno::CHILD)?.status())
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
    Ok(Some(Outcome { siginfo, usage }).filter(|outcome| outcome.id() != 0))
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
