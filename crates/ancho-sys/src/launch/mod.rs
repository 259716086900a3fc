//! Starts a confined program from an immutable plan.
//!
//! ```text
//! host ── keeper ── program ── its descendants
//! ```
//!
//! The keeper builds the view, adopts orphans, and when the program or the host ends, kills all
//! that is left. It shares the host's memory, as the program does until it executes, so a launch
//! costs the same from a large host as from a small one. The price is that the code of both
//! makes raw calls only: it may not allocate, lock, panic or touch thread-local storage.

mod clone;
mod keeper;
mod meter;
mod mount;
mod procfs;
mod program;
mod remove;
pub mod reuse;
mod sweep;
mod witness;

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal};

use self::clone::{Process, Stack};
use self::meter::Meter;
pub use self::meter::{Bounds, Breach, CgroupFiles, Usage};
pub use self::mount::{Attributes, Step};
pub use self::remove::remove_tree;
pub use self::sweep::sweep;
pub use self::witness::Witness;
use crate::Errno;
use crate::landlock::Ruleset;
use crate::notify::Listener;
use crate::seccomp::Filter;
use crate::signal::SignalSet;

/// The calls that a launch makes under the program's filter.
pub const OWN_CALLS: &[crate::Sysno] = {
    use crate::Sysno::*;
    &[
        landlock_restrict_self,
        close_range,
        close,
        dup3,
        write,
        futex,
        rt_sigprocmask,
        execve,
    ]
};

/// The unused third argument with which a launch enters Landlock. It is no secret, since a program
/// could only confine itself further with it.
pub const LAUNCHING: u32 = u32::from_be_bytes(*b"anch");

/// Everything that a launch does, worked out beforehand.
#[derive(Debug)]
pub struct Plan {
    /// Steps that build a view in new user, mount and PID namespaces. Without any, none is made.
    pub view: Vec<Step>,
    /// The program's Landlock ruleset.
    pub ruleset: Ruleset,
    /// The program's filter.
    pub filter: Filter,
    /// Whether the filter asks for a tracer. The program then waits for [`Launched::release`].
    pub is_traced: bool,
    /// The last argument of the [`OWN_CALLS`], by which the filter can tell them from the program's.
    pub pass: u64,
    /// The program's only descriptors. No source may have a number that is also a target.
    pub descriptors: Vec<(RawFd, OwnedFd)>,
    /// Where the program starts, if not where the keeper is.
    pub directory: Option<CString>,
    /// The file to execute.
    pub program: CString,
    /// Its arguments, from the zeroth.
    pub arguments: Vec<CString>,
    /// Its environment, as `NAME=VALUE`.
    pub environment: Vec<CString>,
    /// Its blocked signals.
    pub signal_mask: SignalSet,
    /// How long it may run.
    pub timeout: Option<Duration>,
    /// What else to hold it to. With these, what it uses is measured.
    pub bounds: Option<Bounds>,
    /// A directory that the keeper removes last of all.
    pub scratch: Option<CString>,
}

/// The part of a launch that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Making the keeper, with its namespaces, or the program's process.
    Process,
    /// This step of [`Plan::view`].
    View(usize),
    /// Entering [`Plan::directory`].
    Directory,
    /// Setting resource limits and joining a cgroup.
    Limit,
    /// Dropping capabilities and entering Landlock.
    Confine,
    /// Installing the filter.
    Filter,
    /// Starting to trace the program.
    Trace,
    /// Arranging the descriptors.
    Descriptors,
    /// Executing the program.
    Execute,
}

/// Why the program did not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Where.
    pub stage: Stage,
    /// What the kernel said.
    pub errno: Errno,
}

impl Stage {
    fn failed(self) -> impl FnOnce(Errno) -> Failure {
        move |errno| Failure { stage: self, errno }
    }
}

/// A cell that the keeper or the program fills once, for the host to read.
#[derive(Debug)]
struct Slot(AtomicI32);

impl Default for Slot {
    fn default() -> Slot {
        Slot(AtomicI32::new(-1))
    }
}

impl Slot {
    fn set(&self, value: i32) {
        self.0.store(value, SeqCst);
    }

    fn take(&self) -> Option<i32> {
        Some(self.0.swap(-1, SeqCst)).filter(|value| *value != -1)
    }

    /// Takes a descriptor that was opened while the table was still the host's.
    fn take_descriptor(&self) -> Option<OwnedFd> {
        // SAFETY: whoever filled the slot gave the descriptor up, and `take` yields it once.
        self.take().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
    }
}

