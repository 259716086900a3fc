//! Carries a verdict out, one stop of the calling thread at a time.

use std::mem;

use ancho_sys::Sysno;
use ancho_sys::ptrace::{Registers, Tracee};

use super::caller::Caller;
use super::events::{Monitor, Task};
use super::inject::{At, Injector};
use super::remote::{Pause, Remote};
use super::verdict::{self, Change, Verdict};
use super::waiting::Wait;
use super::{changes, dispatch};
use crate::calls;

/// Where a thread is. The registers are those with which it made its call.
#[derive(Default)]
pub(super) enum State {
    #[default]
    Running,
    /// Stopped until another thread's change ends.
    Queued(At),
    /// In a call that was allowed by a descriptor's number.
    InFlight,
    /// In a call that the monitor put in the place of the thread's own.
    Rewritten(Registers),
    /// In a call that is skipped, and must have this result.
    Skipped(i64),
    /// Asleep until the monitor can finish its call.
    Parked(Registers, Wait),
    /// Stopped until its siblings' calls have left the kernel.
    Settling(Registers, Change),
    /// In the call that makes its change.
    Changing(Registers, Change),
    /// In a call that has made a process, as `vfork` is until its child runs a program.
    Forking,
}

impl Task {
    /// Whether it must be paused while `other` makes calls for the monitor.
    fn disturbs(&self, other: &Task, pause: Pause) -> bool {
        match (&self.state, pause) {
            // These write no memory, and stop when their call ends.
            (State::Parked(..) | State::Forking, _) => false,
            (_, Pause::All) => self.memory == other.memory,
            (State::InFlight | State::Rewritten(_) | State::Changing(..), _) => {
                self.pid == other.pid
            }
            _ => false,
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
        task.free =
            !stepping && task.epoll_deadline.is_none() && matches!(task.state, State::Running);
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

    /// Ends the thread's turn, if it has one, and lets it run in `state`.
    pub(super) fn finish(&mut self, thread: Tracee, state: State, registers: Option<Registers>) {
        if let Some((.., turns)) = self.find(thread)
            && turns.holder == Some(thread)
        {
            (turns.holder, turns.stepping) = (None, false);
        }
        self.enter(thread, state, registers);
    }

    /// Runs `work` on the call that a thread made with `registers`, and leaves the thread in the
    /// stop that it is `at`. Returns `None` if it has ended.
    pub(super) fn with_caller<T>(
        &mut self,
        thread: Tracee,
        registers: Registers,
        at: At,
        work: impl FnOnce(&mut Caller<'_>) -> T,
    ) -> Option<T> {
        let (call, (task, process, turns)) = (registers.known_call()?, self.find(thread)?);
        let (pid, threaded) = (task.pid, turns.threads.len() > 1);
        let (mut process, mut notes) = (mem::take(process), mem::take(&mut task.notes));
        let others = |pause| {
            let disturbing = self
                .tasks
                .iter()
                .filter(|(_, task)| task.disturbs(&self.tasks[&thread], pause));
            disturbing
                .map(|(other, _)| *other)
                .filter(|other| *other != thread)
                .collect()
        };
        let injector = Injector::new(thread, &self.resources.stops, registers, at);
        let (listener, kept) = (
            self.resources.listener.as_ref(),
            process.kept_socket.clone(),
        );
        let mut caller = Caller {
            call,
            args: registers.args(),
            instruction: registers.instruction(),
            thread: thread.thread(),
            pid,
            threaded,
            process: &mut process,
            others: &self.processes,
            notes: &mut notes,
            resources: &self.resources,
            remote: Remote::new(injector, listener, &others, kept),
        };
        let result = work(&mut caller);
        let restored = caller.remote.finish();
        self.processes.get_mut(&pid)?.0 = process;
        self.tasks.get_mut(&thread)?.notes = notes;
        restored.ok().map(|()| result)
    }

    /// Decides the call that a thread is entering.
    pub(super) fn on_call(&mut self, thread: Tracee, at: At) {
        let (Some((task, process, turns)), Ok(registers)) = (self.find(thread), thread.registers())
        else {
            return;
        };
        // The filters see a call that the monitor has put in the place of another too.
        let is_decided = matches!(task.state, State::Rewritten(_) | State::Parked(..));
        let Some(call) = registers.known_call().filter(|_| !is_decided) else {
            return self.resume(thread, 0);
        };
        // The library limits a descriptor with `fcntl` and `prctl`. Guards wait for another call, so
        // that one filter serves several limits.
        let guards_are_due = at == At::Entry
            && process.table.wants_guards()
            && !matches!(call, Sysno::prctl | Sysno::fcntl);
        // Stepping shows every call, but the filters will show any that needs no guard. Only
        // `mremap` is never shown, and it must not move a mapping into a range being protected.
        let stepping =
            turns.stepping || process.table.needs_stepping() || task.epoll_deadline.is_some();
        let needs_verdict =
            at == At::Seccomp || stepping && (calls::is_guardable(call) || call == Sysno::mremap);
        if turns.holder.is_some() && needs_verdict {
            task.state = State::Queued(at);
            return turns.queue.push_back(thread);
        }
        if turns.holder.is_none() && guards_are_due {
            let install =
                |caller: &mut Caller<'_>| caller.process.table.install_guards(&caller.remote);
            if self.with_caller(thread, registers, at, install).is_some() {
                self.on_call(thread, at);
            }
        } else if !needs_verdict {
            self.resume(thread, 0);
        } else if let Some(verdict) = self.with_caller(thread, registers, at, dispatch::decide) {
            self.carry_out(thread, verdict, registers, at);
        }
    }

    /// Starts on the verdict about a call that was made with these registers.
    fn carry_out(&mut self, thread: Tracee, verdict: Verdict, registers: Registers, at: At) {
        let Some((task, process, turns)) = self.find(thread) else {
            return;
        };
        let threaded = turns.threads.len() > 1;
        match verdict {
            Verdict::Proceed if threaded => self.enter(thread, State::InFlight, None),
            Verdict::Proceed => self.enter(thread, State::Running, None),
            Verdict::Return(result) => {
                let state = match at {
                    // The filters have yet to see the call, and would put their own result.
                    At::Entry => State::Skipped(result),
                    _ => State::Running,
                };
                self.enter(thread, state, Some(registers.skipping().returning(result)));
            }
            Verdict::Rewrite(call, args) => {
                let rewritten = registers.calling(call, args);
                self.enter(thread, State::Rewritten(registers), Some(rewritten));
            }
            Verdict::Park(wait) => {
                let sleep = registers.calling(Sysno::ppoll, [0, 0, 0, wait.signal_mask, 8, 0]);
                self.parked.insert(thread);
                self.enter(thread, State::Parked(registers, wait), Some(sleep));
            }
            Verdict::Change(change) => {
                turns.holder = Some(thread);
                turns.stepping = threaded && change.prepare_siblings(&mut process.table);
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
                let state = self
                    .tasks
                    .get_mut(&next)
                    .map(|task| mem::take(&mut task.state));
                if let Some(State::Queued(at)) = state {
                    self.on_call(next, at);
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
        let (registers, change) = match mem::take(&mut task.state) {
            State::Settling(registers, change) => (registers, change),
            begun => {
                task.state = begun;
                return false;
            }
        };
        let make = |caller: &mut Caller<'_>| changes::make(caller, change);
        match self.with_caller(thread, registers, At::Seccomp, make) {
            Some(changes::Step::Done(result)) => {
                let done = registers.skipping().returning(verdict::encode(result));
                self.finish(thread, State::Running, Some(done));
                true
            }
            Some(changes::Step::InKernel(change, call, args)) => {
                let state = State::Changing(registers, change);
                self.enter(thread, state, Some(registers.calling(call, args)));
                false
            }
            None => false,
        }
    }
}
