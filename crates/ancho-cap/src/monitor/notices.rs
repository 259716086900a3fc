//! The calls that a filter with a [lane](crate::filter::lane) sends to the listener.
//!
//! Most are answered there. Any that takes more is made again, and decided as it enters the kernel.

use std::os::fd::AsFd;

use ancho_sys::Sysno;
use ancho_sys::cap::tracer::Tracee;
use ancho_sys::notify::{Notification, Placement};

use super::events::Monitor;
use super::steps::{RESTART_ALWAYS, State};
use super::verdict::{self, Change, Delivery, Verdict};
use crate::Errno;

impl Monitor {
    pub(super) fn on_notice(&mut self, notice: &Notification) {
        let result = self.settle(notice);
        if let Some((listener, result)) = self.host.listener.as_ref().zip(result) {
            let _ = listener.answer(notice.id, Ok(result));
        }
    }

    /// The call's result, unless it has been answered with a descriptor.
    fn settle(&mut self, notice: &Notification) -> Option<i64> {
        let (thread, call) = (
            Tracee::numbered(notice.thread),
            Sysno::new(notice.number as usize),
        );
        let task = self.tasks.get(&thread);
        if let Some(State::Skipped(result)) = task.map(|task| &task.state) {
            // It was made again, and decided as it entered the kernel.
            return Some(*result);
        }
        let running = task.filter(|task| matches!(task.state, State::Running));
        let process = running.and_then(|task| self.processes.get(&task.pid));
        let (Some(call), Some((_, turns))) = (call, process) else {
            return Some(verdict::encode(Err(Errno::NOSYS)));
        };
        let (alone, busy) = (turns.threads.len() == 1, turns.holder.is_some());
        let verdict =
            (!busy).then(|| self.judge(thread, call, notice.args, notice.instruction, false));
        match verdict.flatten() {
            Some(Verdict::Return(result)) => return Some(result),
            // No sibling has a call under way, and nothing has to be stepped.
            Some(Verdict::Change(change)) if alone && !change.needs_stepping() => {
                if let Change::Deliver(delivery) = change
                    && delivery.files.len() == 1
                {
                    return self.give(notice, delivery);
                }
            }
            _ => {}
        }
        self.tasks.get_mut(&thread)?.notes.repeated = Some((call, notice.args));
        // The kernel heeds a restart code only on its way to a signal or a trap.
        let _ = thread.interrupt();
        Some(RESTART_ALWAYS)
    }

    /// Answers with the delivery's only file, or returns why that failed.
    fn give(&mut self, notice: &Notification, mut delivery: Delivery) -> Option<i64> {
        let (listener, (file, entry)) = (self.host.listener.as_ref()?, delivery.files.pop()?);
        let pid = self.tasks.get(&Tracee::numbered(notice.thread))?.pid;
        let (process, _) = self.processes.get_mut(&pid)?;
        match listener.add_descriptor(
            notice.id,
            file.as_fd(),
            Placement::AsResult,
            delivery.close_on_exec,
        ) {
            Ok(number) => {
                process.table.set(number, entry);
                None
            }
            Err(_) => Some(verdict::encode((delivery.finish)(&[]))),
        }
    }
}
