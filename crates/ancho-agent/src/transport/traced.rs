//! The second transport: the filter stops a thread for its tracer instead of notifying a listener.
//!
//! Only the thread that traces another can act on it, and a handler may wait for long. So every
//! thread of the sandbox has a thread of the agent to itself. The kernel attaches a new one to its
//! maker's tracer before its first instruction, and it is passed on from there without running.

use std::sync::{Arc, mpsc};

use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno};
use rustix::process::{Pid, Signal};

use super::{Held, Link, RESTART, raw_result};
use crate::call::Call;
use crate::{Agent, Result};

const STACK_SIZE: usize = 256 * 1024;

/// A traced thread at the entry to a call.
pub(crate) struct Stopped {
    pub(super) tracee: Tracee,
    pub(super) entry: Registers,
}

#[derive(Clone)]
struct Tracer {
    agent: Arc<Agent>,
    /// Whether calls are taken before any filter sees them. The kernel prefers a listener to a
    /// tracer, so one above ancho could otherwise let a selected call through unseen.
    sees_every_call: bool,
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let builder = std::thread::Builder::new().stack_size(STACK_SIZE);
    builder.spawn(work).map(drop).map_err(|_| Errno::AGAIN)
}

impl Agent {
    /// Traces `program`, which has not yet executed, and all that it starts. The threads that do
    /// so share this one's confinement, and end with the sandbox.
    pub fn trace(self: &Arc<Agent>, program: i32, is_beneath_listener: bool) -> Result<()> {
        let tracer = Tracer {
            agent: Arc::clone(self),
            sees_every_call: is_beneath_listener,
        };
        let (report, reported) = mpsc::sync_channel(1);
        spawn(move || {
            let _ = report.send(Tracee::follow(program).map(drop));
            tracer.attend(program);
        })?;
        reported.recv().unwrap_or(Err(Errno::SRCH))
    }
}

impl Tracer {
    /// Serves `thread` until it has gone.
    fn attend(&self, mut thread: i32) {
        while let Some((tracee, stop)) = Tracee::next_stop() {
            // A thread that executes a program takes the number of its process.
            if tracee.thread() != thread && stop != Stop::Executed {
                self.pass_on(tracee);
            } else {
                thread = self.answer(tracee, stop).unwrap_or(thread);
            }
        }
    }

    /// Deals with one stop, and returns the thread's number unless it has died.
    fn answer(&self, mut tracee: Tracee, stop: Stop) -> Result<i32> {
        let mut signal = 0;
        match stop {
            Stop::Suspended => return tracee.listen().map(|()| tracee.thread()),
            Stop::Signal(number) => signal = number,
            Stop::Cloned => {
                let mut made = tracee.clone_made()?;
                // This fails if its first stop was seen first, and it has been passed on.
                if made.wait().is_ok() {
                    self.pass_on(made);
                }
            }
            Stop::Filtered if !self.sees_every_call => tracee = self.serve(tracee)?,
            Stop::Syscall if tracee.is_entering()? => tracee = self.serve(tracee)?,
            Stop::Filtered | Stop::Syscall | Stop::Paused | Stop::Executed => {}
        }
        // If it has been killed meanwhile, the next wait says so.
        let _ = match self.sees_every_call {
            true => tracee.run_to_syscall(signal),
            false => tracee.run(signal),
        };
        Ok(tracee.thread())
    }

    /// Serves the call that `tracee` is entering, and returns it ready to run.
    fn serve(&self, tracee: Tracee) -> Result<Tracee> {
        let entry = tracee.registers()?;
        let (number, args) = entry.call();
        let (result, link) = match self.agent.setup.table.trapped(number as i32, &args) {
            Some(trapped) => {
                let (thread, link) = (tracee.thread(), Stopped { tracee, entry });
                let mut call = self.call(thread, trapped.call, args, link);
                (call.serve(trapped), call.link.into_inner())
            }
            None if self.sees_every_call => return Ok(tracee),
            // A filter of the program's own asks for a tracer, and it has none.
            None => (
                Some(Err(Errno::NOSYS)),
                Link::Stopped(Box::new(Stopped { tracee, entry })),
            ),
        };
        match (link, result) {
            (Link::Stopped(stopped), None) => Ok(stopped.tracee),
            (Link::Stopped(stopped), Some(result)) => self.end(*stopped, result),
            (Link::Held(held), result) => held.release(result).ok_or(Errno::SRCH),
            _ => Err(Errno::SRCH),
        }
    }

    fn call(&self, thread: i32, number: Sysno, args: [u64; 6], link: Stopped) -> Call<'_> {
        Call::new(
            &self.agent,
            thread,
            number,
            args,
            Link::Stopped(Box::new(link)),
        )
    }

    /// Ends a call that the kernel is not to make.
    fn end(&self, Stopped { tracee, entry }: Stopped, result: Result<i64>) -> Result<Tracee> {
        let raw = raw_result(result);
        // A filter that has yet to run would put a result of its own in place of this one.
        if self.sees_every_call || RESTART.contains(&raw) {
            let held = Held::skip(&self.agent, tracee, entry)?;
            return held.release(Some(result)).ok_or(Errno::SRCH);
        }
        tracee.set_registers(&entry.skipping().returning(raw))?;
        Ok(tracee)
    }

    /// Passes a new thread, which is at its first stop, to a tracer of its own.
    fn pass_on(&self, made: Tracee) {
        let (thread, tracer) = (made.thread(), self.clone());
        let (released, wait) = mpsc::sync_channel::<()>(0);
        let park = || {
            let registers = made.registers()?;
            let mask = made.swap_signal_mask(u64::MAX)?;
            made.set_registers(&registers.parked())?;
            spawn(move || {
                let _ = wait.recv();
                tracer.adopt(thread, &registers, mask);
            })
        };
        if park().is_err() {
            made.kill();
        }
        made.detach();
        drop(released);
    }

    /// Takes over a parked thread, and gives it back its registers and signal mask.
    fn adopt(&self, thread: i32, registers: &Registers, mask: u64) {
        let family = self.agent.family;
        let Ok(mut tracee) = Tracee::follow(thread) else {
            // One that lives and cannot be traced, as it is not dumpable, would wait for good.
            let is_alive = crate::Status::of(thread)
                .is_ok_and(|status| status.words("VmSize").next().is_some());
            if let Some(pid) = Pid::from_raw(thread).filter(|_| is_alive && family.contains(thread))
            {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            return;
        };
        let Ok(stop) = tracee.wait() else { return };
        if tracee.registers().is_ok_and(|now| now.is_parked(registers)) {
            let restored = tracee.set_registers(registers);
            if restored.and(tracee.swap_signal_mask(mask)).is_ok() {
                let _ = self.answer(tracee, stop);
            }
            return self.attend(thread);
        }
        // It has broken out, or has died and left its number to a stranger.
        if family.contains(thread) {
            tracee.kill();
        }
        tracee.detach();
    }
}
