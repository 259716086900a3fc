//! A thread has one tracer. So the agent hands a thread over when a debugger in the sandbox asks
//! for it, and takes it back at its first delegated call after the debugger has let it go.
//!
//! The listener decides a thread's calls whoever traces it, so a debugger gains no authority.

use ancho_sys::notify::Notification;
use ancho_sys::ptrace::Tracee;
use ancho_sys::{Errno, Sysno};

use super::Interceptor;
use super::pages::Closed;
use super::tracer::{Threads, Tracer};
use crate::{Result, Status, lock};

impl Tracer {
    /// Notes that `debugger` is about to attach to the thread that the sandbox numbers `target`.
    /// If the agent traces that thread, has it let go at its next stop, and returns its number.
    pub(crate) fn begin_hand_over(&self, debugger: i32, target: i32) -> Result<Option<i32>> {
        lock(&self.attaching).insert(debugger, target);
        let traced: Vec<i32> = self.threads().keys().copied().collect();
        let is_target =
            |thread: &i32| Status::of(*thread).is_ok_and(|it| it.inner_number() == Some(target));
        let Some(thread) = traced.into_iter().rfind(is_target) else {
            return Ok(None);
        };
        self.run(move |_, threads| {
            if let Some(wanted) = threads.get_mut(&thread) {
                wanted.is_wanted = Tracee::numbered(thread).interrupt().is_ok();
            }
            Ok(Some(thread))
        })
    }

    /// Whether a debugger waits for the agent to let go of `thread`.
    pub(crate) fn is_wanted(&self, thread: i32) -> bool {
        self.threads().get(&thread).is_some_and(|it| it.is_wanted)
    }
}

impl Interceptor {
    /// Notes that a thread makes a new call, and traces it if nobody does or is about to.
    pub(super) fn take_back(&self, notification: &Notification) {
        let Notification { id, thread, .. } = *notification;
        if notification.number != Sysno::ptrace.id() {
            lock(&self.tracer.attaching).remove(&thread);
        }
        if let Some(traced) = self.tracer.threads().get_mut(&thread) {
            traced.last_call = None;
            return;
        }
        let Ok(status) = Status::of(thread) else {
            return;
        };
        if status.number("TracerPid") == Some(0) {
            let number = status.inner_number();
            let _ = self.tracer.run(move |interceptor, threads| {
                let attaching = lock(&interceptor.tracer.attaching);
                if attaching.values().any(|target| Some(*target) == number) {
                    return Ok(());
                }
                interceptor.seize_caller(threads, id, Tracee::numbered(thread))
            });
        }
    }

    /// Traces the caller of notification `id`.
    pub(super) fn seize_caller(
        &self,
        threads: &mut Threads,
        id: u64,
        tracee: Tracee,
    ) -> Result<()> {
        self.seize(threads, tracee)?;
        // It was not traced, so it has no fast path.
        if self.pages.is_some() {
            threads.entry(tracee.thread()).or_default().closed = Closed::of(tracee.thread()).ok();
        }
        if self.listener.is_waiting(id) {
            return Ok(());
        }
        // The caller has died, and its number may be a stranger's. That is let go at its next stop.
        threads.entry(tracee.thread()).or_default().is_wanted = true;
        tracee.interrupt().and(Err(Errno::SRCH))
    }
}
