//! Sampling what the calling process's descendants use.

mod census;
mod folder;
mod memory;
mod proc;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use ancho_sys::Errno;
use rustix::process::{Pid, Resource, Rlimit};
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use self::census::Census;
use self::memory::{Ledger, Precision};
use crate::Usage;

/// How many more samples must find the memory limit passed.
const CONFIRMATIONS: usize = 3;
/// The wait before the first sample. It doubles up to [`USUAL_WAIT`].
const FIRST_WAIT: Duration = Duration::from_millis(1);
const USUAL_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The meter rests this many times as long as a sample took.
const REST: u32 = 10;

/// What to hold a run to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub(crate) cpu: Option<Duration>,
    /// In bytes.
    pub(crate) memory: Option<u64>,
    /// Processes and threads.
    pub(crate) processes: Option<u64>,
    pub(crate) rlimit_fsize: Option<u64>,
    pub(crate) rlimit_nproc: Option<u64>,
    /// File systems of the view whose content counts as memory.
    pub(crate) file_systems: Vec<OsString>,
    /// A directory of the host whose content counts as memory.
    pub(crate) folder: Option<OsString>,
    /// They travel beside the rest, as [`Bounds::take_counters`].
    #[serde(skip)]
    pub(crate) cgroup_files: Option<[OwnedFd; 3]>,
}

impl Bounds {
    /// The descriptors for [`Meter::new`], for a `keeper` that has not yet started the program.
    pub fn take_counters(&mut self, keeper: Pid) -> Vec<OwnedFd> {
        match self.cgroup_files.take() {
            Some(files) => files.into(),
            None if self.cpu.is_none() => Vec::new(),
            None => Vec::from_iter(crate::usage::open_cpu_counter(keeper)),
        }
    }
}

/// A limit that a run went past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Breach {
    Cpu,
    Memory,
    /// [`Bounds::processes`], or more processes than the meter can follow.
    Processes,
}

/// What a meter found.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Measurement {
    /// What the run used.
    pub usage: Usage,
    pub(crate) breach: Option<Breach>,
}

/// What the kernel counts by itself. The launcher opens these, since the keeper may not.
#[derive(Debug)]
enum Counters {
    None,
    /// A perf event that counts nanoseconds of processor time.
    Perf(OwnedFd),
    /// The files `cgroup.procs`, `cpu.stat` and `memory.events`.
    Cgroup {
        members: OwnedFd,
        cpu: OwnedFd,
        events: OwnedFd,
    },
}

/// The measuring of one run.
#[derive(Debug)]
pub struct Meter {
    bounds: Bounds,
    counters: Counters,
    program: Option<Pid>,
    census: Census,
    ledger: Ledger,
    due: Instant,
    wait: Duration,
    usage: Usage,
    breach: Option<Breach>,
}

/// The names of the calling process's descendants that have not exited. `proc` is the host's `/proc`.
pub fn names_of_descendants(proc: BorrowedFd<'_>) -> Vec<String> {
    let mut census = Census::default();
    census.take(proc, None);
    census.names(proc)
}

impl Meter {
    /// `descriptors` are the [`Bounds::take_counters`]. Call this before entering a view.
    pub fn new(bounds: Bounds, descriptors: Vec<OwnedFd>) -> Result<Meter, Errno> {
        let counters = match <[OwnedFd; 3]>::try_from(descriptors) {
            Ok([members, cpu, events]) => Counters::Cgroup {
                members,
                cpu,
                events,
            },
            Err(mut others) => others.pop().map_or(Counters::None, Counters::Perf),
        };
        Ok(Meter {
            ledger: Ledger::new(bounds.file_systems.clone(), bounds.folder.clone())?,
            bounds,
            counters,
            program: None,
            census: Census::default(),
            due: Instant::now(),
            wait: FIRST_WAIT,
            usage: Usage {
                cpu_time: Duration::ZERO,
                peak_memory: 0,
                peak_processes: 1,
            },
            breach: None,
        })
    }

