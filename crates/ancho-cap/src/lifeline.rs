//! Ties a child's life to a descriptor, with no process to watch over it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::SocketFlags;

use crate::Errno;
use crate::sys::{file, message};

/// A process descriptor's `SO_RCVLOWAT` is this plus the child's id, which is less than [`IDS`].
const MARK: i32 = i32::from_be_bytes(*b"a\xc0\0\0");
const IDS: i32 = 1 << 22;

/// A pair of sockets. Once it is armed, the last close of either makes the other kill the child,
/// so it does not matter which the kernel closes first when their holder dies.
#[derive(Debug)]
pub(crate) struct Lifeline {
    pub near: OwnedFd,
    pub far: OwnedFd,
}

impl Lifeline {
    pub fn new(close_on_exec: bool) -> Result<Lifeline, Errno> {
        let mut flags = SocketFlags::empty();
        flags.set(SocketFlags::CLOEXEC, close_on_exec);
        let (near, far) = message::pair(flags)?;
        Ok(Lifeline { near, far })
    }

    /// Makes the child the owner of both ends, and if `armed`, has them kill it. Does not allocate.
    pub fn tie(&self, pid: i32, armed: bool) -> Result<(), Errno> {
        for end in [self.near.as_fd(), self.far.as_fd()] {
            file::set_owner(end, pid)?;
            if armed {
                file::kill_owner_on_event(end)?;
            }
        }
        Ok(())
    }

    /// Makes the near end the process descriptor of `pid`.
    pub fn record_id(&self, pid: i32) -> Result<(), Errno> {
        file::set_low_water_mark(self.near.as_fd(), MARK + pid)
    }
}

/// The id that a process descriptor was made with, in its creator's PID namespace. Its holder could
/// have changed this.
fn recorded_id(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    match file::low_water_mark(fd) {
        Ok(mark) if (MARK..MARK + IDS).contains(&mark) => Ok(mark - MARK),
        _ => Err(Errno::BADF),
    }
}

/// A process descriptor, as its holder sees it.
pub(crate) struct Held {
    recorded: i32,
    /// What `F_GETOWN` tells the holder: the process's id in the holder's PID namespace, or zero if
    /// it has been reaped or is outside that.
    owner: i32,
    /// Whether the holder made the descriptor, and so is the process's parent.
    pub is_parent: bool,
}

impl Held {
    /// `holder` is the holder's id as this process sees it, and `owner` asks the holder's kernel.
    pub fn new(
        fd: BorrowedFd<'_>,
        holder: i32,
        owner: impl FnOnce() -> Result<i32, Errno>,
    ) -> Result<Held, Errno> {
        Ok(Held {
            recorded: recorded_id(fd)?,
            owner: owner()?,
            is_parent: file::creator(fd)? == holder,
        })
    }

    /// The process's id, until it is reaped and another could have the id.
    pub fn live_id(&self) -> Result<i32, Errno> {
        if self.owner <= 0 {
            return Err(Errno::SRCH);
        }
        Ok(self.owner)
    }

    /// The id for `pdgetpid`. Only for the parent is the recorded one sure to be of its namespace.
    pub fn id(&self) -> Result<i32, Errno> {
        if self.is_parent && self.owner <= 0 {
            return Ok(self.recorded);
        }
        self.live_id()
    }
}
