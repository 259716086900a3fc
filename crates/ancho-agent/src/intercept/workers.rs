//! The agent's threads: their start and end, and the workers that serve calls.
//!
//! A worker that takes a call makes sure that another waits for the next. So a call that blocks, as
//! on a hung file system, delays no other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use ancho_sys::Errno;
use ancho_sys::notify::Notification;
use rustix::event::{PollFd, PollFlags};

use crate::{Agent, Result, lock};

/// Each blocked call takes a thread. Past this many, the sandbox waits for its own calls.
const MOST_WORKERS: usize = 2048;
const STACK_SIZE: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Workers {
    /// Held by the one worker that waits for a call.
    turn: Mutex<()>,
    spawned: AtomicUsize,
    busy: AtomicUsize,
    has_ended: AtomicBool,
}

impl Workers {
    /// How many calls are being served.
    pub(super) fn busy(&self) -> usize {
        self.busy.load(SeqCst)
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
            traced.and_then(|()| self.add_worker())
        } else {
            let _ = self.listener.wake_synchronously();
            self.add_worker()
        };
        started.inspect_err(|_| self.stop())
    }

    /// Answers no further call, and kills every process that is still traced.
    pub fn stop(&self) {
        self.workers.has_ended.store(true, SeqCst);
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

    fn add_worker(self: &Arc<Agent>) -> Result<()> {
        self.workers.spawned.fetch_add(1, SeqCst);
        let spawned = self.spawn(|agent| {
            while agent.serve_next().is_ok() {}
            agent.stop();
        });
        spawned.inspect_err(|_| _ = self.workers.spawned.fetch_sub(1, SeqCst))
    }

    /// Waits for a call and serves it. An error means that the sandbox has ended.
    fn serve_next(self: &Arc<Agent>) -> Result<()> {
        if self.setup.table.is_traced() {
            super::serve_stop(self, self.take_turn(|| self.tracer.next_call())?);
        } else {
            super::serve_notification(self, &self.take_turn(|| self.receive())?);
        }
        self.workers.busy.fetch_sub(1, SeqCst);
        Ok(())
    }

    fn take_turn<T>(self: &Arc<Agent>, wait: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = lock(&self.workers.turn);
        let call = wait()?;
        let busy = self.workers.busy.fetch_add(1, SeqCst) + 1;
        if busy >= self.workers.spawned.load(SeqCst) && busy < MOST_WORKERS {
            // Without another thread, the next call waits until one is free.
            let _ = self.add_worker();
        }
        Ok(call)
    }

    /// Waits in `poll`, because on older kernels a receive outlasts the sandbox's last process.
    fn receive(&self) -> Result<Notification> {
        loop {
            let mut ready = [PollFd::new(&self.listener, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            if ready[0].revents().contains(PollFlags::HUP) || self.workers.has_ended.load(SeqCst) {
                return Err(Errno::SRCH);
            }
            // This fails if a signal has withdrawn the call meanwhile.
            if let Ok(notification) = self.listener.receive() {
                return Ok(notification);
            }
        }
    }
}
