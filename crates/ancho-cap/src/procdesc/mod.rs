//! Process descriptors.
//!
//! One is the near end of a [`Lifeline`]. Its owner, in the sense of `F_GETOWN`, is the child, and
//! when the child ends the [`reaper`] hangs it up.

mod reaper;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use ancho_sys::cap::child;
use ancho_sys::cap::file;
use ancho_sys::cap::fork;

use self::reaper::{Reaper, Watch};
use crate::lifeline::{self, Lifeline};
use crate::request::Request;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Limit, installed};

/// A process descriptor's `SO_RCVLOWAT` is this plus the child's id, which is less than [`IDS`].
const MARK: i32 = i32::from_be_bytes(*b"a\xc0\0\0");
const IDS: i32 = 1 << 22;

bitflags::bitflags! {
    /// How [`pdfork`] makes its descriptor.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ForkFlags: i32 {
        /// The child lives on when the descriptor is closed. Capability mode refuses this.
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

/// How a process ended.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pid: i32,
    child: child::Outcome,
}

impl Outcome {
    /// Its id.
    pub fn id(&self) -> i32 {
        self.pid
    }

    /// Its exit status.
    pub fn status(&self) -> ExitStatus {
        ExitStatus::from_raw(self.child.status)
    }

    /// The bytes of its `struct rusage`.
    pub fn usage(&self) -> &[u8] {
        &self.child.usage
    }

    /// Its real user id, for the C library.
    #[doc(hidden)]
    pub fn user(&self) -> u32 {
        self.child.user
    }
}

/// Forks a child that sends no `SIGCHLD`, and is killed when its descriptor is last closed.
///
/// If the program has started threads, one may hold a lock for ever in the child, as after `fork`.
/// Here that includes the allocator's.
// Inlined, so that the child returns through no page of code but its caller's.
#[inline(always)]
pub fn pdfork(flags: ForkFlags) -> Result<Fork, Errno> {
    let (reaper, with_pidfd) = prepare(flags)?;
    match fork::quietly(with_pidfd)? {
        Some((pid, pidfd)) => adopt(reaper, pid, pidfd, flags),
        None => Ok(Fork::Child),
    }
}

/// Finds what would keep a child from getting its descriptor, and tells whether its pidfd can only
/// come with the fork. All else is made afterwards, while the child runs.
#[inline(never)]
fn prepare(flags: ForkFlags) -> Result<(&'static Reaper, bool), Errno> {
    if flags.contains(ForkFlags::DAEMON) && crate::is_sandboxed() {
        return Err(ECAPMODE);
    }
    let reaper = reaper::start()?;
    reaper.check_room()?;
    Ok((reaper, !reaper.opens_pidfds()))
}

/// Gives the new child its descriptor, or else kills it.
#[inline(never)]
fn adopt(
    reaper: &Reaper,
    pid: i32,
    pidfd: Option<OwnedFd>,
    flags: ForkFlags,
) -> Result<Fork, Errno> {
    let make = || {
        let line = Lifeline::new(flags.contains(ForkFlags::CLOEXEC))?;
        file::set_low_water_mark(line.near.as_fd(), MARK + pid)?;
        let tied = lifeline::tie(&line.ends(), pid, !flags.contains(ForkFlags::DAEMON));
        match tied.and_then(|()| Watch::new(pid, pidfd, line.near.as_fd())) {
            // It has run another program, and a parent that ignores `SIGCHLD` keeps no zombie.
            Err(Errno::SRCH) => reaper::hang_up(&line.far),
            watch => reaper.add(pid, line.far, watch?)?,
        }
        Ok(Fork::Parent(pid, line.near))
    };
    let made = make();
    if made.is_err() && child::signal(pid, libc::SIGKILL).is_ok() {
        child::reap(pid)?;
    }
    made
}

/// The id that the descriptor was made with. Its holder could have changed this.
pub(crate) fn recorded_id(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    match file::low_water_mark(fd) {
        Ok(mark) if (MARK..MARK + IDS).contains(&mark) => Ok(mark - MARK),
        _ => Err(Errno::BADF),
    }
}

/// The id of the descriptor's process, until that is reaped and another could have the id.
pub(crate) fn live_id(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    recorded_id(fd)?;
    Some(file::owner(fd)?)
        .filter(|pid| *pid > 0)
        .ok_or(Errno::SRCH)
}

/// Does `directly` if the descriptor has all rights. Otherwise only the monitor can judge.
fn through<T>(
    fd: BorrowedFd<'_>,
    directly: impl FnOnce() -> Result<T, Errno>,
    asking: impl FnOnce(u64) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let limited = installed::may_have_limits() && crate::limit_of(fd)? != Limit::NONE;
    match if limited {
        Err(ENOTCAPABLE)
    } else {
        directly()
    } {
        Err(ENOTCAPABLE | ECAPMODE) if installed::is_monitored() => asking(fd.as_raw_fd() as u64),
        result => result,
    }
}

/// The id of the descriptor's process.
pub fn pdgetpid(fd: impl AsFd) -> Result<i32, Errno> {
    let fd = fd.as_fd();
    through(
        fd,
        || recorded_id(fd),
        |number| Request::ProcessId.ask([number]).map(|pid| pid as i32),
    )
}

/// Signals the descriptor's process.
pub fn pdkill(fd: impl AsFd, signal: i32) -> Result<(), Errno> {
    let fd = fd.as_fd();
    through(
        fd,
        || child::signal(live_id(fd)?, signal),
        |number| {
            Request::ProcessSignal
                .ask([number, signal as u64])
                .map(drop)
        },
    )
}

/// Reaps the descriptor's process, for its parent, and tells how it ended. Unless `blocking`, that
/// is `None` while it runs.
pub fn pdwait(fd: impl AsFd, blocking: bool) -> Result<Option<Outcome>, Errno> {
    pdwait_with(fd, libc::WEXITED | if blocking { 0 } else { libc::WNOHANG })
}

/// The same with the options of `waitid`, for the C library.
#[doc(hidden)]
pub fn pdwait_with(fd: impl AsFd, options: i32) -> Result<Option<Outcome>, Errno> {
    let fd = fd.as_fd();
    let pid = through(
        fd,
        || live_id(fd),
        |number| Request::ChildId.ask([number]).map(|pid| pid as i32),
    );
    let pid = pid.map_err(|errno| {
        if errno == Errno::SRCH {
            Errno::CHILD
        } else {
            errno
        }
    })?;
    let outcome = match options & !libc::WNOHANG {
        libc::WEXITED => reaper::wait(pid, fd, options & libc::WNOHANG == 0)?,
        // The child may live on, so the reaper goes on watching it.
        _ => child::change(pid, options)?,
    };
    Ok(outcome.map(|child| Outcome { pid, child }))
}
