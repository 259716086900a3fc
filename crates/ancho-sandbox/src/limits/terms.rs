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
    pub(crate) const ALL: [Limit; 5] = [
        Limit::Timeout,
        Limit::Cpu,
        Limit::Memory,
        Limit::Processes,
        Limit::FileSize,
    ];

    pub(crate) fn amount(self, limits: &Limits) -> Option<Amount> {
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
