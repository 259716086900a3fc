//! How a run ended.

use std::path::PathBuf;
use std::time::Duration;

use ancho_policy::Engine;
use ancho_sys::signal::Signal;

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

/// What ended a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The program exited.
    Exited,
    /// A signal killed the program.
    Signaled,
    /// Its time ran out.
    Timeout,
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
