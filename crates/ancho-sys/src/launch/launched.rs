//! The host's hold on a launch.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use super::clone::await_end;
use super::site::Keeper;
use super::vigil::Outcome;
use super::{Failure, Stage, Usage};
use crate::notify::Listener;
use crate::{Errno, Sysno, raw};

/// A launch under way. Dropping it ends the run and waits until nothing is left.
#[derive(Debug)]
pub struct Launched {
    keeper: Keeper,
    program: Option<OwnedFd>,
}

/// What the agent needs of a launch.
#[derive(Debug)]
pub struct Confined {
    /// The listener of the program's filter. That of a traced program never has a call.
    pub listener: Listener,
    /// Whether a filter above the program's may have a listener, which goes before any tracer.
    pub is_beneath_listener: bool,
    /// The root of the view, if there is one.
    pub root: Option<OwnedFd>,
}

impl Launched {
    pub(super) fn new(keeper: Keeper) -> Launched {
        Launched {
            keeper,
            program: None,
        }
    }

    /// Waits until the program's process is confined and about to execute.
    pub fn confined(&mut self) -> Result<Confined, Failure> {
        let mut ready =
            [self.ended(), self.news()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None));
        let shared = &*self.keeper.shared;
        let is_detached = shared.are_both_detached();
        self.program = shared.program_fd.take_descriptor();
        let root = shared.root.take_descriptor();
        let idle = || shared.news.try_clone().ok();
        let listener = shared.listener.take_descriptor().or_else(idle);
        let listener = listener.filter(|_| is_detached).ok_or(self.failure())?;
        self.let_go_of_descriptors();
        Ok(Confined {
            listener: listener.into(),
            is_beneath_listener: shared.is_beneath_listener.load(SeqCst),
            root,
        })
    }

    /// Keeps the host's copies of the program's descriptors from holding pipes open. The plan
    /// still owns their numbers.
    fn let_go_of_descriptors(&self) {
        let shared = &*self.keeper.shared;
        for (_, fd) in shared
            .orders
            .get()
            .iter()
            .flat_map(|it| &it.plan.descriptors)
        {
            let args = [shared.host.as_raw_fd(), fd.as_raw_fd(), libc::O_CLOEXEC];
            // SAFETY: the number stays open and stays the plan's, and nothing in the host uses it.
            let _ = unsafe { raw::syscall(Sysno::dup3, args.map(|it| it as usize)) };
        }
    }

    /// Lets a program that waits for its tracer execute.
    pub fn release(&self) {
        self.keeper.shared.released.open();
    }

    /// The keeper's process number. The sandbox is exactly its descendants.
    pub fn keeper(&self) -> Pid {
        self.keeper.process.pid()
    }

    /// Readable once the keeper has ended.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.keeper.process.as_fd()
    }

    /// Readable when [`Launched::take_stop`] may have something.
    pub fn news(&self) -> BorrowedFd<'_> {
        self.keeper.shared.news.as_fd()
    }

    /// The signal that has stopped the program since this was last asked.
    pub fn take_stop(&self) -> Option<Signal> {
        let _ = rustix::io::read(self.news(), &mut [0; 8]);
        Signal::from_named_raw(self.keeper.shared.stop.take()?)
    }

    /// Signals the program. When it dies, the keeper kills the rest.
    pub fn signal(&self, signal: Signal) {
        if let Some(program) = &self.program {
            let _ = rustix::process::pidfd_send_signal(program, signal);
        }
    }

    /// Waits for the keeper, and returns the program's wait status, or `None` if its time ran out.
    /// `ESRCH` at [`Stage::Process`] means that the keeper was killed.
    pub fn wait(&mut self) -> Result<Option<i32>, Failure> {
        self.keeper.process.wait();
        let shared = &*self.keeper.shared;
        let code = shared.outcome.get();
        let code = code.filter(|_| shared.failure.get().is_none());
        code.map(Outcome::status_of).ok_or(self.failure())
    }

    /// What the run used, if it had [`Plan::bounds`](super::Plan::bounds) and has ended.
    pub fn usage(&self) -> Option<Usage> {
        self.keeper.shared.orders.get()?.meter.as_ref()?.usage()
    }

    fn failure(&self) -> Failure {
        let killed = Stage::Process.failed()(Errno::SRCH);
        self.keeper.shared.failure.get().copied().unwrap_or(killed)
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if self.program.is_none() {
            let _ = self.confined();
        }
        self.signal(Signal::KILL);
        // A stopped keeper would never finish.
        self.keeper.process.signal(Signal::CONT);
        self.keeper.process.wait();
        // If the keeper was killed early, the program may still be running on the plan.
        if let Some(program) = &self.program {
            let _ = await_end(program.as_fd());
        }
    }
}