/// What the program waits at, until the keeper or the host opens it.
#[derive(Debug)]
struct Gate(AtomicU32);

impl Gate {
    fn new(is_open: bool) -> Gate {
        Gate(AtomicU32::new(is_open.into()))
    }

    fn open(&self) {
        self.0.store(1, SeqCst);
        let _ = rustix::thread::futex::wake(&self.0, rustix::thread::futex::Flags::PRIVATE, 1);
    }

    fn pass(&self, shared: &Shared) {
        let wait = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
        while self.0.load(SeqCst) == 0 {
            // SAFETY: the kernel reads the word.
            let _ =
                unsafe { shared.own_call(crate::Sysno::futex, [crate::raw::input(&self.0), wait]) };
        }
    }
}

/// What host, keeper and program share.
#[derive(Debug)]
struct Shared {
    plan: Plan,
    /// The plan's strings, as `execve` wants them.
    arguments: Vec<usize>,
    environment: Vec<usize>,
    program_stack: Stack,
    meter: Option<Meter>,
    /// The plan's `scratch`, if it has a view too.
    scratch: Option<remove::Outside>,
    /// Readable once the host process has ended.
    host: OwnedFd,
    /// Counts up when the program is confined, and when it stops.
    news: OwnedFd,
    /// The keeper and the program each add one when they have descriptor tables of their own.
    detached: AtomicU64,
    children_were_ignored: AtomicI32,
    is_beneath_listener: AtomicBool,
    /// Opens once the program has the view that it is to have.
    built: Gate,
    /// Opens once it has the tracer that it is to have.
    released: Gate,
    failure: std::sync::OnceLock<Failure>,
    program_fd: Slot,
    listener: Slot,
    root: Slot,
    stop: Slot,
    status: Slot,
}

impl Shared {
    /// Makes one of the [`OWN_CALLS`].
    ///
    /// # Safety
    ///
    /// As for any system call.
    unsafe fn own_call<const N: usize>(
        &self,
        call: crate::Sysno,
        given: [usize; N],
    ) -> Result<usize, Errno> {
        let mut args = [0, 0, 0, 0, 0, self.plan.pass as usize];
        args[..N].copy_from_slice(&given);
        // SAFETY: none of these calls uses its last argument, and the caller vouches for the rest.
        unsafe { crate::raw::syscall(call, args) }
    }

    fn announce(&self) {
        let (news, one) = (std::os::fd::AsRawFd::as_raw_fd(&self.news), 1u64);
        let args = [news as usize, crate::raw::input(&one), size_of::<u64>()];
        // SAFETY: the kernel reads `one`.
        let _ = unsafe { self.own_call(crate::Sysno::write, args) };
    }

    fn announce_detached(&self) {
        if self.detached.fetch_add(1, SeqCst) == 1 {
            self.announce();
        }
    }
}

/// A launch under way. Dropping it ends the run and waits until nothing is left.
#[derive(Debug)]
pub struct Launched {
    // Dropped first, and that waits until nothing else uses `shared`.
    keeper: Process,
    shared: Arc<Shared>,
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

impl Plan {
    /// Starts the keeper, which inherits the calling thread's confinement and outlives it.
    pub fn launch(mut self) -> Result<Launched, Failure> {
        let pointers = |strings: &[CString]| {
            let pointers = strings
                .iter()
                .map(|string| crate::raw::input(string.as_c_str()));
            pointers.chain([0]).collect()
        };
        let namespaces = match self.view.is_empty() {
            true => 0,
            false => libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID,
        };
        let start = || {
            let outside = self.scratch.as_deref().filter(|_| !self.view.is_empty());
            let shared = Arc::new(Shared {
                arguments: pointers(&self.arguments),
                environment: pointers(&self.environment),
                program_stack: Stack::new(),
                meter: self.bounds.take().map(Meter::new).transpose()?,
                scratch: outside.map(remove::Outside::open).transpose()?,
                host: self.out_of_the_way(rustix::process::pidfd_open(
                    rustix::process::getpid(),
                    PidfdFlags::empty(),
                )?)?,
                news: self.out_of_the_way(rustix::event::eventfd(
                    0,
                    EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
                )?)?,
                built: Gate::new(self.view.is_empty()),
                released: Gate::new(!self.is_traced),
                plan: self,
                detached: AtomicU64::new(0),
                children_were_ignored: AtomicI32::new(0),
                is_beneath_listener: AtomicBool::new(false),
                failure: std::sync::OnceLock::new(),
                program_fd: Slot::default(),
                listener: Slot::default(),
                root: Slot::default(),
                stop: Slot::default(),
                status: Slot::default(),
            });
            // SAFETY: `keeper::main` makes raw calls only, and `Launched` keeps `shared` until
            // the keeper has ended, which is after the program has.
            let keeper = unsafe { Process::start(namespaces, keeper::main, &*shared) }?;
            Ok(Launched {
                keeper,
                shared,
                program: None,
            })
        };
        start().map_err(Stage::Process.failed())
    }

