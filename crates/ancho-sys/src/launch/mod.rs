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

mod cells;
mod clone;
mod janitor;
mod keeper;
mod launched;
mod meter;
mod mount;
pub(crate) mod placement;
mod procfs;
mod program;
mod remove;
mod shared;
mod site;
mod stack;
mod sweep;
mod vigil;
mod witness;

use std::ffi::CString;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

pub use self::janitor::Janitor;
pub use self::launched::{Confined, Launched};
pub use self::meter::{Bounds, Breach, CgroupFiles, Usage};
pub use self::mount::{Attributes, Step};
pub use self::placement::{Pinned, step_aside};
pub use self::remove::remove_tree;
pub use self::site::{Site, View};
pub use self::sweep::sweep;
pub use self::witness::Witness;
use crate::Errno;
use crate::landlock::Ruleset;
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

/// Everything that a launch does but for its [`View`], worked out beforehand.
#[derive(Debug)]
pub struct Plan {
    /// The program's Landlock ruleset.
    pub ruleset: Arc<Ruleset>,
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
    /// Whether its hard limit on core dumps is zero.
    pub forbids_core_dumps: bool,
    /// How long it may run.
    pub timeout: Option<Duration>,
    /// What else to hold it to. With these, what it uses is measured.
    pub bounds: Option<Bounds>,
    /// A directory that the keeper removes last of all, if it has no view.
    pub scratch: Option<CString>,
}

/// The part of a launch that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Making the keeper, with its namespaces, or the program's process.
    Process,
    /// Building the view.
    View,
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
