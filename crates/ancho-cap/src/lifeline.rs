//! Ties a child's life to a descriptor, with no process to watch over it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::cap::{file, message};
use rustix::net::SocketFlags;

use crate::Errno;

/// A pair of sockets. Once it is armed, the last close of either makes the other kill the child,
/// so it does not matter which the kernel closes first when their holder dies.
#[derive(Debug)]
pub(crate) struct Lifeline {
    pub near: OwnedFd,
    pub far: OwnedFd,
}

impl Lifeline {
    pub fn new(close_on_exec: bool) -> Result<Lifeline, Errno> {
        let flags = if close_on_exec {
            SocketFlags::CLOEXEC
        } else {
            SocketFlags::empty()
        };
        let (near, far) = message::pair(flags)?;
        Ok(Lifeline { near, far })
    }

    pub fn ends(&self) -> [BorrowedFd<'_>; 2] {
        [self.near.as_fd(), self.far.as_fd()]
    }
}

/// Makes both ends of a lifeline name the child, and if `armed`, kill it. This takes raw calls only.
pub(crate) fn tie(ends: &[BorrowedFd<'_>], pid: i32, armed: bool) -> Result<(), Errno> {
    for end in ends {
        file::set_owner(*end, pid)?;
        if armed {
            file::kill_owner_on_event(*end)?;
        }
    }
    Ok(())
}
