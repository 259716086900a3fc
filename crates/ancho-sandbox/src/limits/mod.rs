//! How each limit is enforced on this host. The keeper does the measuring.

mod cgroup;
mod terms;

use std::path::Path;

use ancho_agent::Traps;
use ancho_policy::{Engine, Limits};
use ancho_sys::launch::{Bounds, Breach, Janitor, Usage};
use rustix::process::Resource;

use self::cgroup::Cgroup;
pub use self::terms::{Amount, Enforced, Limit, Mechanism};
use crate::plan::c_string;
use crate::{Error, Verdict};

/// How far the user's other tasks may grow during a run before they get in its way.
const SPARE_TASKS: u64 = 4096;

/// The means that hold one run to its limits.
#[derive(Debug)]
pub(crate) struct Enforcement {
    limits: Limits,
    engine: Engine,
    cgroup: Option<Cgroup>,
}

/// Whether the kernel's count of the user's processes is a count of the sandbox's. It is kept for
/// each user namespace, and root is exempt.
fn kernel_counts_processes(engine: Engine) -> bool {
    engine == Engine::View && !rustix::process::getuid().is_root()
}

fn mechanism(limit: Limit, engine: Engine, has_cgroup: bool) -> Mechanism {
    match limit {
        Limit::Timeout => Mechanism::Timer,
        Limit::FileSize => Mechanism::Rlimit,
        _ if has_cgroup => Mechanism::Cgroup,
        Limit::Processes if kernel_counts_processes(engine) => Mechanism::Rlimit,
        _ => Mechanism::Supervision,
    }
}

/// The calls that must be trapped for `limits` to hold.
pub(crate) fn needs(limits: &Limits) -> Traps {
    // The keeper cannot see the memory files of a process that is not dumpable.
    limits.memory.map_or(Traps::empty(), |_| Traps::DUMPABLE)
}

impl Enforcement {
    pub(crate) fn new(limits: &Limits, engine: Engine) -> Result<Enforcement, Error> {
        if limits.memory.is_some_and(|size| size.0 < 64 << 10) {
            return Err(
                Error::refused("no program can run in less than 64K of memory")
                    .with_help("a size without a unit is in bytes; write one such as 256M"),
            );
        }
        let wants_cgroup =
            limits.cpu.is_some() || limits.memory.is_some() || limits.processes.is_some();
        Ok(Enforcement {
            limits: limits.clone(),
            engine,
            cgroup: wants_cgroup.then(|| Cgroup::make(limits)).flatten(),
        })
    }

    /// What the keeper needs, if the run has a limit or `is_measured`. `private` are the sandbox's
    /// own file systems, and `scratch` holds what it has none for.
    pub(crate) fn bounds<'a>(
        &self,
        is_measured: bool,
        private: impl Iterator<Item = &'a Path>,
        scratch: Option<&Path>,
    ) -> Result<Option<Bounds>, Error> {
        let limits = &self.limits;
        let is_limited = |limit: Limit| limit != Limit::Timeout && limit.amount(limits).is_some();
        if !is_measured && !Limit::ALL.into_iter().any(is_limited) {
            return Ok(None);
        }
        let processes = limits.processes.map(|most| u64::from(most.get()));
        let resources = [
            limits.file_size.map(|size| (Resource::Fsize, size.0)),
            processes.map(|most| (Resource::Nproc, self.kernel_process_limit(most))),
        ];
        let cgroup = self.cgroup.as_ref().map(Cgroup::descriptors).transpose();
        Ok(Some(Bounds {
            cpu: limits.cpu,
            memory: limits.memory.map(|size| size.0),
            processes,
            resources: resources.into_iter().flatten().collect(),
            cgroup: cgroup.map_err(|cause| Error::cannot("open the run's cgroup", cause))?,
            file_systems: private.map(c_string).collect::<Result<_, _>>()?,
            folder: scratch.map(c_string).transpose()?,
        }))
    }

    /// What removes the run's cgroup, should this process be killed.
    pub(crate) fn janitor(&self) -> Option<&Janitor> {
        self.cgroup.as_ref().map(|cgroup| &cgroup.janitor)
    }

    fn kernel_process_limit(&self, most: u64) -> u64 {
        if kernel_counts_processes(self.engine) {
            // The keeper is one.
            return most + 1;
        }
        // The count takes in all of the user's tasks, so it can only stop a fork bomb from
        // filling the machine between two samples.
        let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let tasks = load
            .split([' ', '/'])
            .nth(4)
            .and_then(|all| all.parse().ok());
        tasks.map_or(u64::MAX, |tasks: u64| tasks + most + SPARE_TASKS)
    }

    /// The verdict and exit code, given those of the program.
    pub(crate) fn judge(&self, ended: (Verdict, u8), usage: Option<Usage>) -> (Verdict, u8) {
        const KILLED: u8 = 128 + libc::SIGKILL as u8;
        // A shell or `make` passes on the fate of its child as this status.
        const TOO_LARGE: u8 = 128 + libc::SIGXFSZ as u8;
        match usage.and_then(|usage| usage.breach) {
            Some(Breach::Cpu) => (Verdict::Cpu, KILLED),
            Some(Breach::Memory) => (Verdict::Memory, KILLED),
            Some(Breach::Processes) => (Verdict::Signaled, KILLED),
            None if ended.1 == TOO_LARGE && self.limits.file_size.is_some() => {
                (Verdict::FileSize, TOO_LARGE)
            }
            None => ended,
        }
    }

    /// Each limit that was set.
    pub(crate) fn account(&self, verdict: Verdict, usage: Option<Usage>) -> Vec<Enforced> {
        let fatal = match verdict {
            Verdict::Timeout => Some(Limit::Timeout),
            Verdict::Cpu => Some(Limit::Cpu),
            Verdict::Memory => Some(Limit::Memory),
            Verdict::FileSize => Some(Limit::FileSize),
            _ => usage
                .and_then(|usage| usage.breach)
                .map(|_| Limit::Processes),
        };
        let enforced = |limit: Limit| {
            Some(Enforced {
                limit,
                amount: limit.amount(&self.limits)?,
                mechanism: mechanism(limit, self.engine, self.cgroup.is_some()),
                ended_the_run: fatal == Some(limit),
            })
        };
        Limit::ALL.into_iter().filter_map(enforced).collect()
    }
}
