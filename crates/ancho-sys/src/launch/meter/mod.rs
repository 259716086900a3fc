//! Measuring a run, and holding it to its limits.
//!
//! The keeper does this, because it alone keeps running whatever stops the host. So all but
//! [`Meter::new`] makes raw calls only, and works in tables that the host has allocated.

mod census;
mod clock;
mod folder;
mod memory;

use std::cell::UnsafeCell;
use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::fs::CWD;
use rustix::process::{Pid, Resource, Rlimit};

use self::census::Census;
pub(super) use self::clock::Counter;
use self::memory::{Ledger, Precision};
use super::procfs;
use crate::Errno;

/// How many more samples must find the memory limit passed.
const CONFIRMATIONS: usize = 3;
/// The wait before the first sample. It doubles up to [`USUAL_WAIT`].
const FIRST_WAIT: Duration = Duration::from_millis(1);
const USUAL_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The keeper rests this many times as long as a sample took.
const REST: u32 = 10;

/// What to hold a run to.
#[derive(Debug, Default)]
pub struct Bounds {
    /// Processor time.
    pub cpu: Option<Duration>,
    /// Bytes of memory.
    pub memory: Option<u64>,
    /// Processes and threads.
    pub processes: Option<u64>,
    /// Resource limits for the program, which it cannot raise.
    pub resources: Vec<(Resource, u64)>,
    /// A cgroup for the program to join.
    pub cgroup: Option<CgroupFiles>,
    /// File systems of the view whose content counts as memory.
    pub file_systems: Vec<CString>,
    /// A directory of the host whose content counts as memory.
    pub folder: Option<CString>,
}

/// Files of a cgroup, opened beforehand because Landlock keeps the keeper from them.
#[derive(Debug)]
pub struct CgroupFiles {
    /// `cgroup.procs`, for writing.
    pub members: OwnedFd,
    /// `cpu.stat`.
    pub cpu: OwnedFd,
    /// `memory.events`.
    pub events: OwnedFd,
}

/// A limit that a run went past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// [`Bounds::cpu`].
    Cpu,
    /// [`Bounds::memory`].
    Memory,
    /// [`Bounds::processes`], or more processes than the keeper can follow.
    Processes,
}

/// What a run used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The time from start to end.
    pub wall_time: Duration,
    /// Processor time.
    pub cpu_time: Duration,
    /// The most bytes of memory at one moment.
    pub peak_memory: u64,
    /// The most processes and threads in one sample.
    pub peak_processes: u64,
    /// The limit that ended the run.
    pub breach: Option<Breach>,
}

/// The instruments of one run.
#[derive(Debug)]
pub(super) struct Meter {
    bounds: Bounds,
    /// The host's `/proc`. A view's own hides the processes that the keeper may not trace.
    proc: OwnedFd,
    folder: Option<OwnedFd>,
    counter: Option<Counter>,
    tables: Tables,
    usage: OnceLock<Usage>,
}

#[derive(Debug)]
struct Tables(UnsafeCell<(Census, Ledger)>);

// SAFETY: only `Meter::start` looks inside, and only the keeper calls that, once.
unsafe impl Sync for Tables {}

impl Meter {
    /// `counter` is asked for one that the program has inherited or will, if that is of use.
    pub(super) fn new(
        bounds: Bounds,
        counter: impl FnOnce() -> Option<Counter>,
    ) -> Result<Meter, Errno> {
        let folder = bounds.folder.as_deref();
        let wants_counter = bounds.cpu.is_some() && bounds.cgroup.is_none();
        Ok(Meter {
            proc: procfs::directory(CWD, c"/proc")?,
            folder: folder.map(|at| procfs::directory(CWD, at)).transpose()?,
            counter: wants_counter.then(counter).flatten(),
            tables: Tables(UnsafeCell::new((Census::new(), Ledger::new()))),
            usage: OnceLock::new(),
            bounds,
        })
    }

    /// The descriptors that the keeper must keep.
    pub(super) fn descriptors(&self) -> [Option<RawFd>; 4] {
        let cgroup = self.bounds.cgroup.as_ref();
        let counter = self.counter.as_ref().map(|counter| &counter.0);
        let (cpu, events) = (
            cgroup.map(|it| &it.cpu).or(counter),
            cgroup.map(|it| &it.events),
        );
        [Some(&self.proc), self.folder.as_ref(), cpu, events].map(|fd| fd.map(AsRawFd::as_raw_fd))
    }

    /// Puts the calling process under the limits that the kernel enforces.
    pub(super) fn enter(&self) -> Result<(), Errno> {
        if let Some(CgroupFiles { members, .. }) = &self.bounds.cgroup {
            rustix::io::write(members, b"0")?;
        }
        for &(resource, most) in &self.bounds.resources {
            let before = rustix::process::getrlimit(resource);
            let lower = |limit: Option<u64>| Some(limit.map_or(most, |limit| limit.min(most)));
            let (current, maximum) = (lower(before.current), lower(before.maximum));
            rustix::process::setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }

    /// Starts to measure the calling process's descendants.
    ///
    /// # Safety
    ///
    /// This may be called only once.
    pub(super) unsafe fn start(&self, program: Pid) -> Gauge<'_> {
        // SAFETY: the caller vouches that there is no other reference.
        let (census, ledger) = unsafe { &mut *self.tables.0.get() };
        census.begin();
        let started = clock::now();
        Gauge {
            meter: self,
            census,
            ledger,
            program,
            started,
            due: started + FIRST_WAIT,
            wait: FIRST_WAIT,
            saw_a_process: false,
            usage: Usage::default(),
        }
    }

