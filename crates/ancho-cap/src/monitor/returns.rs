//! Ends a call that the monitor follows: at its return, at a wake-up, or at the listener.

use std::mem;
use std::os::fd::AsFd;

use ancho_sys::Sysno;
use ancho_sys::notify::Placement;
use ancho_sys::ptrace::Tracee;

use super::events::{Monitor, Task};
use super::identity;
use super::steps::{RESTART, State};
use super::verdict::{self, Change};
use crate::Errno;

impl Monitor {
    /// A thread is entering or leaving a call.
    pub(super) fn on_edge(&mut self, thread: Tracee) {
        match thread.is_leaving_call() {
            Ok(true) => self.on_return(thread),
            Ok(false) => self.on_call(thread, true),
            Err(_) => {}
        }
    }

    fn on_return(&mut self, thread: Tracee) {
        let (Some(task), Ok(now)) = (self.tasks.get_mut(&thread), thread.registers()) else {
            return;
        };
        let Some((process, _)) = self.processes.get_mut(&task.pid) else {
            return;
        };
        let result = now.result();
        let registers = match mem::take(&mut task.state) {
            State::Rewritten(original) => Some(original.returning(result)),
            State::Skipped(result) => Some(now.returning(result)),
            State::Parked(original, wait) => {
                self.parked.remove(&thread);
                // The kernel heeds a restart code only on its way to a signal or a trap.
                let _ = thread.interrupt();
                Some(original.returning(wait.conclude(result)))
            }
            State::Changing(Change::Close(numbers)) => {
                // `close` frees the number even when it fails.
                if result == 0 || now.known_call() == Some(Sysno::close) {
                    for number in numbers {
                        process.table.set(number, None);
                    }
                }
                None
            }
            State::Changing(Change::Arrive(entry)) if result >= 0 => {
                process.table.set(result as i32, entry);
                None
            }
            state @ State::Delivering(.., None) if result == RESTART => {
                return self.enter(thread, state, None);
            }

            State::Sending(sending) => return self.continue_loan(thread, *sending),
            State::Delivering(original, mask, delivery, numbers) => {
                let result =
                    numbers.map_or(Err(Errno::OPNOTSUPP), |numbers| (delivery.finish)(&numbers));
                if let (Some(loan), Ok(socket)) = (task.notes.loan.take(), result) {
                    return self.send_loan(thread, loan, original, mask, socket as u64);
                }
                let _ = thread.swap_signal_mask(mask);
                Some(original.returning(verdict::encode(result)))
            }
            _ => None,
        };
        if let Some(registers) = registers {
            let _ = thread.set_registers(&registers);
        }
        self.finish(thread);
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

    /// Adds descriptors to the thread that has reached the listener.
    pub(super) fn deliver(&mut self) {
        let Some(listener) = &self.resources.listener else {
            return;
        };
        let Ok(call) = listener.receive() else { return };

        if let Some(task) = self.tasks.get_mut(&Tracee::numbered(call.thread))
            && let Some((process, _)) = self.processes.get_mut(&task.pid)
            && let State::Delivering(_, _, delivery, numbers @ None) = &mut task.state
        {
            // The thread stops on its way out, so it may be let go along with its only file.
            let placement = match delivery.files.len() {
                1 => Placement::AsResult,
                _ => Placement::Anywhere,
            };
            let added = delivery.files.drain(..).map_while(|(file, entry)| {
                let number = listener
                    .add_descriptor(call.id, file.as_fd(), placement, delivery.close_on_exec)
                    .ok()?;
                process.table.set(number, entry);
                Some(number)
            });
            *numbers = Some(added.collect());
        }
        let _ = listener.answer(call.id, Err(Errno::INVAL));
    }
}
