//! The agent's threads.
//!
//! The kernel wakes every thread that waits on a listener, so a second one slows a lone caller
//! down. Workers therefore join while calls come from several threads, and rest when they do not.
//! In a burst of opens a second one pays all the same: it takes the next call while the first
//! still waits to hear that its descriptor has arrived.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, RwLock, Weak};

use ancho_sys::Errno;
use ancho_sys::notify::Notification;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::callers::Callers;
use super::pace::Pace;
use crate::{Agent, Result, Traps, lock};

/// How long every worker may be stuck, as on a hung file system, before another is added.
const PATIENCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 25_000_000,
};
/// A program's start, which is spared the cost of a second thread.
const UNWATCHED_CALLS: u64 = 48;
/// For how many calls a spare worker stays after all were stuck, since one may still be.
const WARY_CALLS: u64 = 10_000;
/// Callers count as parallel from the first number of recent switches, until the second is reached.
const MANY_SWITCHES: u32 = 8;
const FEW_SWITCHES: u32 = 2;
/// Each waiting call takes a thread. Past this many, the sandbox waits for its own calls.
const MOST_WORKERS: usize = 2048;
const STACK_SIZE: usize = 256 * 1024;

#[derive(Debug, Default)]
pub(crate) struct Pool {
    agent: OnceLock<Weak<Agent>>,
    counts: Mutex<Counts>,
    wanted: Condvar,
    ended: AtomicBool,
    served: AtomicU64,
    is_watched: AtomicBool,
    /// A spare worker stays until this many calls have been served.
    wary_until: AtomicU64,
    callers: Callers,
    pub(super) pace: Pace,
    /// Held for reading while a worker has a copy of a descriptor with which its caller has gone on.
    pub(super) copies: RwLock<()>,
    /// Held from `poll` to receipt, where a bare receipt could block for good.
    turn: Mutex<()>,
}

impl Pool {}

#[derive(Debug, Default)]
struct Counts {
    all: usize,
    /// Workers that receive, or will soon again.
    active: usize,
    resting: usize,
    /// Resting workers that have been called back.
    called: usize,
    /// Whether the scheduler chooses where callers and workers wake.
    wakes_anywhere: bool,
}

/// While this lives, its worker does not count as one that receives.
pub(super) struct Aside<'a>(&'a Agent);

impl Drop for Aside<'_> {
    fn drop(&mut self) {
        lock(&self.0.pool.counts).active += 1;
    }
}

impl Agent {
    /// Serves the sandbox until its last process has gone. More workers are started as they are
    /// needed, by this thread or each other, and so share its confinement.
    pub fn serve(self: &Arc<Agent>) {
        let _ = self.pool.agent.set(Arc::downgrade(self));
        *lock(&self.pool.counts) = Counts {
            all: 1,
            active: 1,
            ..Counts::default()
        };
        let _ = self.listener.wake_synchronously();
        self.work();
    }

    /// Adds a worker whenever a call waits and none has been served for a while.
    fn watch_workers(&self) {
        let served = || self.pool.served.load(Relaxed);
        let mut before = served();
        loop {
            if self.poll(PollFlags::empty(), Some(&PATIENCE)).is_err() {
                return;
            } else if std::mem::replace(&mut before, served()) != before {
                continue;
            } else if self.has_backlog() {
                self.pool.wary_until.store(before + WARY_CALLS, Relaxed);
                self.recruit(|_| true);
            } else {
                if self.poll(PollFlags::IN, None).is_err() {
                    return;
                }
            }
        }
    }

    fn spawn(&self, work: fn(&Agent)) -> bool {
        let agent = self.pool.agent.get().and_then(Weak::upgrade);
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
        agent.is_some_and(|agent| thread.spawn(move || work(&agent)).is_ok())
    }

    /// Answers no further call.
    pub fn stop(&self) {
        let _counts = lock(&self.pool.counts);
        self.pool.ended.store(true, Relaxed);
        self.pool.wanted.notify_all();
    }