    /// Puts the calling process under the limits that the kernel enforces. Does not allocate.
    pub fn enter(&self) -> Result<(), Errno> {
        if let Counters::Cgroup { members, .. } = &self.counters {
            rustix::io::write(members, b"0")?;
        }
        for (resource, most) in [
            (Resource::Fsize, self.bounds.rlimit_fsize),
            (Resource::Nproc, self.bounds.rlimit_nproc),
        ] {
            let Some(most) = most else { continue };
            let before = rustix::process::getrlimit(resource);
            let lower = |limit: Option<u64>| Some(limit.map_or(most, |limit| limit.min(most)));
            let (current, maximum) = (lower(before.current), lower(before.maximum));
            rustix::process::setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }

    /// Starts to measure. `program` is the calling process's child.
    pub fn start(&mut self, program: Pid) {
        self.program = Some(program);
        self.due = Instant::now() + FIRST_WAIT;
    }

    /// When [`Meter::is_breached`] must be asked again.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// Takes a sample if one is due, and says whether the run must end. `proc` is the host's
    /// `/proc`, since a view's own hides the processes that the caller may not trace.
    pub fn is_breached(&mut self, proc: BorrowedFd<'_>) -> bool {
        if self.breach.is_none() && Instant::now() >= self.due {
            let before = own_cpu_time();
            self.breach = self.confirmed_breach(proc);
            let cost = own_cpu_time().saturating_sub(before);
            self.wait = (self.wait * 2).min(USUAL_WAIT);
            self.due = Instant::now() + (cost * REST).clamp(self.wait, LONGEST_WAIT);
        }
        self.breach.is_some()
    }

    /// Takes the last sample, and kills every process that is known.
    pub fn finish(mut self, proc: BorrowedFd<'_>) -> Measurement {
        let breach = self.breach.or_else(|| self.confirmed_breach(proc));
        // The keeper kills one generation at a time, which gives a fork bomb room to grow.
        self.census.kill(proc);
        let mut usage = self.usage;
        usage.peak_memory = usage.peak_memory.max(self.ledger.missed_peak(proc));
        Measurement { usage, breach }
    }

    /// Processes come and go while they are read one by one, so one sample may count too much.
    fn confirmed_breach(&mut self, proc: BorrowedFd<'_>) -> Option<Breach> {
        let before = self.usage;
        for _ in 0..CONFIRMATIONS {
            let breach = self.sample(proc)?;
            self.usage.peak_memory = before.peak_memory;
            self.usage.peak_processes = before.peak_processes;
            // The pages of a process that ends pass to those that are read after it.
            if breach != Breach::Memory {
                break;
            }
        }
        self.sample(proc)
    }

    fn sample(&mut self, proc: BorrowedFd<'_>) -> Option<Breach> {
        let is_whole = self.census.take(proc, self.bounds.processes);
        let counted = self.counters.cpu_time().unwrap_or_default();
        self.usage.cpu_time = self.usage.cpu_time.max(self.census.cpu_time()).max(counted);
        let tasks = self.census.tasks();
        self.usage.peak_processes = self.usage.peak_processes.max(tasks);
        if !is_whole || self.bounds.processes.is_some_and(|most| tasks > most) {
            return Some(Breach::Processes);
        }
        let memory = self.memory(proc);
        self.usage.peak_memory = self.usage.peak_memory.max(memory);
        if let Some(most) = self.bounds.memory
            && (memory > most || self.counters.ran_out_of_memory())
        {
            self.usage.peak_memory = self.usage.peak_memory.max(most);
            return Some(Breach::Memory);
        }
        if self
            .bounds
            .cpu
            .is_some_and(|most| self.usage.cpu_time > most)
        {
            return Some(Breach::Cpu);
        }
        None
    }

    /// The memory in use, or less if it is known to be no more than the peak.
    fn memory(&mut self, proc: BorrowedFd<'_>) -> u64 {
        let mut members = self.census.members().to_vec();
        // Until it executes, the program's memory is a copy of the keeper's.
        members.retain(|member| member.has_executed || Some(member.own_pid) != self.program);
        let rough = self.ledger.total(proc, &members, Precision::Rough);
        if rough <= self.usage.peak_memory || !self.ledger.may_count_twice() {
            return rough;
        }
        self.ledger.total(proc, &members, Precision::Exact)
    }
}

impl Counters {
    fn cpu_time(&self) -> Option<Duration> {
        match self {
            Counters::None => None,
            Counters::Perf(event) => {
                let mut nanoseconds = [0; 8];
                rustix::io::read(event, &mut nanoseconds).ok()?;
                Some(Duration::from_nanos(u64::from_ne_bytes(nanoseconds)))
            }
            Counters::Cgroup { cpu, .. } => {
                cgroup_value(cpu.as_fd(), "usage_usec").map(Duration::from_micros)
            }
        }
    }

    fn ran_out_of_memory(&self) -> bool {
        matches!(self, Counters::Cgroup { events, .. } if cgroup_value(events.as_fd(), "oom") > Some(0))
    }
}

fn cgroup_value(file: BorrowedFd<'_>, key: &str) -> Option<u64> {
    let mut text = [0; 512];
    let length = rustix::io::pread(file, &mut text, 0).ok()?;
    proc::value(str::from_utf8(&text[..length]).ok()?, key)
}

fn own_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(ClockId::ThreadCPUTime);
    time.try_into().unwrap_or_default()
}
