//! The agent's worker threads.
//!
//! A worker that takes a call makes sure that another waits for the next. So a call that blocks, as
//! on a hung file system, delays no other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use ancho_sys::Errno;
use ancho_sys::notify::Notification;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::{Agent, Result, lock};

/// Each blocked call takes a thread. Past this many, the sandbox waits for its own calls.
const MOST_WORKERS: usize = 2048;
const STACK_SIZE: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Pool {
    counts: Mutex<Counts>,
    receiver_wanted: Condvar,
    has_ended: AtomicBool,
}

#[derive(Debug, Default)]
struct Counts {
    spawned: usize,
    /// Workers that wait for a call.
    receiving: usize,
    /// Workers that wait for `receiver_wanted`.
    resting: usize,
}

impl Agent {
    /// Serves the sandbox until its last process has gone. More workers are started as they are
    /// needed, by this thread or each other, and so share its confinement.
    pub fn serve(self: &Arc<Agent>) {
        let _ = self.listener.wake_synchronously();
        self.work();
    }

    /// Answers no further call.
    pub fn stop(&self) {
        let _counts = lock(&self.pool.counts);
        self.pool.has_ended.store(true, Relaxed);
        self.pool.receiver_wanted.notify_all();
    }

    fn work(self: &Arc<Agent>) {
        let pool = &self.pool;
        // The kernel wakes every thread that waits on a listener. With two, one is left to receive
        // while the other serves. `poll` promises a call to only one.
        let most_receiving = if self.setup.receive_ends { 2 } else { 1 };
        let must_rest = |counts: &mut Counts| {
            counts.receiving == most_receiving && !pool.has_ended.load(Relaxed)
        };
        loop {
            let mut counts = lock(&pool.counts);
            counts.resting += 1;
            counts = (pool.receiver_wanted.wait_while(counts, must_rest))
                .unwrap_or_else(PoisonError::into_inner);
            counts.resting -= 1;
            counts.receiving += 1;
            drop(counts);
            let Ok(notification) = self.receive() else {
                return self.stop();
            };
            self.replace_receiver();
            super::serve(self, &notification);
        }
    }

    fn replace_receiver(self: &Arc<Agent>) {
        let mut counts = lock(&self.pool.counts);
        counts.receiving -= 1;
        if counts.receiving > 0 {
            return;
        }
        if counts.resting > 0 {
            self.pool.receiver_wanted.notify_one();
        } else if counts.spawned < MOST_WORKERS {
            let agent = Arc::clone(self);
            let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
            counts.spawned += usize::from(thread.spawn(move || agent.work()).is_ok());
        }
    }

    /// Waits for a call. An error means that the sandbox has ended.
    fn receive(&self) -> Result<Notification> {
        loop {
            if !self.setup.receive_ends {
                self.poll(None)?;
            }
            match self.listener.receive() {
                Ok(notification) if !self.pool.has_ended.load(Relaxed) => return Ok(notification),
                _ => self.poll(Some(&Timespec::default()))?,
            }
        }
    }

    fn poll(&self, timeout: Option<&Timespec>) -> Result<()> {
        let mut ready = [PollFd::new(&self.listener, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, timeout))?;
        if ready[0].revents().contains(PollFlags::HUP) || self.pool.has_ended.load(Relaxed) {
            return Err(Errno::SRCH);
        }
        Ok(())
    }
}
