//! Ends a call that the monitor follows: at its return, at a wake-up, or at a signal.

use std::mem;
use std::time::{Duration, Instant};

use ancho_sys::Sysno;
use ancho_sys::ptrace::{Registers, Tracee};

use super::events::{Monitor, Task};
use super::inject::At;
use super::steps::State;
use super::verdict::{Change, INTERRUPTED, RESTART_BLOCK, RESTART_UNLESS_HANDLED};
use super::{Caller, identity};

/// The timeout of an `epoll_wait`, which the kernel does not keep across a restart.
fn epoll_timeout(registers: &Registers) -> Option<Duration> {
    match (registers.known_call()?.name(), registers.args()[3] as i32) {
        ("epoll_wait" | "epoll_pwait", milliseconds @ 1..) => {
            Some(Duration::from_millis(milliseconds as u64))
        }
        _ => None,
    }
}

impl Task {
    /// At the stop after a call that asks for a restart, puts the call's first argument back. arm64
    /// has set the thread up by then, with the argument of the last call that the monitor had it make.
    pub(super) fn mend_restart(&mut self, thread: Tracee) {
        if let Some(original) = self.restarting.take()
            && let (Some(call), Ok(now)) = (original.known_call(), thread.registers())
        {
            let again = original.repeating_as(call, original.args());
            if now.instruction() == again.instruction() && thread.set_registers(&again).is_err() {
                thread.kill();
            }
        }
    }
}

impl Monitor {
    /// A thread is entering or leaving a call.
    pub(super) fn on_syscall_stop(&mut self, thread: Tracee) {
        match thread.is_leaving_call() {
            Ok(true) => self.on_return(thread),
            Ok(false) => self.on_call(thread, At::Entry),
            Err(_) => {}
        }
    }

    fn on_return(&mut self, thread: Tracee) {
        let (Some((task, process, _)), Ok(now)) = (self.find(thread), thread.registers()) else {
            return;
        };
        let result = now.result();
        if result != INTERRUPTED || epoll_timeout(&now).is_none() {
            task.epoll_deadline = None;
        }
        let is_replaced = matches!(
            task.state,
            State::Rewritten(_) | State::Parked(..) | State::Changing(..)
        );
        let registers = match mem::take(&mut task.state) {
            State::Rewritten(original) => original.returning(result),
            State::Skipped(result) => now.returning(result),
            State::Parked(original, wait) => {
                self.parked.remove(&thread);
                let conclude = |caller: &mut Caller<'_>| wait.conclude(&caller.remote, result);
                let Some(result) = self.with_caller(thread, original, At::Exit, conclude) else {
                    return;
                };
                original.returning(result)
            }
            State::Changing(original, change) => {
                match change {
                    // `close` frees the number even when it fails.
                    Change::Close(numbers)
                        if result == 0 || now.known_call() == Some(Sysno::close) =>
                    {
                        for number in numbers {
                            process.table.set(number, None);
                        }
                    }
                    Change::Arrive(entry, _) if result >= 0 => {
                        process.table.set(result as i32, entry)
                    }
                    _ => {}
                }
                original.returning(result)
            }
            _ => now,
        };
        // This stop has taken the place of any interrupt, and the kernel heeds a restart code only on
        // its way to a signal or a trap.
        if matches!(registers.result(), INTERRUPTED | RESTART_BLOCK..=-512) {
            let _ = thread.interrupt();
            if let Some(task) = self.tasks.get_mut(&thread) {
                task.restarting =
                    (is_replaced && cfg!(target_arch = "aarch64")).then_some(registers);
            }
        }
        self.finish(thread, State::Running, Some(registers));
    }

    /// Tracing interrupts calls that an ignored signal would not, so make those start again.
    pub(super) fn on_signal(&mut self, thread: Tracee, signal: i32) {
        let (Some(task), Ok(registers)) = (self.tasks.get_mut(&thread), thread.registers()) else {
            return;
        };
        match (registers.known_call(), registers.result()) {
            // There the kernel has settled how the call ends, and its first argument is lost.
            _ if cfg!(target_arch = "aarch64") => {}
            (None | Some(Sysno::close | Sysno::connect | Sysno::restart_syscall), _) => {}
            (Some(call), RESTART_BLOCK) => task.notes.polled = call.name() == "poll",
            (_, INTERRUPTED) => {
                let mut result = RESTART_UNLESS_HANDLED;
                // Frequent interruptions must not put a timeout off for ever.
                if let Some(timeout) = epoll_timeout(&registers)
                    && *task.epoll_deadline.get_or_insert(Instant::now() + timeout)
                        <= Instant::now()
                {
                    (result, task.epoll_deadline) = (0, None);
                }
                let _ = thread.set_registers(&registers.returning(result));
            }
            _ => {}
        }
        self.resume(thread, signal);
    }

    /// What a parked thread waits for has happened.
    pub(super) fn wake(&mut self, thread: Tracee) {
        let Some(Task {
            state: State::Parked(_, wait),
            pid,
            ..
        }) = self.tasks.get_mut(&thread)
        else {
            return;
        };
        let changed = self
            .processes
            .get(pid)
            .is_none_or(|(process, _)| process.changed_identity);
        let identity = changed
            .then(|| identity::assume(&self.resources.procfs, thread.thread()))
            .transpose();
        if self.parked.contains(&thread) && (identity.is_err() || wait.progress()) {
            self.parked.remove(&thread);
            let _ = thread.interrupt();
        }
    }
}
