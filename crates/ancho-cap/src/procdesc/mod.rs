//! Process descriptors.
//!
//! One is the near end of a [`Lifeline`]. Its owner, in the sense of `F_GETOWN`, is the child, and
//! when the child ends the [`reaper`] hangs it up.

mod reaper;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use self::reaper::Watch;
use crate::installed::Installed;
use crate::lifeline::{Held, Lifeline};
use crate::request::Request;
pub use crate::sys::child::Outcome;
use crate::sys::{child, file, fork};
use crate::{ENOTCAPABLE, Errno, Limit};

bitflags::bitflags! {
    /// How [`pdfork`] makes its descriptor.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ForkFlags: i32 {
        /// The child lives on when the descriptor is closed.
        const DAEMON = 1;
        /// The descriptor is closed by `exec`.
        const CLOEXEC = 2;
    }
}

/// Which side of [`pdfork`] this is.
#[derive(Debug)]
pub enum Fork {
    /// The parent, with the child's id and descriptor.
    Parent(i32, OwnedFd),
    /// The child.
    Child,
}

/// Forks a child that sends no `SIGCHLD`, and is killed when its descriptor is last closed.
///
/// # Safety
///
/// Handlers of `pthread_atfork` do not run. If the program has started threads of its own, the
/// child must call only async-signal-safe functions until it calls `execve`: it must not allocate.
#[allow(unsafe_code)]
pub unsafe fn pdfork(flags: ForkFlags) -> Result<Fork, Errno> {
    let reaper = reaper::start()?;
    reaper.check_room()?;
    // SAFETY: the caller vouches for its own threads, and the reaper's holds no lock that the
    // child uses.
    let Some((pid, pidfd)) = unsafe { fork::fork_without_signal() }? else {
        return Ok(Fork::Child);
    };
    let make_descriptor = || {
        let line = Lifeline::new(flags.contains(ForkFlags::CLOEXEC))?;
        line.record_id(pid)?;
        match line.tie(pid, !flags.contains(ForkFlags::DAEMON)) {
            Ok(()) => reaper.add(pid, Watch::new(pidfd, line.near.as_fd(), line.far)?)?,
            // It has run another program, and a parent that ignores `SIGCHLD` keeps no zombie.
            Err(Errno::SRCH) => reaper::hang_up(&line.far),
            Err(errno) => return Err(errno),
        }
        Ok(Fork::Parent(pid, line.near))
    };
    let made = make_descriptor();
    if made.is_err() && child::signal(pid, libc::SIGKILL).is_ok() {
        child::reap(pid)?;
    }
    made
}

/// Does `directly` if the descriptor has all rights and the monitor need not allow that. Otherwise
/// makes `request` of the monitor.
fn act(
    fd: BorrowedFd<'_>,
    directly: impl FnOnce(Held) -> Result<i32, Errno>,
    request: Request,
    argument: i32,
) -> Result<i32, Errno> {
    let is_limited = crate::limit_of(fd)? != Limit::NONE;
    let names_another = request == Request::ProcessSignal && crate::is_sandboxed();
    if (is_limited || names_another) && Installed::get().is_monitored() {
        return Ok(request.ask([fd.as_raw_fd() as u64, argument as u64])? as i32);
    }
    if is_limited {
        return Err(ENOTCAPABLE);
    }
    directly(Held::new(fd, std::process::id() as i32, || {
        file::owner(fd)
    })?)
}

/// The id of the descriptor's process in the caller's PID namespace. Fails with `ESRCH` if it has
/// none there, or has been reaped and the caller is not its parent.
pub fn pdgetpid(fd: impl AsFd) -> Result<i32, Errno> {
    let fd = fd.as_fd();
    act(fd, |held| held.id(), Request::ProcessId, 0)
}

/// Signals the descriptor's process.
pub fn pdkill(fd: impl AsFd, signal: i32) -> Result<(), Errno> {
    let fd = fd.as_fd();
    let kill = |held: Held| child::signal(held.live_id()?, signal).map(|()| 0);
    act(fd, kill, Request::ProcessSignal, signal).map(drop)
}

/// Reaps the descriptor's process, for its parent, and tells how it ended. Unless `blocking`, that
/// is `None` while it runs.
pub fn pdwait(fd: impl AsFd, blocking: bool) -> Result<Option<Outcome>, Errno> {
    pdwait_with(fd, libc::WEXITED | if blocking { 0 } else { libc::WNOHANG })
}

/// [`pdwait`] with the options of `waitid`, for the C library.
#[doc(hidden)]
pub fn pdwait_with(fd: impl AsFd, options: i32) -> Result<Option<Outcome>, Errno> {
    let fd = fd.as_fd();
    let pid = match act(fd, |held| held.live_id(), Request::ChildId, 0) {
        Err(Errno::SRCH) => return Err(Errno::CHILD),
        pid => pid?,
    };
    let outcome = child::wait(pid, options)?;
    if outcome.is_some() {
        reaper::forget_if_reaped(pid);
    }
    Ok(outcome)
}
