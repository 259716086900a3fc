//! The thread that hangs up each child's descriptor when it ends, and reaps the child once that is
//! closed. It allocates nothing, so a child forked meanwhile never finds the allocator locked.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags};
use rustix::net::Shutdown;

use crate::Errno;
use crate::sys::{child, fork};

pub(super) struct Reaper {
    pid: u32,
    events: OwnedFd,
    children: Mutex<HashMap<i32, Watch>>,
    /// The reaper of a process that was forked from this one's, in that process.
    next: OnceLock<&'static Reaper>,
}

/// What tells of a child's end, and then of the last close of its descriptor.
pub(super) struct Watch {
    pidfd: OwnedFd,
    /// The other end of the descriptor's socket pair.
    far: OwnedFd,
    /// An epoll set, which holds the descriptor without keeping it open.
    weak: OwnedFd,
    /// Whether the far end is watched, for the last close, and no longer the pidfd.
    hung_up: bool,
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

        children: Mutex::default(),
        next: OnceLock::new(),
    };
    let reaper = fork::start_thread(reaper, Reaper::run)?;
    Ok(last()
        .map_or(&FIRST, |last| &last.next)
        .get_or_init(|| reaper))
}

/// Hangs up the descriptor of the child `pid` and stops watching it, if it has been reaped.
pub(super) fn forget_if_reaped(pid: i32) {
    if let Some(reaper) = current()
        && child::wait(pid, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT) == Err(Errno::CHILD)
    {
        let mut children = lock(&reaper.children);
        // Another thread may have forked a new child with this id.
        if children.get(&pid).is_some_and(Watch::has_ended) {
            reaper.remove(&mut children, pid);
        }
    }
}

/// Closing would not do, for the parent's later children hold copies of the far end.
pub(super) fn hang_up(far: &OwnedFd) {
    let _ = rustix::net::shutdown(far, Shutdown::Both);
}

impl Watch {
    pub fn new(pidfd: OwnedFd, near: BorrowedFd<'_>, far: OwnedFd) -> Result<Watch, Errno> {
        let weak = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&weak, near, EventData::new_u64(0), EventFlags::empty())?;
        Ok(Watch {
            pidfd,
            far,
            weak,
            hung_up: false,
        })
    }

    fn has_ended(&self) -> bool {
        let mut watched = [PollFd::new(&self.pidfd, PollFlags::IN)];
        rustix::event::poll(&mut watched, Some(&Default::default())) == Ok(1)
    }

    /// Whether the descriptor, having been hung up, is still open anywhere.
    fn is_held(&self) -> bool {
        let mut room = [MaybeUninit::uninit()];
        let waited = epoll::wait(&self.weak, &mut room, Some(&Default::default()));
        waited.is_ok_and(|(events, _)| !events.is_empty())
    }

    fn watched(&self) -> &OwnedFd {
        if self.hung_up { &self.far } else { &self.pidfd }
    }
}

impl Reaper {
    /// Fails unless there are numbers free for the four descriptors that a child takes.
    pub fn check_room(&self) -> Result<(), Errno> {
        let copies = [(); 4].map(|()| rustix::io::fcntl_dupfd_cloexec(&self.events, 0));
        if copies.iter().any(Result::is_err) {
            return Err(Errno::MFILE);
        }
        Ok(())
    }

    pub fn add(&self, pid: i32, watch: Watch) -> Result<(), Errno> {
        let mut children = lock(&self.children);
        // The program may have reaped an earlier child with this id.
        self.remove(&mut children, pid);
        self.register(pid, &watch)?;
        children.insert(pid, watch);
        Ok(())
    }

    fn register(&self, pid: i32, watch: &Watch) -> Result<(), Errno> {
        let data = EventData::new_u64(pid as u64);
        epoll::add(
            &self.events,
            watch.watched(),
            data,
            EventFlags::IN | EventFlags::ET,
        )
    }

    fn remove(&self, children: &mut HashMap<i32, Watch>, pid: i32) {
        let Some(watch) = children.remove(&pid) else {
            return;
        };
        if epoll::delete(&self.events, watch.watched()).is_err() {
            // The program has closed these descriptors, and may be reusing their numbers.
            return std::mem::forget(watch);
        }
        hang_up(&watch.far);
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
        if !child.has_ended() || child.hung_up && child.is_held() {
            return;
        }
        if epoll::delete(&self.events, child.watched()).is_err() {
            return std::mem::forget(children.remove(&pid));
        }
        hang_up(&child.far);
        child.hung_up = true;
        if child.is_held() && self.register(pid, child).is_ok() {
            return;
        }
        let _ = child::reap_pidfd(child.pidfd.as_fd());
        children.remove(&pid);
    }
}
