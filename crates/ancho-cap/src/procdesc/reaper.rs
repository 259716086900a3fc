//! The thread that hangs up each child's descriptor when it ends, and reaps the child once that is
//! closed. It allocates nothing, so a child forked meanwhile never finds the allocator locked.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ancho_sys::cap::child::{self, Outcome};
use ancho_sys::cap::{file, fork};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags};
use rustix::net::Shutdown;
use rustix::process::{Pid, PidfdFlags};

use crate::{Errno, installed};

pub(super) struct Reaper {
    pid: u32,
    events: OwnedFd,
    /// Whether `pidfd_open` worked when it started.
    opened_pidfd: bool,
    children: Mutex<HashMap<i32, Child>>,
    /// The reaper of a process that was forked from this one's, in that process.
    next: OnceLock<&'static Reaper>,
}

struct Child {
    far: OwnedFd,
    watch: Watch,
    /// Whether the far end is watched, for the last close, and no longer the pidfd.
    hung_up: bool,
}

/// What tells of a child's end, and then of the last close of its descriptor.
pub(super) struct Watch {
    pidfd: OwnedFd,
    /// An epoll set, which holds the descriptor without keeping it open.
    witness: OwnedFd,
}

/// The reapers of the processes that this one descends from, and last its own. Finding that writes
/// nothing, so a child never meets a lock held by the thread that it lacks.
static FIRST: OnceLock<&'static Reaper> = OnceLock::new();

fn last() -> Option<&'static Reaper> {
    std::iter::successors(FIRST.get(), |reaper| reaper.next.get())
        .last()
        .copied()
}

fn current() -> Option<&'static Reaper> {
    last().filter(|reaper| reaper.pid == std::process::id())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's reaper, started if need be.
pub(super) fn start() -> Result<&'static Reaper, Errno> {
    static STARTING: Mutex<()> = Mutex::new(());
    if let Some(reaper) = current() {
        return Ok(reaper);
    }
    let _turn = lock(&STARTING);
    if let Some(reaper) = current() {
        return Ok(reaper);
    }
    let reaper = Reaper {
        pid: std::process::id(),
        events: epoll::create(CreateFlags::CLOEXEC)?,
        opened_pidfd: open_pidfd(std::process::id() as i32).is_ok(),
        children: Mutex::default(),
        next: OnceLock::new(),
    };
    let reaper = fork::start_quiet_thread(reaper, Reaper::run)?;
    Ok(last()
        .map_or(&FIRST, |last| &last.next)
        .get_or_init(|| reaper))
}

/// Reaps the child `pid`, whose descriptor is `near`. A thread that waits does the reaper's work,
/// which spares waking it.
pub(super) fn wait(
    pid: i32,
    near: BorrowedFd<'_>,
    blocking: bool,
) -> Result<Option<Outcome>, Errno> {
    let Some((reaper, child)) = current().and_then(|reaper| Some((reaper, reaper.take(pid)?)))
    else {
        return child::outcome(pid, blocking);
    };
    let Child { far, watch, .. } = child;
    // Closing these takes long, so that is done while the child runs, if they can be made again.
    let mut kept = Some(watch).filter(|_| !blocking || !reaper.opens_pidfds());
    loop {
        let outcome = child::outcome(pid, blocking);
        if !matches!(outcome, Ok(None) | Err(Errno::INTR)) {
            hang_up(&far);
            return outcome;
        }
        // A child that nothing can watch is waited for to the end.
        if let Some(watch) = kept.take().or_else(|| Watch::new(pid, None, near).ok()) {
            return reaper.add(pid, far, watch).and(outcome);
        }
    }
}

fn open_pidfd(pid: i32) -> Result<OwnedFd, Errno> {
    rustix::process::pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, PidfdFlags::empty())
}

/// Closing would not do, for the parent's later children hold copies of the far end.
pub(super) fn hang_up(far: &OwnedFd) {
    let _ = rustix::net::shutdown(far, Shutdown::Both);
}

