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

use super::{Caller, Interceptor, Wait};
use crate::{Result, Status, lock};

/// Each blocked call takes a thread. Past this many, the sandbox waits for its own calls.
const MOST_WORKERS: usize = 2048;
const STACK_SIZE: usize = 256 * 1024;

/// Serves one call from start to end.
type Server = Arc<dyn Fn(Caller) + Send + Sync>;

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
    pub(crate) fn busy(&self) -> usize {
        self.busy.load(SeqCst)
    }
}

impl Interceptor {
    /// Traces `program`, and starts to pass each trapped call to `server`, on a worker's thread.
    pub(crate) fn start(
        self: &Arc<Interceptor>,
        program: i32,
        is_beneath_listener: bool,
        server: Server,
    ) -> Result<()> {
        let traced = self.start_tracer(program, is_beneath_listener);
        let _ = self.listener.wake_synchronously();
        let started = if self.table.is_traced() || self.pages.is_some() {
            traced.and_then(|()| self.add_worker(server))
        } else {
            // Under `strace -f` the program has a tracer already, and is served as a debugger's is.
            let has_tracer =
                || Status::of(program).is_ok_and(|it| it.number("TracerPid") != Some(0));
            match traced {
                Err(errno) if !has_tracer() => Err(errno),
                _ => self.add_worker(server),
            }
        };
        started.inspect_err(|_| self.stop())
    }

    /// Answers no further call, and kills every process that is still traced.
    pub(crate) fn stop(&self) {
        self.workers.has_ended.store(true, SeqCst);
        self.tracer.end();
    }

    /// Starts a thread of the agent. If it panics, the sandbox is killed: a caller would otherwise
    /// wait for good, and the agent's state may be half changed.
    pub(super) fn spawn(
        self: &Arc<Interceptor>,
        work: impl FnOnce(&Arc<Interceptor>) + Send + 'static,
    ) -> Result<()> {
        let interceptor = Arc::clone(self);
        let guarded = move || {
            if catch_unwind(AssertUnwindSafe(|| work(&interceptor))).is_err() {
                interceptor.family.kill();
                interceptor.stop();
            }
        };
        let builder = std::thread::Builder::new().stack_size(STACK_SIZE);
        builder.spawn(guarded).map(drop).or(Err(Errno::AGAIN))
    }

    fn add_worker(self: &Arc<Interceptor>, server: Server) -> Result<()> {
        self.workers.spawned.fetch_add(1, SeqCst);
        let spawned = self.spawn(move |interceptor| {
            while interceptor.serve_next(&server).is_ok() {}
            interceptor.stop();
        });
        spawned.inspect_err(|_| _ = self.workers.spawned.fetch_sub(1, SeqCst))
    }

    /// Waits for a call and serves it. An error means that the sandbox has ended.
    fn serve_next(self: &Arc<Interceptor>, server: &Server) -> Result<()> {
        let call = if self.table.is_traced() {
            Some(self.take_turn(server, || self.tracer.next_call())?)
        } else {
            self.call_of(&self.take_turn(server, || self.receive())?)
        };
        if let Some(call) = call {
            server(call);
        }
        self.workers.busy.fetch_sub(1, SeqCst);
        Ok(())
    }

    /// The call that `notification` is about, unless the agent has injected it.
    fn call_of(self: &Arc<Interceptor>, notification: &Notification) -> Option<Caller> {
        if self.tracer.pass_to_holder(notification) {
            return None;
        }
        self.take_back(notification);
        let Some(trapped) = self.table.trapped(notification.number, &notification.args) else {
            let _ = self.listener.answer(notification.id, Err(Errno::NOSYS));
            return None;
        };
        Some(Caller {
            interceptor: Arc::clone(self),
            thread: notification.thread,
            number: trapped.call,
            trapped,
            args: notification.args,
            instruction: notification.instruction,
            is_debugged: false.into(),
            wait: Wait::Notified(notification.id).into(),
        })
    }

    fn take_turn<T>(
        self: &Arc<Interceptor>,
        server: &Server,
        wait: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _turn = lock(&self.workers.turn);
        let call = wait()?;
        let busy = self.workers.busy.fetch_add(1, SeqCst) + 1;
        if busy >= self.workers.spawned.load(SeqCst) && busy < MOST_WORKERS {
            // Without another thread, the next call waits until one is free.
            let _ = self.add_worker(Arc::clone(server));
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