    /// What the run used, once it has ended.
    pub(super) fn usage(&self) -> Option<Usage> {
        self.usage.get().copied()
    }

    /// A number from a file of the run's cgroup.
    fn of_cgroup(&self, file: fn(&CgroupFiles) -> &OwnedFd, key: &str) -> Option<u64> {
        let mut text = [0; 512];
        let length = rustix::io::pread(file(self.bounds.cgroup.as_ref()?), &mut text, 0).ok()?;
        let mut from_key =
            procfs::words(&text[..length]).skip_while(|word| *word != key.as_bytes());
        procfs::number(from_key.nth(1)?)
    }
}

/// A measurement under way.
pub(super) struct Gauge<'a> {
    meter: &'a Meter,
    census: &'a mut Census,
    ledger: &'a mut Ledger,
    program: Pid,
    started: Duration,
    due: Duration,
    wait: Duration,
    saw_a_process: bool,
    usage: Usage,
}

impl Gauge<'_> {
    /// How long until [`Gauge::is_breached`] must be asked again.
    pub(super) fn wait(&self) -> Duration {
        match self.usage.breach {
            Some(_) => Duration::ZERO,
            None => self.due.saturating_sub(clock::now()),
        }
    }

    /// Takes a sample if one is due, and says whether the run must end.
    pub(super) fn is_breached(&mut self) -> bool {
        if self.usage.breach.is_none() && self.wait().is_zero() {
            let before = clock::own_time();
            self.usage.breach = self.confirmed_breach();
            let cost = clock::own_time().saturating_sub(before);
            self.wait = (self.wait * 2).min(USUAL_WAIT);
            self.due = clock::now() + (cost * REST).clamp(self.wait, LONGEST_WAIT);
        }
        self.usage.breach.is_some()
    }

    /// Takes the last sample, kills every process that is known, and hands the host the result.
    pub(super) fn finish(mut self) {
        self.usage.wall_time = clock::now().saturating_sub(self.started);
        self.usage.breach = self.usage.breach.or_else(|| self.confirmed_breach());
        // A sweep takes one generation at a time, which gives a fork bomb room to grow.
        self.census.kill(self.meter.proc.as_fd());
        let missed = self.ledger.missed_peak(self.saw_a_process);
        self.usage.peak_memory = self.usage.peak_memory.max(missed);
        let _ = self.meter.usage.set(self.usage);
    }

    /// Processes come and go while they are read one by one, so one sample may count too much.
    fn confirmed_breach(&mut self) -> Option<Breach> {
        let before = self.usage;
        for _ in 0..CONFIRMATIONS {
            let breach = self.sample()?;
            self.usage.peak_memory = before.peak_memory;
            self.usage.peak_processes = before.peak_processes;
            // The pages of a process that ends pass to those that are read after it.
            if breach != Breach::Memory {
                break;
            }
        }
        self.sample()
    }

    fn sample(&mut self) -> Option<Breach> {
        let meter = self.meter;
        let (bounds, proc) = (&meter.bounds, meter.proc.as_fd());
        let is_whole = self.census.take(proc, bounds.processes);
        let counted = meter.of_cgroup(|it| &it.cpu, "usage_usec");
        let counted = counted.map(Duration::from_micros);
        let counted = counted.or_else(|| meter.counter.as_ref()?.read());
        let cpu_time = self.census.cpu_time().max(counted.unwrap_or_default());
        self.usage.cpu_time = self.usage.cpu_time.max(cpu_time);
        let tasks = self.census.tasks();
        self.usage.peak_processes = self.usage.peak_processes.max(tasks);
        if !is_whole || bounds.processes.is_some_and(|most| tasks > most) {
            return Some(Breach::Processes);
        }
        let memory = self.memory();
        self.usage.peak_memory = self.usage.peak_memory.max(memory);
        let was_killed = || meter.of_cgroup(|it| &it.events, "oom") > Some(0);
        if let Some(most) = bounds.memory
            && (memory > most || was_killed())
        {
            self.usage.peak_memory = self.usage.peak_memory.max(most);
            return Some(Breach::Memory);
        }
        let is_late = bounds.cpu.is_some_and(|most| self.usage.cpu_time > most);
        is_late.then_some(Breach::Cpu)
    }

    /// The memory in use, or less if it is known to be no more than the peak.
    fn memory(&mut self) -> u64 {
        let (meter, program) = (self.meter, self.program);
        let members = self.census.members();
        // Until it executes, the program's memory is the host's.
        let members = members.filter(|member| member.has_executed || member.own_pid != program);
        self.saw_a_process |= members.clone().next().is_some();
        let rough = self.ledger.total(meter, members.clone(), Precision::Rough);
        if rough <= self.usage.peak_memory || !self.ledger.may_count_twice() {
            return rough;
        }
        self.ledger.total(meter, members, Precision::Exact)
    }
}
