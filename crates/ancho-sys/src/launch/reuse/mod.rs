//! A view and a filter that serve one run after another.
//!
//! ```text
//! host ── keeper ── starter ── program ── its descendants
//! ```
//!
//! The keeper has the user and mount namespaces, and no filter. It mounts what each run adds to
//! the view, and afterwards takes that away and replaces each private file system that was used.
//! The starter is process 1 of the PID namespace, and holds the filter, which programs inherit.
//! It takes another run only if no process is left of the last. Otherwise it ends, and the kernel
//! kills them.
//!
//! Both share the host's memory and descriptors, and make raw calls only.

mod keeper;
mod private;
mod starter;

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::cells::{Bell, Slot};
use super::clone::{Process, await_end, own_pidfd};
use super::meter::{Counter, Meter};
use super::stack::Stack;
use super::vigil::{self, Outcome};
use super::{Bounds, Confined, Step, Usage};
use crate::landlock::Ruleset;
use crate::seccomp::Filter;
use crate::{Errno, raw};

/// The name of the starter's process.
pub const STARTER: &std::ffi::CStr = c"sandbox-starter";

/// What stays the same from run to run.
#[derive(Debug)]
pub struct Frame {
    /// Builds the view, but for `entry` and `private`.
    pub view: Vec<Step>,
    /// Mounts `/proc` and enters the view.
    pub entry: Vec<Step>,
    /// Mounts the file systems that each run has new.
    pub private: Vec<Step>,
    /// Whether `filter` traps every change of a file's metadata. One of `private` in which a run
    /// made nothing is then as good as new.
    pub traps_metadata: bool,
    /// Adds the rules that each run's ruleset has.
    pub rules: Vec<Step>,
    /// Takes any rule that `view`, `entry` or `private` makes. It is never enforced.
    pub spare_ruleset: Ruleset,
    /// Every program's filter. It must trap no call of the starter's, and so no lookup, no open for
    /// reading, no `chdir` and no `execve`.
    pub filter: Filter,
}

/// One run within a [`Frame`]. The rest of the fields are those of a [`Plan`](super::Plan).
#[derive(Debug)]
#[allow(missing_docs, reason = "`Plan` describes them")]
pub struct Run {
    /// Makes directories and files in the view's root, which are removed afterwards.
    pub points: Arc<[Step]>,
    /// Mounts the grants, on `points` or within a private file system.
    pub mounts: Vec<Step>,
    pub ruleset: Ruleset,
    pub descriptors: Vec<(RawFd, OwnedFd)>,
    pub directory: CString,
    pub program: CString,
    pub arguments: Vec<CString>,
    pub environment: Arc<[CString]>,
    pub timeout: Option<Duration>,
    pub bounds: Option<Bounds>,
}

/// How a run ended. No process of it is left.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    /// The program was never executed.
    NotStarted,
    /// With the program's wait status, or `None` if its time ran out, and what the run used.
    Ended(Option<i32>, Option<Usage>),
    /// The keeper or the starter was killed.
    Killed,
}

/// A run, as the keeper, the starter and the program see it.
#[derive(Debug)]
struct Job {
    run: Run,
    /// The run's strings, as `execve` wants them.
    arguments: Vec<usize>,
    environment: Vec<usize>,
    meter: Option<Meter>,
    timer: Option<OwnedFd>,
    /// Whether the program may have been executed.
    has_started: AtomicBool,
    outcome: Slot,
}

/// What host, keeper and starter share. A run rings the bells in their order here.
#[derive(Debug)]
struct Shared {
    frame: Frame,
    starter_stack: Stack,
    /// Readable once the host process has ended.
    host: OwnedFd,
    job: AtomicPtr<Job>,
    /// For the keeper, and for the starter.
    posted: [Bell; 2],
    mounted: Bell,
    vacated: Bell,
    /// Also rung once the starter is ready.
    finished: Bell,
    starter: OnceLock<Pid>,
    starter_fd: Slot,
    listener: Slot,
    root: Slot,
}

/// A frame that is built, and waits for a run. Dropping it waits until its processes have ended.
#[derive(Debug)]
pub struct Reusable {
    // Dropped first, and that waits until nothing else uses the rest.
    processes: Processes,
    shared: Arc<Shared>,
    listener: OwnedFd,
    root: OwnedFd,
    /// Those of the last two runs. The keeper removes one's while the host posts the next.
    points: [Option<Arc<[Step]>>; 2],
}

#[derive(Debug)]
struct Processes {
    keeper: Process,
    starter: Option<OwnedFd>,
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.end();
    }
}

impl Processes {
    fn end(&mut self) {
        if let Some(starter) = &self.starter {
            let _ = rustix::process::pidfd_send_signal(starter, Signal::KILL);
        }
        // A stopped keeper would never finish.
        self.keeper.signal(Signal::CONT);
        self.keeper.wait();
        // The keeper has waited for it, unless the keeper was killed.
        if let Some(starter) = &self.starter {
            let _ = await_end(starter.as_fd());
        }
    }
}

