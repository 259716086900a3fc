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

/// The id that a process descriptor was made with. Its holder could have changed this.
pub(crate) fn recorded_id(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    match file::low_water_mark(fd) {
        Ok(mark) if (MARK..MARK + IDS).contains(&mark) => Ok(mark - MARK),
        _ => Err(Errno::BADF),
    }
}

/// The id of a process descriptor's process, until that is reaped and another could have the id.
pub(crate) fn live_id(fd: BorrowedFd<'_>) -> Result<i32, Errno> {
    recorded_id(fd)?;
    match file::owner(fd)? {
        pid @ 1.. => Ok(pid),
        _ => Err(Errno::SRCH),
    }
}
