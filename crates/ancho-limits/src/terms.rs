//! The words in which a report speaks of limits.

use std::fmt;
use std::time::Duration;

use ancho_policy::{Limits, Size};

/// One of a policy's [`Limits`]. It prints as the name of its flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Limit {
    /// [`Limits::timeout`].
    Timeout,
    /// [`Limits::cpu`].
    Cpu,
    /// [`Limits::memory`].
    Memory,
    /// [`Limits::processes`].
    Processes,
    /// [`Limits::file_size`].
    FileSize,
}

/// How much a limit allows. It prints as the value of a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Amount {
    /// Wall-clock or processor time.
    Time(Duration),
    /// Memory, or the size of a file.
    Size(Size),
    /// Processes and threads.
    Count(u32),
}

/// What enforces a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Mechanism {
    /// A timer ends the run.
    Timer,
    /// A cgroup of the run's own counts exactly, and refuses memory and processes past the limit.
    Cgroup,
    /// A resource limit makes the call that would go past it fail.
    Rlimit,
    /// Samples are taken, and the first that is past the limit ends the run.
    Supervision,
}

/// A limit that a run was under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Enforced {
    /// Which.
    pub limit: Limit,
    /// How much it allowed.
    pub amount: Amount,
    /// What enforced it.
    pub mechanism: Mechanism,
    /// Whether the run ended for going past it.
    pub ended_the_run: bool,
}

impl Limit {
    /// Every limit.
    #[doc(hidden)]
    pub const ALL: [Limit; 5] = [
        Limit::Timeout,
        Limit::Cpu,
        Limit::Memory,
        Limit::Processes,
        Limit::FileSize,
    ];

    /// The record of this limit, if `limits` sets it.
    #[doc(hidden)]
    pub fn enforced(
        self,
        limits: &Limits,
        mechanism: Mechanism,
        ended_the_run: bool,
    ) -> Option<Enforced> {
        Some(Enforced {
            limit: self,
            amount: self.amount(limits)?,
            mechanism,
            ended_the_run,
        })
    }

    /// How much `limits` allows, if it sets this limit.
    #[doc(hidden)]
    pub fn amount(self, limits: &Limits) -> Option<Amount> {
        match self {
            Limit::Timeout => limits.timeout.map(Amount::Time),
            Limit::Cpu => limits.cpu.map(Amount::Time),
            Limit::Memory => limits.memory.map(Amount::Size),
            Limit::Processes => limits.processes.map(|most| Amount::Count(most.get())),
            Limit::FileSize => limits.file_size.map(Amount::Size),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Limit::Timeout => "timeout",
            Limit::Cpu => "cpu",
            Limit::Memory => "memory",
            Limit::Processes => "processes",
            Limit::FileSize => "file-size",
        })
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Amount::Time(time) => write!(f, "{time:?}"),
            Amount::Size(size) => size.fmt(f),
            Amount::Count(count) => count.fmt(f),
        }
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Mechanism::Timer => "timer",
            Mechanism::Cgroup => "cgroup",
            Mechanism::Rlimit => "rlimit",
            Mechanism::Supervision => "supervision",
        })
    }
}

/// What the processes of a run used between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// Processor time, in programs and in the kernel.
    pub cpu_time: Duration,
    /// The most bytes of memory at one moment.
    pub peak_memory: u64,
    /// The most processes and threads in one sample.
    pub peak_processes: u64,
}

/// What ended a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Verdict {
    /// The program exited.
    Exited,
    /// A signal killed the program.
    Signaled,
    /// Its time ran out.
    Timeout,
    /// It went past its limit on processor time.
    Cpu,
    /// It went past its limit on memory.
    Memory,
    /// It wrote past its limit on the size of a file, and died of that.
    FileSize,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Verdict::Exited => "exited",
            Verdict::Signaled => "signaled",
            Verdict::Timeout => "timeout",
            Verdict::Cpu => "cpu",
            Verdict::Memory => "memory",
            Verdict::FileSize => "file-size",
        })
    }
}

impl Verdict {
    /// The verdict and exit code for a wait status, or for the lack of one after a timeout.
    #[doc(hidden)]
    pub fn of(status: Option<i32>) -> (Verdict, u8) {
        match status {
            None => (Verdict::Timeout, 124),
            Some(status) if libc::WIFSIGNALED(status) => {
                (Verdict::Signaled, 128 + libc::WTERMSIG(status) as u8)
            }
            Some(status) => (Verdict::Exited, libc::WEXITSTATUS(status) as u8),
        }
    }
}