impl Watch {
    pub fn new(pid: i32, pidfd: Option<OwnedFd>, near: BorrowedFd<'_>) -> Result<Watch, Errno> {
        let pidfd = pidfd.map_or_else(|| open_pidfd(pid), Ok)?;
        let witness = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&witness, near, EventData::new_u64(0), EventFlags::empty())?;
        Ok(Watch { pidfd, witness })
    }

    fn has_ended(&self) -> bool {
        let mut watched = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::event::poll(&mut watched, Some(&Default::default())) == Ok(1)
    }

    /// Whether the descriptor, having been hung up, is still open anywhere.
    fn is_held(&self) -> bool {
        epoll::wait(
            &self.witness,
            &mut [MaybeUninit::uninit()],
            Some(&Default::default()),
        )
        .is_ok_and(|(events, _)| !events.is_empty())
    }
}

impl Child {
    fn watched(&self) -> &OwnedFd {
        if self.hung_up {
            &self.far
        } else {
            &self.watch.pidfd
        }
    }
}

impl Reaper {
    /// Whether a pidfd can be opened for a child that exists already.
    pub fn opens_pidfds(&self) -> bool {
        self.opened_pidfd && !installed::may_have_limits()
    }

    /// Fails unless there are numbers free for a child's descriptors.
    pub fn check_room(&self) -> Result<(), Errno> {
        const NEEDED: usize = 4;
        if !file::last_numbers_are_free::<NEEDED>() {
            let copies = [(); NEEDED].map(|()| rustix::io::fcntl_dupfd_cloexec(&self.events, 0));
            copies
                .iter()
                .all(Result::is_ok)
                .then_some(())
                .ok_or(Errno::MFILE)?;
        }
        Ok(())
    }

    pub fn add(&self, pid: i32, far: OwnedFd, watch: Watch) -> Result<(), Errno> {
        // The program has reaped an earlier child with this id.
        if let Some(earlier) = self.take(pid) {
            hang_up(&earlier.far);
        }
        let child = Child {
            far,
            watch,
            hung_up: false,
        };
        let mut children = lock(&self.children);
        self.register(pid, &child)?;
        children.insert(pid, child);
        Ok(())
    }

    fn register(&self, pid: i32, child: &Child) -> Result<(), Errno> {
        let (data, flags) = (
            EventData::new_u64(pid as u64),
            EventFlags::IN | EventFlags::ET,
        );
        epoll::add(&self.events, child.watched(), data, flags)
    }

    fn take(&self, pid: i32) -> Option<Child> {
        let child = lock(&self.children).remove(&pid)?;
        if epoll::delete(&self.events, child.watched()).is_err() {
            // The program has closed its descriptors, and may be reusing their numbers.
            std::mem::forget(child);
            return None;
        }
        Some(child)
    }

    fn run(&self) {
        let _ = rustix::thread::set_name(c"ancho-reaper");
        loop {
            match epoll::wait(&self.events, &mut [MaybeUninit::uninit()], None) {
                Ok(([event], _)) => self.on_event({ event.data }.u64() as i32),
                Ok(_) | Err(Errno::INTR) => {}
                Err(_) => return,
            }
        }
    }

    /// A child stays a zombie, and so keeps its id, until it is waited for or its descriptor closed.
    fn on_event(&self, pid: i32) {
        let mut children = lock(&self.children);
        let Some(child) = children.get_mut(&pid) else {
            return;
        };
        // The event may be of an earlier child with this id.
        if !child.watch.has_ended() || child.hung_up && child.watch.is_held() {
            return;
        }
        if epoll::delete(&self.events, child.watched()).is_err() {
            return std::mem::forget(children.remove(&pid));
        }
        hang_up(&child.far);
        child.hung_up = true;
        if child.watch.is_held() && self.register(pid, child).is_ok() {
            return;
        }
        let _ = child::bury(child.watch.pidfd.as_fd());
        children.remove(&pid);
    }
}
