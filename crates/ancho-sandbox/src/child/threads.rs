//! The threads that serve a child. A short run may have no use for any of them.

use std::os::fd::{AsFd, BorrowedFd};

use super::Child;
use crate::{Error, thread};

impl Child {
    /// Once one of these is readable, the program may wait until [`Child::start_threads`].
    pub(crate) fn unattended(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.unserved.iter().map(AsFd::as_fd)
    }

    /// Gives the agent a thread, unless it has one.
    pub(crate) fn start_threads(&mut self) -> Result<(), Error> {
        match self.unserved.take() {
            Some(_) => thread::serve(&self.agent),
            None => Ok(()),
        }
    }
}