    /// Moves `fd` off the numbers that the program's descriptors will take.
    fn out_of_the_way(&self, fd: OwnedFd) -> Result<OwnedFd, Errno> {
        use std::os::fd::AsRawFd;
        let targets = || self.descriptors.iter().map(|(number, _)| *number);
        match targets().any(|number| number == fd.as_raw_fd()) {
            true => rustix::io::fcntl_dupfd_cloexec(&fd, targets().max().unwrap_or(0) + 1),
            false => Ok(fd),
        }
    }
}

impl Launched {
    /// Waits until the program's process is confined and about to execute.
    pub fn confined(&mut self) -> Result<Confined, Failure> {
        let shared = &*self.shared;
        let mut ready = [self.keeper.as_fd(), shared.news.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None));
        let detached = shared.detached.load(SeqCst) == 2;
        self.program = shared.program_fd.take_descriptor();
        let root = shared.root.take_descriptor();
        let idle = || shared.news.try_clone().ok();
        match shared.listener.take_descriptor().or_else(idle) {
            Some(listener) if detached => {
                // Both have their own tables now, so the host's copies need not hold pipes open.
                shared
                    .plan
                    .descriptors
                    .iter()
                    .for_each(|(_, fd)| self.blank(fd));
                Ok(Confined {
                    listener: listener.into(),
                    is_beneath_listener: shared.is_beneath_listener.load(SeqCst),
                    root,
                })
            }
            _ => Err(self.failure()),
        }
    }

    /// Lets a program that waits for its tracer execute.
    pub fn release(&self) {
        self.shared.released.open();
    }

    /// Releases what `fd` refers to, though the plan still owns the number.
    fn blank(&self, fd: &OwnedFd) {
        use std::os::fd::AsRawFd;
        let args = [
            self.shared.host.as_raw_fd() as usize,
            fd.as_raw_fd() as usize,
            libc::O_CLOEXEC as usize,
        ];
        // SAFETY: the number stays open and stays the plan's, and nothing in the host uses it.
        let _ = unsafe { crate::raw::syscall(crate::Sysno::dup3, args) };
    }

    /// The keeper's process number. The sandbox is exactly its descendants.
    pub fn keeper(&self) -> Pid {
        self.keeper.pid()
    }

    /// Readable once the keeper has ended.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.keeper.as_fd()
    }

    /// Readable when [`Launched::take_stop`] may have something.
    pub fn news(&self) -> BorrowedFd<'_> {
        self.shared.news.as_fd()
    }

    /// The signal that has stopped the program since this was last asked.
    pub fn take_stop(&self) -> Option<Signal> {
        let _ = rustix::io::read(&self.shared.news, &mut [0; 8]);
        Signal::from_named_raw(self.shared.stop.take()?)
    }

    /// A pidfd of the program.
    pub fn program(&self) -> Option<BorrowedFd<'_>> {
        self.program.as_ref().map(AsFd::as_fd)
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
        self.keeper.wait();
        let status = self
            .shared
            .status
            .take()
            .filter(|_| self.shared.failure.get().is_none());
        let status = status.ok_or_else(|| self.failure())?;
        Ok(Some(status).filter(|status| *status != keeper::TIMED_OUT))
    }

    /// What the run used, if it had [`Plan::bounds`] and has ended.
    pub fn usage(&self) -> Option<Usage> {
        self.shared.meter.as_ref()?.usage()
    }

    fn failure(&self) -> Failure {
        let killed = Stage::Process.failed()(Errno::SRCH);
        self.shared.failure.get().copied().unwrap_or(killed)
    }
}

impl Drop for Launched {
    fn drop(&mut self) {
        if self.program.is_none() {
            let _ = self.confined();
        }
        self.signal(Signal::KILL);
        // A stopped keeper would never finish.
        let _ = rustix::process::pidfd_send_signal(&self.keeper, Signal::CONT);
        self.keeper.wait();
        // If the keeper was killed early, the program may still be running on the plan.
        if let Some(program) = &self.program {
            let mut ended = [PollFd::new(program, PollFlags::IN)];
            let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, None));
        }
    }
}
