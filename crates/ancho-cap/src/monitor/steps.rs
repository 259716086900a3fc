//! Carries a verdict out, one stop of the calling thread at a time.

use std::mem;

use ancho_sys::Sysno;
use ancho_sys::ptrace::{Registers, Tracee};

use super::borrowing::Sending;
use super::caller::Caller;
use super::events::Monitor;
use super::verdict::{self, Change, Delivery, Verdict};
use super::waiting::Wait;
use super::{descriptors, dispatch};
use crate::filter;
use crate::request::Request;
use crate::sys::process::REQUEST;

/// The kernel's `ERESTARTSYS`: the call starts again unless a handler without `SA_RESTART` runs.
pub(super) const RESTART: i64 = -512;
/// `ERESTARTNOINTR`: the call starts again.
pub(super) const RESTART_ALWAYS: i64 = -513;
/// `ERESTARTNOHAND`: the call starts again unless a handler runs.
pub(super) const RESTART_UNLESS_HANDLED: i64 = -514;

/// Where a thread is. The registers are those with which it made its call.
#[derive(Default)]
pub(super) enum State {
    #[default]
    Running,
    /// Stopped until another thread's change ends, and `early` if before the filters ran.
    Queued {
        early: bool,
    },
    /// In a call that was allowed by a descriptor's number.
    InFlight,
    /// In a call that the monitor put in the place of the thread's own.
    Rewritten(Registers),
    /// In a call that is skipped, and must have this result.
    Skipped(i64),
    Parked(Registers, Wait),
    /// Stopped until its siblings' calls have left the kernel.
    Settling(Registers, Change),
    /// In the call that makes its change.
    Changing(Change),
    /// In a call to the listener, with all signals blocked in place of this mask. The numbers are
    /// those that the listener has given it.
    Delivering(Registers, u64, Delivery, Option<Vec<i32>>),
    /// In the calls that lend a descriptor.
    Sending(Box<Sending>),
}

impl State {
    /// The call that the monitor is making in the thread's name.
    fn injected(&self) -> Option<(Sysno, [u64; 6])> {
        match self {
            State::Delivering(..) => Some((Sysno::prctl, DELIVERY)),
            State::Sending(sending) => Some(sending.call),
            _ => None,
        }
    }
}

impl Monitor {
    pub(super) fn resume(&mut self, thread: Tracee, signal: i32) {
        let Some(task) = self.tasks.get_mut(&thread) else {
            return;
        };
        let stepping = self
            .processes
            .get(&task.pid)
            .is_none_or(|(process, turns)| turns.stepping || process.table.needs_stepping());
        task.free = !stepping && matches!(task.state, State::Running);
        // This fails only for a thread that was killed, whose death is reported next.
        let _ = thread.resume(!task.free, signal);
    }

    pub(super) fn enter(&mut self, thread: Tracee, state: State, registers: Option<Registers>) {
        if registers.is_some_and(|registers| thread.set_registers(&registers).is_err()) {
            return thread.kill();
        }
        if let Some(task) = self.tasks.get_mut(&thread) {
            task.state = state;
        }
        self.resume(thread, 0);
    }

    /// Ends the thread's turn, if it has one, and lets it run.
    pub(super) fn finish(&mut self, thread: Tracee) {
        let process = self
            .tasks
            .get(&thread)
            .and_then(|task| self.processes.get_mut(&task.pid));
        if let Some((_, turns)) = process.filter(|(_, turns)| turns.holder == Some(thread)) {
            (turns.holder, turns.stepping) = (None, false);
        }
        self.enter(thread, State::Running, None);
    }

    /// Decides the call that a thread is stopped in.
    pub(super) fn on_call(&mut self, thread: Tracee, early: bool) {
        let (Some(task), Ok(registers)) = (self.tasks.get_mut(&thread), thread.registers()) else {
            return;
        };
        let Some((process, turns)) = self.processes.get_mut(&task.pid) else {
            return;
        };
        if let Some((call, args)) = task.state.injected() {
            // The kernel has restarted the monitor's own call, unless the code was changed.
            let is_expected = registers.known_call() == Some(call) && registers.args() == args;
            return if is_expected {
                self.resume(thread, 0)
            } else {
                thread.kill()
            };
        }
        // Stepping shows every call, but the filters will show any that is not guarded. Only
        // `mremap` is never shown, and it must not move a mapping into a range being protected.
        let call = match registers.known_call() {
            // The filters see a rewritten call too, which has been decided.
            _ if !early && matches!(task.state, State::Rewritten(_)) => {
                return self.resume(thread, 0);
            }
            Some(call) if !early || call == Sysno::mremap => call,
            Some(call) if filter::guarded_right(call).is_some() => call,
            _ => return self.resume(thread, 0),
        };
        if turns.holder.is_some() {
            task.state = State::Queued { early };
            return turns.queue.push_back(thread);
        }
        let (threaded, mut process) = (turns.threads.len() > 1, mem::take(process));
        let mut caller = Caller {
            call,
            args: registers.args(),
            instruction: registers.instruction(),
            thread: thread.thread(),
            pid: task.pid,
            threaded,
            process: &mut process,
            others: &self.processes,
            notes: &mut task.notes,
            resources: &self.resources,
            wanted: Default::default(),
        };
        let verdict = dispatch::decide(&mut caller, early);
        if let Some((place, _)) = self.processes.get_mut(&task.pid) {
            *place = process;
        }
        self.carry_out(thread, verdict, registers, early);
    }

