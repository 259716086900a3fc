//! Calls that block. The agent retries them without blocking, so that it can notice a signal for
//! the caller, or its death, and needs no signal of its own to be woken by.

use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::Link;
use crate::Result;
use crate::call::Call;

const FIRST_PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000,
};
/// Each waiting call adds this to the longest pause, so that together they take little time.
const PAUSE_FOR_EACH_NS: i64 = 5_000_000;
const LONGEST_PAUSE_NS: RangeInclusive<i64> = 20_000_000..=250_000_000;

/// The kernel's own code for a call to restart or to fail with `EINTR`, as the handler asks.
pub(crate) const INTERRUPTED: Errno = Errno::from_raw_os_error(512);

static WAITING: AtomicI64 = AtomicI64::new(0);

/// Counts as a waiting call while it lives.
struct Waiter;

impl Waiter {
    fn new() -> Waiter {
        WAITING.fetch_add(1, Relaxed);
        Waiter
    }

    fn longest_pause_ns(&self) -> i64 {
        let shared = WAITING.load(Relaxed) * PAUSE_FOR_EACH_NS;
        shared.clamp(*LONGEST_PAUSE_NS.start(), *LONGEST_PAUSE_NS.end())
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        WAITING.fetch_sub(1, Relaxed);
    }
}

impl Call<'_> {
    /// Repeats `attempt` while it gives `EAGAIN`, at once if `watched` becomes ready. A signal for
    /// the caller ends the wait as it would end the kernel's.
    pub(crate) fn block_on<T>(
        &self,
        watched: Option<(BorrowedFd<'_>, PollFlags)>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut watched = watched.map(|(fd, events)| PollFd::from_borrowed_fd(fd, events));
        let mut waiter = None;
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
                self.confirm()?;
            } else {
                self.check_signals(&mut shared_signal_seen)?;
            }
            let longest = waiter.get_or_insert_with(Waiter::new).longest_pause_ns();
            pause.tv_nsec = (pause.tv_nsec * 2).min(longest);
        }
    }

    fn check_signals(&self, shared_signal_seen: &mut bool) -> Result<()> {
        let status = self.status()?;
        let (blocked, held) = match &*self.link.borrow() {
            Link::Held(held) => (held.mask(), true),
            link => (status.bits("SigBlk", 16)?, matches!(link, Link::Stopped(_))),
        };
        let own = status.bits("SigPnd", 16)? & !blocked != 0;
        let shared = status.bits("ShdPnd", 16)? & !blocked != 0;
        if own || shared && status.number("Threads") == Some(1) {
            return Err(INTERRUPTED);
        }
        // Another thread may be about to take a signal for the process. If none does, it is this
        // one's, but only a thread that is sure to look for signals may be told to restart.
        match std::mem::replace(shared_signal_seen, shared) && shared {
            true => Err(if held { INTERRUPTED } else { Errno::INTR }),
            false => Ok(()),
        }
    }
}
