//! The agent's threads: their start and end, and the workers that serve calls.
//!
//! A worker that takes a call makes sure that another waits for the next. So a call that blocks, as
//! on a hung file system, delays no other.

use std::panic::{AssertUnwindSafe, catch_unwind};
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
pub(crate) struct Workers {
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

impl Workers {
    /// The most calls that have been served at once.
    pub(super) fn count(&self) -> usize {
        lock(&self.counts).spawned
    }
}

impl Agent {
    /// Traces `program`, which waits just before its `execve`, and starts to serve its calls. The
    /// agent's threads inherit the calling thread's Landlock domain, capabilities and signal mask.
    ///
    /// Where ptrace is refused, a sandbox that has a listener is served untraced.
    pub fn start(self: &Arc<Agent>, program: i32, is_beneath_listener: bool) -> Result<()> {
        let traced = self.start_tracer(program, is_beneath_listener);
        let started = if self.setup.table.is_traced() {
            traced.and_then(|()| self.spawn(Agent::work))
        } else {
            let _ = self.listener.wake_synchronously();
            self.spawn(Agent::work)
        };
        started.inspect_err(|_| self.stop())
    }

    /// Answers no further call, and kills every process that is still traced.
    pub fn stop(&self) {
        let counts = lock(&self.workers.counts);
        self.workers.has_ended.store(true, Relaxed);
        self.workers.receiver_wanted.notify_all();
        drop(counts);
        self.tracer.end();
    }

    /// Starts a thread of the agent. If it panics, the sandbox is killed: a caller would otherwise
    /// wait for good, and the agent's state may be half changed.
    pub(super) fn spawn(
        self: &Arc<Agent>,
        work: impl FnOnce(&Arc<Agent>) + Send + 'static,
    ) -> Result<()> {
        let agent = Arc::clone(self);
        let guarded = move || {
            if catch_unwind(AssertUnwindSafe(|| work(&agent))).is_err() {
                agent.family.kill();
                agent.stop();
            }
        };
        let builder = std::thread::Builder::new().stack_size(STACK_SIZE);
        builder.spawn(guarded).map(drop).or(Err(Errno::AGAIN))
    }

    fn work(self: &Arc<Agent>) {
        while self.serve_next().is_ok() {}
        self.stop();
    }

    /// Waits for a call and serves it. An error means that the sandbox has ended.
    fn serve_next(self: &Arc<Agent>) -> Result<()> {
        self.become_receiver();
        if self.setup.table.is_traced() {
            let stopped = self.tracer.next_call()?;
            self.replace_receiver();
            super::serve_stop(self, stopped);
        } else {
            let notification = self.receive()?;
            self.replace_receiver();
            super::serve_notification(self, &notification);
        }
        Ok(())
    }

    fn become_receiver(&self) {
        let workers = &self.workers;
        // The kernel wakes every thread that waits on a listener. With two, one is left to receive
        // while the other serves. `poll` promises a call to only one.
        let most = if self.setup.receive_ends { 2 } else { 1 };
        let must_rest = |counts: &mut Counts| counts.receiving >= most && !self.has_ended();
        let mut counts = lock(&workers.counts);
        counts.resting += 1;
        let woken = workers.receiver_wanted.wait_while(counts, must_rest);
        let mut counts = woken.unwrap_or_else(PoisonError::into_inner);
        counts.resting -= 1;
        counts.receiving += 1;
    }

    fn replace_receiver(self: &Arc<Agent>) {
        let mut counts = lock(&self.workers.counts);
        counts.receiving -= 1;
        if counts.receiving > 0 {
            return;
        }
        if counts.resting > 0 {
            self.workers.receiver_wanted.notify_one();
        } else if counts.spawned < MOST_WORKERS && self.spawn(Agent::work).is_ok() {
            counts.spawned += 1;
        }
    }

    fn has_ended(&self) -> bool {
        self.workers.has_ended.load(Relaxed)
    }

    fn receive(&self) -> Result<Notification> {
        loop {
            if !self.setup.receive_ends {
                self.poll(None)?;
            }
            match self.listener.receive() {
                Ok(notification) if !self.has_ended() => return Ok(notification),
                _ => self.poll(Some(&Timespec::default()))?,
            }
        }
    }

    /// Waits on the listener, and fails if the sandbox has ended.
    fn poll(&self, timeout: Option<&Timespec>) -> Result<()> {
        let mut ready = [PollFd::new(&self.listener, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, timeout))?;
        if ready[0].revents().contains(PollFlags::HUP) || self.has_ended() {
            return Err(Errno::SRCH);
        }
        Ok(())
    }
}