    /// Starts on the verdict about a call that was made with these registers.
    fn carry_out(&mut self, thread: Tracee, verdict: Verdict, registers: Registers, early: bool) {
        let Some(task) = self.tasks.get_mut(&thread) else {
            return;
        };
        let Some((_, turns)) = self.processes.get_mut(&task.pid) else {
            return;
        };
        match verdict {
            Verdict::Proceed if turns.threads.len() > 1 => {
                self.enter(thread, State::InFlight, None)
            }
            Verdict::Proceed => self.enter(thread, State::Running, None),
            Verdict::Return(result) => {
                // The filters have yet to see an early call, and would put their own result.
                let state = if early {
                    State::Skipped(result)
                } else {
                    State::Running
                };
                self.enter(thread, state, Some(registers.skipping().returning(result)));
            }
            Verdict::Rewrite(call, args) => self.enter(
                thread,
                State::Rewritten(registers),
                Some(registers.calling(call, args)),
            ),
            Verdict::Park(wait) => {
                let sleep = registers.calling(Sysno::ppoll, [0, 0, 0, wait.signal_mask, 8, 0]);
                self.parked.insert(thread);
                self.enter(thread, State::Parked(registers, wait), Some(sleep));
            }
            Verdict::Change(change) => {
                turns.holder = Some(thread);
                turns.stepping = change.needs_stepping();
                task.state = State::Settling(registers, change);
                for sibling in self.unsettled(thread) {
                    let _ = sibling.interrupt();
                }
            }
        }
    }

    /// The siblings that must stop once before the holder's change: any that is in a call allowed
    /// by a number that the change may give a new meaning, and any that must start stepping.
    fn unsettled(&self, holder: Tracee) -> Vec<Tracee> {
        let Some(task) = self.tasks.get(&holder) else {
            return Vec::new();
        };
        let (State::Settling(_, change), Some((_, turns))) =
            (&task.state, self.processes.get(&task.pid))
        else {
            return Vec::new();
        };
        let limits = change.outdates_verdicts();
        let unsettled = |sibling: &Tracee| {
            self.tasks.get(sibling).is_some_and(|task| {
                let in_flight = matches!(task.state, State::InFlight | State::Rewritten(_));
                limits && in_flight || turns.stepping && task.free
            })
        };
        turns.threads.iter().copied().filter(unsettled).collect()
    }

    /// Starts whatever in the process has stopped having to wait.
    pub(super) fn advance(&mut self, pid: i32) {
        while let Some((_, turns)) = self.processes.get_mut(&pid) {
            if let Some(holder) = turns.holder {
                if !self.unsettled(holder).is_empty() || !self.begin(holder) {
                    return;
                }
            } else if let Some(next) = turns.queue.pop_front() {
                if let Some(State::Queued { early }) = self
                    .tasks
                    .get_mut(&next)
                    .map(|task| mem::take(&mut task.state))
                {
                    self.on_call(next, early);
                }
            } else {
                return;
            }
        }
    }

    /// Begins the holder's change, and tells whether that is the end of it too.
    fn begin(&mut self, thread: Tracee) -> bool {
        let Some(task) = self.tasks.get_mut(&thread) else {
            return false;
        };
        let Some((process, _)) = self.processes.get_mut(&task.pid) else {
            return false;
        };
        let (registers, change) = match mem::take(&mut task.state) {
            State::Settling(registers, change) => (registers, change),
            begun => {
                task.state = begun;
                return false;
            }
        };
        let result = match change {
            Change::Narrow(number, entry) => {
                process.table.set(number, Some(entry));
                0
            }
            Change::Enter { compartment } => {
                process.sandboxed = true;
                process.compartment = process.compartment.or(compartment.then_some(task.pid));
                self.resources.trace.is_some().into()
            }
            Change::Deliver(delivery) | Change::Borrow(delivery) => {
                // A handler that ran now would find the call half made.
                let mask = thread.swap_signal_mask(u64::MAX).unwrap_or_default();
                let state = State::Delivering(registers, mask, delivery, None);
                self.enter(
                    thread,
                    state,
                    Some(registers.calling(Sysno::prctl, DELIVERY)),
                );
                return false;
            }
            _ => {
                let (procfs, id) = (&self.resources.procfs, thread.thread());
                let checked = match &change {
                    Change::Protect(range) => process.unexecutable.check(procfs, id, range),
                    Change::Signalling(number) => {
                        descriptors::check_signalling(procfs, id, *number)
                    }
                    _ => Ok(()),
                };
                let Err(errno) = checked else {
                    self.enter(thread, State::Changing(change), None);
                    return false;
                };
                verdict::encode(Err(errno))
            }
        };
        let _ = thread.set_registers(&registers.skipping().returning(result));
        self.finish(thread);
        true
    }
}

const DELIVERY: [u64; 6] = [REQUEST as u64, Request::Deliver as u64, 0, 0, 0, 0];
