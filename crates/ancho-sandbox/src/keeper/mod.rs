//! The keeper, and the launcher's hold on it.
//!
//! ```text
//! launcher ─┬─ keeper ── program ── its descendants
//!           └─ janitor    while there is a folder or cgroup to remove
//! ```
//!
//! The keeper builds the view, starts the program, adopts orphans, holds the run to its limits, and
//! when the program or the launcher ends, kills all that is left. It has its own address space and
//! one thread, and gets its whole orders in one message. Read `main.rs` first.

mod build_view;
mod cleanup;
mod confine;
mod helper;
mod main;
mod orders;
mod reap;
mod wire;

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use ancho_errors::{Failure, Stage};
use ancho_sys::Errno;
use ancho_sys::confined::Confined;
use ancho_sys::landlock::Ruleset;
use ancho_sys::signal::Signal;
use rustix::fs::{Mode, OFlags};
use rustix::net::{SendFlags, Shutdown};
use rustix::pipe::PipeFlags;
use rustix::process::Pid;

pub use self::cleanup::remove_tree;
pub(crate) use self::helper::allow_helpers;
use self::helper::{Helper, Job};
pub(crate) use self::orders::{Orders, Outcome};
pub(crate) use self::reap::{children, sweep};

/// The keeper of one sandbox. Dropping this ends the run, and waits until nothing is left.
#[derive(Debug)]
pub(crate) struct Keeper {
    helper: Helper,
    /// The two ends of the pipe for the program's stops. Holding both keeps it from hanging up.
    stops: (OwnedFd, OwnedFd),
    /// Once the program is confined: its pidfd, and the socket on which it waits.
    program: Option<(OwnedFd, OwnedFd)>,
    outcome: Option<Result<Outcome, Failure>>,
}

impl Keeper {
    /// Starts a keeper, which waits for its orders. It inherits the calling thread's confinement.
    pub(crate) fn start(has_view: bool) -> Result<Keeper, Failure> {
        let stops = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let helper = if has_view {
            let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
            let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID;
            Helper::start(
                &Job::Keeper(Some((user.as_raw(), group.as_raw()))),
                namespaces,
            )?
        } else {
            Helper::start(&Job::Keeper(None), 0)?
        };
        Ok(Keeper {
            helper,
            stops,
            program: None,
            outcome: None,
        })
    }

    /// Sends the orders, with the program's ruleset and its only descriptors.
    pub(crate) fn order(
        &self,
        mut orders: Orders,
        ruleset: &Ruleset,
        descriptors: Vec<OwnedFd>,
    ) -> Result<(), Failure> {
        let counters = orders
            .bounds
            .as_mut()
            .map(|it| it.take_counters(self.pid()));
        // A nested sandbox's directory may be named through one of this process's descriptors.
        let directory = orders.directory.as_ref().filter(|_| orders.view.is_none());
        let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let directory = directory
            .map(open)
            .transpose()
            .map_err(Stage::Directory.failed())?;
        let mut fds = vec![self.stops.1.as_fd(), ruleset.as_fd()];
        fds.extend(descriptors.iter().map(AsFd::as_fd));
        fds.extend(directory.iter().map(AsFd::as_fd));
        fds.extend(counters.iter().flatten().map(AsFd::as_fd));
        match wire::send(&self.helper.channel, &orders, &fds) {
            // A keeper that has failed already has said why.
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Waits until the program's process is confined. It then waits for [`Keeper::release`], with
    /// every signal blocked. The keeper's answer has the program's pidfd, the socket on which it
    /// waits, the listener, the agent's sender if the program `is_traced`, and the root of a view.
    pub(crate) fn confined(&mut self, is_traced: bool) -> Result<Confined, Failure> {
        let (answer, fds) = wire::receive::<Result<bool, Failure>>(&self.helper.channel)?;
        let (is_beneath_listener, mut fds) = (answer?, fds.into_iter());
        self.program = fds.next().zip(fds.next());
        Ok(Confined {
            listener: fds.next().ok_or(Errno::BADMSG)?.into(),
            is_beneath_listener,
            sender: if is_traced { fds.next() } else { None },
            root: fds.next(),
        })
    }

    /// Lets the program execute.
    pub(crate) fn release(&self) {
        if let Some((_, gate)) = &self.program {
            // If it has been killed meanwhile, the outcome says so.
            let _ = rustix::net::send(gate, &[1], SendFlags::NOSIGNAL);
        }
    }

    /// The keeper's process number. The sandbox is exactly its descendants.
    pub(crate) fn pid(&self) -> Pid {
        self.helper.pid
    }

    /// The confined program `pid`, for whoever passes signals on to it.
    pub(crate) fn job(&self, pid: Pid, deadline: Option<Instant>) -> ancho_foreground::Job<'_> {
        let (pidfd, _) = self.program.as_ref().expect("the program is confined");
        ancho_foreground::Job {
            pid,
            pidfd: pidfd.as_fd(),
            ended: self.helper.channel.as_fd(),
            stops: self.stops.0.as_fd(),
            deadline,
        }
    }

    /// Has the keeper kill the whole sandbox at once.
    pub(crate) fn dismiss(&self) {
        let _ = rustix::net::shutdown(&self.helper.channel, Shutdown::Write);
        // A stopped keeper would never finish.
        self.helper.signal(Signal::CONT);
    }

    /// Waits until the keeper, and so the sandbox, has ended.
    pub(crate) fn wait(&mut self) -> Result<Outcome, Failure> {
        let outcome = self.outcome.get_or_insert_with(|| {
            let received = wire::receive(&self.helper.channel);
            self.helper.wait();
            let last_word = self.program.as_ref().and_then(|it| confine::hear(&it.1));
            last_word.transpose()?;
            received?.0
        });
        outcome.clone()
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Nobody will read the outcome, so the keeper must not wait to send it.
        let _ = rustix::net::shutdown(&self.helper.channel, Shutdown::Read);
        self.dismiss();
    }
}

/// A process that removes a directory once the launcher has ended, unless this is dropped first.
/// Start it before making the directory, and no signal finds a moment at which that would be left.
#[derive(Debug)]
pub(crate) struct Janitor(Helper);

impl Janitor {
    pub(crate) fn start(directory: &Path) -> Result<Janitor, Errno> {
        let janitor = Janitor(Helper::start(&Job::Janitor(directory.into()), 0)?);
        janitor.0.channel.receive()?;
        Ok(janitor)
    }

    pub(crate) fn pid(&self) -> Pid {
        self.0.pid
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.0.signal(Signal::KILL);
    }
}