impl Frame {
    /// Starts the keeper and the starter, which outlive the calling thread.
    pub fn build(self) -> Result<Reusable, Errno> {
        let shared = Arc::new(Shared {
            frame: self,
            starter_stack: Stack::new(),
            host: own_pidfd()?,
            job: AtomicPtr::default(),
            posted: [Bell::new()?, Bell::new()?],
            mounted: Bell::new()?,
            vacated: Bell::new()?,
            finished: Bell::new()?,
            starter: OnceLock::new(),
            starter_fd: Slot::default(),
            listener: Slot::default(),
            root: Slot::default(),
        });
        let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS;
        // SAFETY: `keeper::main` makes raw calls only, and `Processes`, which waits for all that
        // use `shared`, is dropped before it.
        let keeper = unsafe { Process::start(namespaces, keeper::main, &*shared) }?;
        let ready = shared.finished.wait_unless([keeper.as_fd(); 2]);
        if ready.is_err() {
            keeper.signal(Signal::KILL);
            keeper.wait();
        }
        let starter = shared.starter_fd.take_descriptor();
        let mut processes = Processes { keeper, starter };
        if ready.is_err() {
            processes.end();
        }
        let (listener, root) = (
            shared.listener.take_descriptor(),
            shared.root.take_descriptor(),
        );
        let (listener, root) = ready.and(listener.zip(root).ok_or(Errno::SRCH))?;
        Ok(Reusable {
            processes,
            shared,
            listener,
            root,
            points: [None, None],
        })
    }
}

impl Reusable {
    /// Starts `run`.
    pub fn start(mut self, mut run: Run) -> Result<Running, Errno> {
        let starter = self.starter()?;
        let meter = |bounds| Meter::new(bounds, || Counter::open(Some(starter)).ok());
        self.points = [self.points[1].take(), Some(Arc::clone(&run.points))];
        let job = Arc::new(Job {
            arguments: raw::pointers(&run.arguments),
            environment: raw::pointers(&run.environment),
            meter: run.bounds.take().map(meter).transpose()?,
            timer: run.timeout.map(vigil::timer).transpose()?,
            has_started: AtomicBool::new(false),
            outcome: Slot::default(),
            run,
        });
        self.shared.job.store(Arc::as_ptr(&job).cast_mut(), SeqCst);
        let running = Running { frame: self, job };
        let posted = running.frame.shared.posted.iter().try_for_each(Bell::ring);
        posted.map(|()| running)
    }

    fn starter(&self) -> Result<Pid, Errno> {
        self.shared.starter.get().copied().ok_or(Errno::SRCH)
    }
}

/// A run under way. Dropping it ends the run and the frame, and waits until nothing is left.
#[derive(Debug)]
pub struct Running {
    // Dropped first, and that waits until nothing else uses `job`.
    frame: Reusable,
    job: Arc<Job>,
}

impl Running {
    /// One of these is readable once the run has ended.
    pub fn ended(&self) -> [BorrowedFd<'_>; 2] {
        let frame = &self.frame;
        [
            frame.shared.finished.as_fd(),
            frame.processes.keeper.as_fd(),
        ]
    }

    /// Readable while a trapped call waits.
    pub fn calls(&self) -> BorrowedFd<'_> {
        self.frame.listener.as_fd()
    }

    /// The keeper's process number.
    pub fn keeper(&self) -> Pid {
        self.frame.processes.keeper.pid()
    }

    /// What an agent needs, and the process whose descendants are exactly the run's. Once an agent
    /// receives from the listener the frame must take no other run, whose calls it would decide.
    pub fn confined(&self) -> Result<(Pid, Confined), Errno> {
        let copy = |fd| rustix::io::fcntl_dupfd_cloexec(fd, 3);
        let confined = Confined {
            listener: copy(&self.frame.listener)?.into(),
            is_beneath_listener: false,
            root: Some(copy(&self.frame.root)?),
        };
        Ok((self.frame.starter()?, confined))
    }

    /// Waits until the run has ended. Gives the frame back, if it can take another.
    pub fn wait(self) -> (Ending, Option<Reusable>) {
        let Running { frame, job } = self;
        let keeper = frame.processes.keeper.as_fd();
        let is_vacant = frame.shared.finished.wait_unless([keeper; 2]).is_ok();
        let frame = Some(frame).filter(|_| is_vacant);
        let usage = job.meter.as_ref().and_then(Meter::usage);
        let ending = match job.outcome.take() {
            _ if !job.has_started.load(SeqCst) => Ending::NotStarted,
            Some(code) => Ending::Ended(Outcome::status_of(code), usage),
            None => Ending::Killed,
        };
        (ending, frame)
    }
}
