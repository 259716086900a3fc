//! Waiting for a program, as its parent and that of its orphans. Raw calls only.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::clone::EVERY_KIND;
use super::meter::{Gauge, Meter};
use crate::Errno;
use crate::signal::{SignalQueue, SignalSet};

/// In place of a wait status, which it cannot be.
const TIMED_OUT: i32 = -2;
const ORPHANS_AT_ONCE: usize = 16;

/// Becomes readable after `timeout`.
pub(super) fn timer(timeout: Duration) -> Result<OwnedFd, Errno> {
    let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    // A zero would disarm the timer.
    let it_value = timeout.max(Duration::from_nanos(1)).try_into();
    let once = Itimerspec {
        it_value: it_value.map_err(|_| Errno::RANGE)?,
        it_interval: Timespec::default(),
    };
    rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once).map(|_| timer)
}

/// Why a vigil ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// The program has been reaped, with this wait status.
    Ended(i32),
    /// A deadline has come. The program may still run.
    Late,
    /// The run is past a limit. The program may still run.
    Breached,
}

impl Outcome {
    /// What the host is told.
    pub(super) fn code(self) -> i32 {
        match self {
            Outcome::Ended(status) => status,
            Outcome::Late => TIMED_OUT,
            Outcome::Breached => Signal::KILL.as_raw(),
        }
    }

    /// The wait status that an [`Outcome::code`] stands for, or `None` if time ran out.
    pub(super) fn status_of(code: i32) -> Option<i32> {
        Some(code).filter(|code| *code != TIMED_OUT)
    }
}

/// The wait for one program.
pub(super) struct Vigil<'a> {
    pub(super) program: Pid,
    /// Each ends the wait by becoming readable.
    pub(super) deadlines: [Option<BorrowedFd<'a>>; 2],
    pub(super) meter: Option<&'a Meter>,
    /// Is told each signal that stops the program.
    pub(super) on_stop: &'a dyn Fn(i32),
}

impl Vigil<'_> {
    /// Reaps orphans until the program ends, a deadline comes or the run goes past a limit.
    ///
    /// # Safety
    ///
    /// A meter may serve only one vigil.
    pub(super) unsafe fn keep(self) -> Result<Outcome, Errno> {
        if self.meter.is_none() && self.deadlines.iter().all(Option::is_none) {
            loop {
                if let Change::Ended(status) = self.next_change(WaitOptions::empty())? {
                    return Ok(Outcome::Ended(status));
                }
            }
        }
        // SAFETY: the caller vouches that this is the only call.
        let mut gauge = self.meter.map(|it| unsafe { it.start(self.program) });
        let outcome = self.watch(&mut gauge);
        gauge.into_iter().for_each(Gauge::finish);
        outcome
    }

    fn watch(&self, gauge: &mut Option<Gauge<'_>>) -> Result<Outcome, Errno> {
        let children = SignalQueue::open(SignalSet::of(&[Signal::CHILD]))?;
        let mut is_behind = false;
        loop {
            let wait = gauge.as_ref().and_then(|it| it.wait().try_into().ok());
            if self.is_late(&children, is_behind.then(Timespec::default).or(wait))? {
                return Ok(Outcome::Late);
            }
            if gauge.as_mut().is_some_and(Gauge::is_breached) {
                return Ok(Outcome::Breached);
            }
            children.take();
            // Orphans can die faster than they are reaped, and must hold off no limit.
            for _ in 0..ORPHANS_AT_ONCE {
                let change = self.next_change(WaitOptions::NOHANG)?;
                is_behind = change != Change::None;
                match change {
                    Change::Ended(status) => return Ok(Outcome::Ended(status)),
                    Change::Other => {}
                    Change::None => break,
                }
            }
        }
    }

    /// Waits for a child or a deadline, and says whether a deadline has come.
    fn is_late(&self, children: &SignalQueue, at_most: Option<Timespec>) -> Result<bool, Errno> {
        let [one, other] = self.deadlines;
        let mut ready = [one, other, None]
            .map(|fd| PollFd::from_borrowed_fd(fd.unwrap_or(children.as_fd()), PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, at_most.as_ref()))?;
        let mut deadlines = self.deadlines.iter().zip(ready);
        Ok(deadlines.any(|(deadline, fd)| deadline.is_some() && !fd.revents().is_empty()))
    }

    fn next_change(&self, options: WaitOptions) -> Result<Change, Errno> {
        let options = options | EVERY_KIND | WaitOptions::UNTRACED;
        let Some((child, status)) = rustix::io::retry_on_intr(|| rustix::process::wait(options))?
        else {
            return Ok(Change::None);
        };
        match status.stopping_signal() {
            _ if child != self.program => {}
            Some(signal) => (self.on_stop)(signal),
            None => return Ok(Change::Ended(status.as_raw())),
        }
        Ok(Change::Other)
    }
}

#[derive(PartialEq, Eq)]
enum Change {
    None,
    /// An orphan has ended, or a child has stopped.
    Other,
    /// The program has ended, with this wait status.
    Ended(i32),
}
