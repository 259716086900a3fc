//! How processes that share memory pass a value, and wait for one another. Raw calls only.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};

use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::thread::futex;

use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// A cell that a child fills once, for the host to read.
#[derive(Debug)]
pub(super) struct Slot(AtomicI32);

impl Default for Slot {
    fn default() -> Slot {
        Slot(AtomicI32::new(-1))
    }
}

impl Slot {
    pub(super) fn set(&self, value: i32) {
        self.0.store(value, SeqCst);
    }

    /// For the kernel to fill.
    pub(super) fn as_ptr(&self) -> *mut i32 {
        self.0.as_ptr()
    }

    pub(super) fn get(&self) -> Option<i32> {
        Some(self.0.load(SeqCst)).filter(|value| *value != -1)
    }

    pub(super) fn take(&self) -> Option<i32> {
        Some(self.0.swap(-1, SeqCst)).filter(|value| *value != -1)
    }

    /// Takes a descriptor that was opened while the table was still the host's.
    pub(super) fn take_descriptor(&self) -> Option<OwnedFd> {
        // SAFETY: whoever filled the slot gave the descriptor up, and `take` yields it once.
        self.take().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
    }
}

/// What the program waits at, until the keeper or the host opens it.
#[derive(Debug, Default)]
pub(super) struct Gate(AtomicU32);

impl Gate {
    pub(super) fn open(&self) {
        self.0.store(1, SeqCst);
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, 1);
    }

    /// Waits until it is open. `pass` is the [`Plan`](super::Plan)'s, once there is a filter.
    pub(super) fn wait(&self, pass: u64) {
        let wait = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
        while self.0.load(SeqCst) == 0 {
            let args = [input(&self.0), wait, 0, 0, 0, pass as usize];
            // SAFETY: the kernel reads the word, and does not use the last argument.
            let _ = unsafe { raw::syscall(Sysno::futex, args) };
        }
    }
}

/// An event on which one process waits for another.
#[derive(Debug)]
pub(super) struct Bell(OwnedFd);

impl Bell {
    pub(super) fn new() -> Result<Bell, Errno> {
        rustix::event::eventfd(0, EventfdFlags::CLOEXEC).map(Bell)
    }

    pub(super) fn ring(&self) -> Result<(), Errno> {
        rustix::io::write(&self.0, &1u64.to_ne_bytes()).map(drop)
    }

    pub(super) fn wait(&self) -> Result<(), Errno> {
        rustix::io::retry_on_intr(|| rustix::io::read(&self.0, &mut [0; 8])).map(drop)
    }

    /// Waits, unless one of two processes ends first.
    pub(super) fn wait_unless(&self, [one, other]: [BorrowedFd<'_>; 2]) -> Result<(), Errno> {
        let mut ready =
            [self.0.as_fd(), one, other].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        match ready.map(|fd| fd.revents().is_empty()) {
            [false, true, true] => self.wait(),
            _ => Err(Errno::SRCH),
        }
    }
}

/// Readable once it has been rung.
impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
