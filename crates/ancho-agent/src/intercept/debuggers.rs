//! A thread has one tracer. So the agent hands a thread over when a debugger in the sandbox asks
//! for it, and takes it back at its first delegated call after the debugger has let it go.
//!
//! The listener decides a thread's calls whoever traces it, so a debugger gains no authority.

use ancho_sys::notify::Notification;
use ancho_sys::ptrace::Tracee;
use ancho_sys::{Errno, Sysno};

use super::restart::{INTERRUPTED, RESTART_ALWAYS};
use super::tracer::Threads;
use crate::call::{Call, Reply};
use crate::{Agent, Result, Status, lock};

/// The thread's number in the sandbox's PID namespace.
fn inner_number(status: &Status) -> Option<i32> {
    status.words("NSpid").next_back()?.parse().ok()
}

/// `PTRACE_TRACEME`, `PTRACE_ATTACH` and `PTRACE_SEIZE`. The agent only steps aside. Landlock keeps
/// the call itself inside the sandbox.
pub(crate) fn ptrace(call: &Call) -> Result<Reply> {
    let tracer = &call.agent.tracer;
    let target = match call.flags(0) {
        libc::PTRACE_TRACEME => inner_number(&call.status()?).ok_or(Errno::SRCH)?,
        _ => call.int(1),
    };
    lock(&tracer.attaching).insert(call.thread, target);
    let traced: Vec<i32> = tracer.threads().keys().copied().collect();
    let is_target =
        |thread: &i32| Status::of(*thread).is_ok_and(|it| inner_number(&it) == Some(target));
    let Some(thread) = traced.into_iter().rfind(is_target) else {
        return Ok(Reply::Continue);
    };
    tracer.run(move |_, threads| {
        if let Some(wanted) = threads.get_mut(&thread) {
            wanted.is_wanted = Tracee::numbered(thread).interrupt().is_ok();
        }
        Ok(())
    })?;
    let handed_over = call.block_on(None, || {
        // A zombie never stops, and the kernel lets nobody attach to it.
        let is_alive = Status::of(thread).is_ok_and(|it| it.words("State").next() != Some("Z"));
        if is_alive && tracer.is_wanted(thread) {
            return Err(Errno::AGAIN);
        }
        Ok(Reply::Continue)
    });
    // `ptrace` never fails with `EINTR`. A caller that is itself the target must end this call in
    // order to stop, and then makes it again.
    match handed_over {
        Err(INTERRUPTED) => Err(RESTART_ALWAYS),
        result => result,
    }
}

impl super::Tracer {
    pub(super) fn is_wanted(&self, thread: i32) -> bool {
        self.threads().get(&thread).is_some_and(|it| it.is_wanted)
    }
}

impl Agent {
    /// Stops tracing a stopped thread. No thread leaves the tracer alive in any other way.
    pub(super) fn hand_over(
        &self,
        threads: &mut Threads,
        tracee: Tracee,
        signal: i32,
    ) -> Result<()> {
        threads.remove(&tracee.thread());
        tracee.detach(signal)
    }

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
            let number = inner_number(&status);
            let _ = self.tracer.run(move |agent, threads| {
                let attaching = lock(&agent.tracer.attaching);
                if attaching.values().any(|target| Some(*target) == number) {
                    return Ok(());
                }
                agent.seize_caller(threads, id, Tracee::numbered(thread))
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
        if self.listener.is_waiting(id) {
            return Ok(());
        }
        // The caller has died, and its number may be a stranger's. That is let go at its next stop.
        threads.entry(tracee.thread()).or_default().is_wanted = true;
        tracee.interrupt().and(Err(Errno::SRCH))
    }
}
