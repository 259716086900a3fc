//! Calls that block. The agent retries them without blocking, so that it can notice a signal for
//! the caller, or its death, and needs no signal of its own to be woken by.

use std::os::fd::BorrowedFd;

use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::intercept::{Caller, INTERRUPTED, Wait, ignored_signals};
use crate::{Result, Status};

const FIRST_PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000,
};
const LONGEST_PAUSE_NS: i64 = 20_000_000;
/// The longest pause grows with the number of busy workers, so that together they take little time.
const PAUSE_FOR_EACH_WORKER_NS: i64 = 250_000;

impl Caller {
    /// Repeats `attempt` while it gives `EAGAIN`, at once if `watched` becomes ready. A signal for
    /// the caller ends the wait as it would end the kernel's.
    pub(crate) fn block_on<T>(
        &self,
        watched: Option<(BorrowedFd<'_>, PollFlags)>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut watched = watched.map(|(fd, events)| PollFd::from_borrowed_fd(fd, events));
        let (mut pause, mut was_ready) = (FIRST_PAUSE, false);
        let mut shared_signal_seen = false;
        loop {
            match attempt() {
                Err(Errno::AGAIN) => {}
                result => return result,
            }
            // A descriptor with a standing error is always ready, and must not make this spin.
            let fds = if was_ready {
                &mut [][..]
            } else {
                watched.as_mut_slice()
            };
            let wait = if was_ready { &FIRST_PAUSE } else { &pause };
            was_ready = rustix::event::poll(fds, Some(wait)).is_ok_and(|ready| ready > 0);
            if was_ready {
                self.check_alive()?;
            } else if let Err(errno) = self.check_signals(&mut shared_signal_seen) {
                // As in the kernel, success goes first: a FIFO's writer may have come meanwhile.
                self.check_alive()?;
                return attempt().map_err(|own| if own == Errno::AGAIN { errno } else { own });
            }
            let longest = LONGEST_PAUSE_NS
                + self.interceptor.workers.busy() as i64 * PAUSE_FOR_EACH_WORKER_NS;
            pause.tv_nsec = (pause.tv_nsec * 2).min(longest);
        }
    }

    /// Unlike [`Caller::confirm`] this takes no turn of the tracer's, which a thousand blocked calls
    /// would keep busy. It may miss an end that the tracer has yet to see.
    fn check_alive(&self) -> Result<()> {
        match &*self.wait.borrow() {
            Wait::Held(held) if held.has_ended() => Err(Errno::SRCH),
            Wait::Held(_) => Ok(()),
            Wait::Notified(_) => self.confirm(),
        }
    }

    fn check_signals(&self, shared_signal_seen: &mut bool) -> Result<()> {
        let status = Status::of(self.thread)?;
        self.check_alive()?;
        let tracer = &self.interceptor.tracer;
        let blocked = match tracer.own_signal_mask(self.thread) {
            Some(mask) => mask,
            None => status.bits("SigBlk", 16)?,
        };
        let unnoticed = blocked | ignored_signals(&status)?;
        let own = status.bits("SigPnd", 16)? & !unnoticed != 0;
        let shared = status.bits("ShdPnd", 16)? & !unnoticed != 0;
        if own || shared && status.number("Threads") == Some(1) || tracer.must_stop(self.thread) {
            return Err(INTERRUPTED);
        }
        // Another thread may be about to take a signal for the process. If none does, it is this
        // one's, but only a thread that can be made to look for signals may be told to restart.
        if std::mem::replace(shared_signal_seen, shared) && shared {
            return Err(if tracer.traces(self.thread) {
                INTERRUPTED
            } else {
                Errno::INTR
            });
        }
        Ok(())
    }
}