    /// Waits on the listener. It is an error if the sandbox has ended.
    fn poll(&self, events: PollFlags, timeout: Option<&Timespec>) -> Result<bool> {
        let mut ready = [PollFd::new(&self.listener, events)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, timeout))?;
        match ready[0].revents() {
            events if events.contains(PollFlags::HUP) || self.pool.ended.load(Relaxed) => {
                Err(Errno::SRCH)
            }
            events => Ok(events.contains(PollFlags::IN)),
        }
    }

    fn has_backlog(&self) -> bool {
        self.poll(PollFlags::IN, Some(&Timespec::default())) == Ok(true)
    }

    /// Makes sure that others are served while this worker waits.
    pub(super) fn step_aside(&self) -> Aside<'_> {
        crate::recent::forget();
        lock(&self.pool.counts).active -= 1;
        self.recruit(|active| active == 0);
        Aside(self)
    }

    /// Adds a worker if `needed` says so of the number that are active.
    fn recruit(&self, needed: impl FnOnce(usize) -> bool) {
        let mut counts = lock(&self.pool.counts);
        if !needed(counts.active) {
            return;
        }
        if counts.resting > 0 {
            counts.resting -= 1;
            counts.called += 1;
            counts.active += 1;
            self.pool.wanted.notify_one();
        } else if counts.all < MOST_WORKERS && self.spawn(Agent::work) {
            counts.all += 1;
            counts.active += 1;
        }
    }

    fn work(&self) {
        while !self.pool.ended.load(Relaxed) {
            match self.receive() {
                Ok(notification) => {
                    super::serve(self, &notification);
                    self.balance(notification.thread);
                }
                Err(_)
                    if self
                        .poll(PollFlags::empty(), Some(&Timespec::default()))
                        .is_ok() => {}
                Err(_) => self.stop(),
            }
        }
    }

    fn receive(&self) -> Result<Notification> {
        if self.setup.receive_ends {
            return self.listener.receive();
        }
        let _turn = lock(&self.pool.turn);
        match self.poll(PollFlags::IN, None)? {
            true => self.listener.receive(),
            false => Err(Errno::AGAIN),
        }
    }

    fn balance(&self, caller: i32) {
        let pool = &self.pool;
        let served = pool.served.fetch_add(1, Relaxed);
        if served == UNWATCHED_CALLS {
            (pool.is_watched).store(self.spawn(Agent::watch_workers), Relaxed);
        }
        pool.callers.note(caller);
        let switches = pool.callers.switches();
        // A second worker lets the caller overtake the first, which only trapped locks make safe.
        let traps_locks = self.setup.table.needs().contains(Traps::OPEN);
        let density = if traps_locks { pool.pace.density() } else { 0 };
        pool.pace.note_call();
        // It takes more to call a worker than to keep it.
        let least = receivers(switches >= MANY_SWITCHES, density >= 24);
        if least > 1 {
            self.recruit(|active| active < least);
        }
        let mut counts = lock(&pool.counts);
        self.choose_waking(&mut counts, switches);
        let is_wary = served < pool.wary_until.load(Relaxed);
        if counts.active > receivers(switches > FEW_SWITCHES, density >= 16) + usize::from(is_wary)
        {
            counts.active -= 1;
            counts.resting += 1;
            crate::recent::forget();
            let resting = |counts: &mut Counts| counts.called == 0 && !pool.ended.load(Relaxed);
            counts = pool
                .wanted
                .wait_while(counts, resting)
                .unwrap_or_else(PoisonError::into_inner);
            counts.called = counts.called.saturating_sub(1);
        }
    }

    /// A lone caller does best to pass one processor back and forth with its worker. The threads of
    /// a server would be drawn onto one that way, however busy it is.
    fn choose_waking(&self, counts: &mut Counts, switches: u32) {
        let anywhere =
            switches >= MANY_SWITCHES || counts.wakes_anywhere && switches > FEW_SWITCHES;
        if std::mem::replace(&mut counts.wakes_anywhere, anywhere) != anywhere {
            let _ = match anywhere {
                true => self.listener.wake_anywhere(),
                false => self.listener.wake_synchronously(),
            };
        }
    }
}

/// How many workers should wait for calls.
fn receivers(is_parallel: bool, is_burst: bool) -> usize {
    match (is_parallel, is_burst) {
        (true, _) => processors(),
        (false, true) => processors().min(2),
        (false, false) => 1,
    }
}

/// How many workers can usefully run at once.
pub(super) fn processors() -> usize {
    const MOST_RECEIVERS: usize = 8;
    static COUNT: OnceLock<usize> = OnceLock::new();
    let count = || rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize);
    *COUNT.get_or_init(|| count().clamp(1, MOST_RECEIVERS))
}
