//! The ptrace stops that have been collected and not yet served.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};

use ancho_sys::ptrace::{self, Stop, Tracee};
use ancho_sys::signal::{Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::Errno;

/// How long a thread may take to stop when the monitor can serve no other meanwhile.
const LONGEST_WAIT: Timespec = Timespec {
    tv_sec: 30,
    tv_nsec: 0,
};

pub(crate) struct Stops {
    /// Readable while `SIGCHLD` is pending, which each stop sends.
    sigchld: SignalQueue,
    queue: RefCell<VecDeque<(Tracee, Stop)>>,
    none_left: Cell<bool>,
}

impl AsFd for Stops {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.sigchld.as_fd()
    }
}

impl Stops {
    pub fn new() -> Result<Stops, Errno> {
        Ok(Stops {
            sigchld: SignalQueue::open(SignalSet::of(&[Signal::CHILD]))?,
            queue: RefCell::default(),
            none_left: Cell::new(false),
        })
    }

    /// Queues every stop that is waiting. The kernel offers the newest thread's first, so serving
    /// them one by one would starve the others. Fails with `ECHILD` once no thread is left.
    pub fn collect(&self) -> Result<(), Errno> {
        self.sigchld.take();
        let mut queue = self.queue.borrow_mut();
        let next = || ptrace::try_wait().inspect_err(|_| self.none_left.set(true));
        while let Some((thread, stop)) = next()? {
            // A thread reports twice only if it was killed, and its id may be another's by now.
            queue.retain(|(earlier, _)| *earlier != thread);
            queue.push_back((thread, stop));
        }
        Ok(())
    }

    /// Waits for a stop and collects it, or for `other` to be readable. Tells whether it is.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>) -> Result<bool, Errno> {
        let mut watched = vec![PollFd::new(self, PollFlags::IN)];
        watched.extend(other.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(&LONGEST_WAIT)))?
            == 0
        {
            return Err(Errno::TIMEDOUT);
        }
        if !watched[0].revents().is_empty() {
            self.collect()?;
        }
        Ok(watched
            .get(1)
            .is_some_and(|fd| fd.revents().contains(PollFlags::IN)))
    }

    /// Whether there is nothing to do until the next `SIGCHLD`.
    pub fn is_idle(&self) -> bool {
        self.count() == 0 && !self.none_left.get()
    }

    pub fn count(&self) -> usize {
        self.queue.borrow().len()
    }

    pub fn pop(&self) -> Option<(Tracee, Stop)> {
        self.queue.borrow_mut().pop_front()
    }

    /// The stop that is queued for `thread`.
    pub fn of(&self, thread: Tracee) -> Option<Stop> {
        let queue = self.queue.borrow();
        let found = queue.iter().find(|(other, _)| *other == thread);
        found.map(|(_, stop)| *stop)
    }

    pub fn remove(&self, thread: Tracee) {
        self.queue
            .borrow_mut()
            .retain(|(other, _)| *other != thread);
    }
}
