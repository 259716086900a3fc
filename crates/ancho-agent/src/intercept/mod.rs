//! How a trapped call reaches its handler, and how the reply reaches the caller.
//!
//! A worker thread takes each call, from the seccomp listener or, where there is none, from the
//! tracer. The tracer is one thread that traces the whole sandbox.

mod blocking;
mod debuggers;
mod descriptors;
mod inject;
mod restart;
mod tracer;
mod workers;

use std::cell::RefMut;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use ancho_sys::notify::{Notification, Placement};
use ancho_sys::remote_memory::RemoteMemory;
use ancho_sys::{Errno, Sysno};

pub(crate) use self::debuggers::ptrace;
use self::inject::Held;
pub(crate) use self::inject::{Execution, INJECTED};
pub(crate) use self::restart::INTERRUPTED;
use self::restart::{LastCall, is_restart};
use self::tracer::Stopped;
pub(crate) use self::tracer::Tracer;
pub(crate) use self::workers::Workers;
use crate::call::{Call, Reply};
use crate::table::Trapped;
use crate::{Agent, Operand, Result};

/// What keeps the caller waiting.
pub(crate) enum Wait<'a> {
    /// A seccomp notification that has not been answered.
    Notified(u64),
    /// A ptrace stop.
    Held(Box<Held<'a>>),
}

fn serve_notification(agent: &Agent, notification: &Notification) {
    if agent.tracer.pass_to_holder(notification) {
        return;
    }
    agent.take_back(notification);
    let Notification {
        id,
        thread,
        number,
        args,
        ..
    } = *notification;
    match agent.setup.table.trapped(number, &args) {
        Some(trapped) => serve(agent, thread, trapped, args, Wait::Notified(id)),
        None => _ = agent.listener.answer(id, Err(Errno::NOSYS)),
    }
}

fn serve_stop(agent: &Agent, stopped: Stopped) {
    let (thread, trapped, args) = (stopped.thread, stopped.trapped, stopped.registers.args());
    let wait = Wait::Held(Box::new(Held::at_entry(agent, stopped)));
    serve(agent, thread, trapped, args, wait);
}

/// Serves one call from start to end.
fn serve<'a>(agent: &'a Agent, thread: i32, trapped: Trapped, args: [u64; 6], wait: Wait<'a>) {
    let mut call = Call::new(agent, thread, trapped.call, args, wait);
    let result = trapped
        .handle(&mut call)
        .and_then(|reply| call.deliver(reply));
    // An answer fails only if the caller has been killed.
    let _ = match (call.wait.into_inner(), result.transpose()) {
        (Wait::Held(held), result) => held.release(result),
        (Wait::Notified(id), None) => {
            agent
                .tracer
                .note(thread, LastCall::Continued(trapped.call, args));
            agent.listener.resume(id)
        }
        (Wait::Notified(id), Some(result)) => {
            if result == Err(INTERRUPTED) {
                agent
                    .tracer
                    .note(thread, LastCall::Interrupted(trapped.call, args));
            }
            if is_restart(result) {
                agent.tracer.interrupt(thread);
            }
            agent.listener.answer(id, result)
        }
    };
}

impl<'a> Call<'a> {
    /// Checks that the caller still waits, and so that its number has not passed to a stranger.
    pub fn confirm(&self) -> Result<()> {
        match &*self.wait.borrow() {
            Wait::Notified(id) if self.agent.listener.is_waiting(*id) => Ok(()),
            Wait::Notified(_) => Err(Errno::SRCH),
            Wait::Held(held) => held.confirm(),
        }
    }

    /// Copies a result to the caller, through a handle that no other task can come to stand behind.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match RemoteMemory::open(self.thread) {
            Ok(memory) => self.confirm().and_then(|()| memory.write(address, bytes)),
            // The memory of a process that is not dumpable is open only to its tracer.
            Err(_) => self.hold()?.write(address, bytes),
        }
    }

    /// The caller's own open file, with its offset, flags and locks. Where `pidfd_getfd` is
    /// refused this stops the caller, and the call can then no longer be continued.
    pub(crate) fn fetch(&self, fd: RawFd) -> Result<OwnedFd> {
        if fd < 0 {
            return Err(Errno::BADF);
        }
        match descriptors::take_by_pidfd(self.thread, fd) {
            Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS | Errno::SRCH) => self.hold()?.fetch(fd),
            result => self.confirm().and(result),
        }
    }

    /// Whether the agent traces the caller, and so can stop it.
    pub(crate) fn is_traced(&self) -> bool {
        self.agent.tracer.threads().contains_key(&self.thread)
    }

    /// Turns the wait for an answer into a ptrace stop. It fails if the caller has another tracer.
    fn hold(&self) -> Result<RefMut<'_, Held<'a>>> {
        let mut wait = self.wait.borrow_mut();
        if let Wait::Notified(id) = *wait {
            *wait = Wait::Held(Box::new(Held::after_call(self.agent, id, self.thread)?));
        }
        let held = RefMut::filter_map(wait, |wait| match wait {
            Wait::Held(held) => Some(&mut **held),
            Wait::Notified(_) => None,
        });
        held.or(Err(Errno::SRCH))
    }

    /// Carries out a reply. Returns the call's result, or `None` if that is up to the kernel.
    fn deliver(&self, reply: Reply) -> Result<Option<i64>> {
        let value = match reply {
            Reply::Value(value) => value,
            Reply::Continue => return Ok(None),
            Reply::Descriptor { fd, close_on_exec } => self.give(fd, close_on_exec)?,
            Reply::Terminal { fd, close_on_exec } => {
                let number = self.give(fd, close_on_exec)?;
                // The kernel lets the caller take control just when it would have by opening.
                if let Ok(mut held) = self.hold() {
                    let _ = held.call(Sysno::ioctl, [number as u64, libc::TIOCSCTTY, 0]);
                }
                number
            }
            Reply::Enter(directory) => self.hold()?.enter(directory).map(|()| 0)?,
            Reply::Execute(execution) => self.execute(execution).map(|()| 0)?,
        };
        Ok(Some(value))
    }

    /// Gives the caller `fd` at its lowest free number, and closes the agent's copy before the
    /// caller goes on. A copy would keep a lock alive, a new program from being executed, and a
    /// pipe's other end from seeing the last `close`.
    fn give(&self, fd: OwnedFd, close_on_exec: bool) -> Result<i64> {
        if let Wait::Notified(id) = *self.wait.borrow() {
            let listener = &self.agent.listener;
            match listener.add_descriptor(id, fd.as_fd(), Placement::Anywhere, close_on_exec) {
                // A listener cannot add an `O_PATH` descriptor.
                Err(Errno::BADF) => {}
                added => return added.map(i64::from),
            }
        }
        Ok(self.hold()?.give(fd, close_on_exec)? as i64)
    }

    /// Has the caller execute a program, and checks the new image before it runs.
    fn execute(&self, execution: Execution) -> Result<()> {
        let process = self.hold()?.execute(execution, self.number, self.args)?;
        if self.check_image(process).is_err() || self.check(Operand::NewImage(process)).is_err() {
            self.hold()?.kill();
        }
        Ok(())
    }
}
