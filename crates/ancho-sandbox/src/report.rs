//! How a run ended.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use ancho_policy::Engine;
use ancho_sys::signal::Signal;

use crate::Enforced;

/// How a run ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What ended it.
    pub verdict: Verdict,
    /// The status with which `ancho run` exits: the program's own, 128+n after signal n, or 124
    /// after a timeout.
    pub exit_code: u8,
    /// The engine that enforced the policy.
    pub engine: Engine,
    /// The time from start to end.
    pub wall_time: Duration,
    /// What the run used, if it was [measured](crate::Command::measure).
    pub usage: Option<Usage>,
    /// The limits that it was under.
    pub limits: Vec<Enforced>,
    /// Temporary files that were made beside a granted file and never renamed onto it. They were
    /// never on the disk.
    pub unsaved: Vec<PathBuf>,
    /// Whether Ctrl-C was typed while the program ran in the foreground.
    pub(crate) interrupted: bool,
}

impl Report {
    /// If Ctrl-C killed the program, dies of it too. A shell goes on with its script otherwise,
    /// taking it that the program dealt with the key. Call it last of all.
    pub fn die_if_interrupted(&self) {
        let killed = Verdict::of(Some(Signal::INT.as_raw()));
        if self.interrupted && (self.verdict, self.exit_code) == killed {
            let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::INT);
        }
    }
}

/// What the processes of a run used between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Processor time, in programs and in the kernel.
    pub cpu_time: Duration,
    /// The most bytes of memory at one moment. It is zero for a run that was too short for a
    /// sample and smaller than this process.
    pub peak_memory: u64,
    /// The most processes and threads in one sample.
    pub peak_processes: u64,
}

impl Usage {
    pub(crate) fn of(measured: ancho_sys::launch::Usage) -> Usage {
        Usage {
            cpu_time: measured.cpu_time,
            peak_memory: measured.peak_memory,
            peak_processes: measured.peak_processes.max(1),
        }
    }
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
    pub(crate) fn of(status: Option<i32>) -> (Verdict, u8) {
        match status {
            None => (Verdict::Timeout, 124),
            Some(status) if libc::WIFSIGNALED(status) => {
                (Verdict::Signaled, 128 + libc::WTERMSIG(status) as u8)
            }
            Some(status) => (Verdict::Exited, libc::WEXITSTATUS(status) as u8),
        }
    }
}
