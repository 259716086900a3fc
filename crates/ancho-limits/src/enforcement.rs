//! Which means enforces each limit on this host, and the verdict on a run.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use ancho_policy::{Engine, Limits};

use crate::cgroup::{self, Cgroup};
use crate::meter::Breach;
use crate::{Bounds, Enforced, Limit, Measurement, Mechanism, Verdict};

/// How far the user's other tasks may grow during a run before they get in its way.
const SPARE_TASKS: u64 = 4096;

/// The means that hold one run to its limits. Dropping this removes the run's cgroup.
#[derive(Debug)]
pub struct Enforcement {
    limits: Limits,
    engine: Engine,
    cgroup: Option<Cgroup>,
}

impl Enforcement {
    /// Chooses the means. `may_make` is shown the path of a cgroup before that is made, so that the
    /// caller can see to its removal should this process be killed.
    pub fn new(limits: &Limits, engine: Engine, may_make: impl FnOnce(&Path) -> bool) -> Self {
        let mut cgroup = None;
        if cgroup::is_wanted(limits) {
            cgroup = Cgroup::make(limits, may_make);
        }
        Enforcement {
            limits: limits.clone(),
            engine,
            cgroup,
        }
    }

    /// Whether the run needs a [`Meter`](crate::Meter), as it does under any limit but a timeout.
    pub fn needs_meter(&self) -> bool {
        let is_set = |limit: Limit| limit != Limit::Timeout && limit.amount(&self.limits).is_some();
        Limit::ALL.into_iter().any(is_set)
    }

    /// What the keeper is to hold the run to. What is in `file_systems`, which are paths in the view,
    /// counts as memory, and so does what is in the host's `folder`.
    pub fn bounds(&self, file_systems: Vec<OsString>, folder: Option<&Path>) -> io::Result<Bounds> {
        let limits = &self.limits;
        let cgroup_files = self.cgroup.as_ref().map(Cgroup::open_files).transpose()?;
        let processes = limits.processes.map(|most| u64::from(most.get()));
        Ok(Bounds {
            cgroup_files,
            cpu: limits.cpu,
            memory: limits.memory.map(|size| size.0),
            processes,
            rlimit_fsize: limits.file_size.map(|size| size.0),
            rlimit_nproc: processes.map(|most| self.rlimit_nproc(most)),
            file_systems,
            folder: folder.map(OsString::from),
        })
    }

    /// Whether the kernel's count of the user's processes is a count of the sandbox's. It is kept
    /// for each user namespace, and root is exempt.
    fn kernel_counts_processes(&self) -> bool {
        self.engine == Engine::View && !rustix::process::getuid().is_root()
    }

    fn rlimit_nproc(&self, most: u64) -> u64 {
        if self.kernel_counts_processes() {
            // The keeper is one.
            return most + 1;
        }
        // The count takes in all of the user's tasks, so it can only stop a fork bomb from
        // filling the machine between two samples.
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let tasks = load.split([' ', '/']).nth(4);
        let tasks = tasks.and_then(|all| all.parse::<u64>().ok());
        tasks.map_or(u64::MAX, |tasks| tasks + most + SPARE_TASKS)
    }

    /// The verdict and exit code for the program's wait status, which is `None` after a timeout.
    /// `saw_sigxfsz` says whether any process of the run is known to have been sent that signal.
    pub fn judge(
        &self,
        status: Option<i32>,
        measurement: Option<Measurement>,
        saw_sigxfsz: bool,
    ) -> (Verdict, u8) {
        const KILLED: u8 = 128 + libc::SIGKILL as u8;
        const TOO_LARGE: u8 = 128 + libc::SIGXFSZ as u8;
        let (verdict, code) = match measurement.and_then(|it| it.breach) {
            Some(Breach::Cpu) => (Verdict::Cpu, KILLED),
            Some(Breach::Memory) => (Verdict::Memory, KILLED),
            Some(Breach::Processes) => (Verdict::Signaled, KILLED),
            None => Verdict::of(status),
        };
        // A shell passes on the death of its child as this status, but any program can exit with it.
        let died_of_it = code == TOO_LARGE && (verdict == Verdict::Signaled || saw_sigxfsz);
        if died_of_it && self.limits.file_size.is_some() {
            return (Verdict::FileSize, code);
        }
        (verdict, code)
    }

    /// Each limit that was set, with its means and whether it ended the run.
    pub fn account(&self, verdict: Verdict, measurement: Option<Measurement>) -> Vec<Enforced> {
        let fatal = match verdict {
            Verdict::Timeout => Some(Limit::Timeout),
            Verdict::Cpu => Some(Limit::Cpu),
            Verdict::Memory => Some(Limit::Memory),
            Verdict::FileSize => Some(Limit::FileSize),
            _ if measurement.is_some_and(|it| it.breach.is_some()) => Some(Limit::Processes),
            _ => None,
        };
        let enforced = |limit: Limit| {
            limit.enforced(&self.limits, self.mechanism(limit), fatal == Some(limit))
        };
        Limit::ALL.into_iter().filter_map(enforced).collect()
    }

    fn mechanism(&self, limit: Limit) -> Mechanism {
        match limit {
            Limit::Timeout => Mechanism::Timer,
            Limit::FileSize => Mechanism::Rlimit,
            _ if self.cgroup.is_some() => Mechanism::Cgroup,
            Limit::Processes if self.kernel_counts_processes() => Mechanism::Rlimit,
            _ => Mechanism::Supervision,
        }
    }
}
