//! How a run ended.

use std::path::PathBuf;
use std::time::Duration;

use ancho_policy::Engine;
use ancho_sys::signal::Signal;

use crate::{Enforced, Usage, Verdict};

/// How a run ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What ended it.
    pub verdict: Verdict,
    /// The status with which `ancho run` exits: the program's own, 128+n after signal n, 124
    /// after a timeout, or 125 in place of 0 if a file is [unsaved](Report::unsaved).
    pub exit_code: u8,
    /// The engine that enforced the policy.
    pub engine: Engine,
    /// Whether the run had the fast path, and if not, why.
    pub emulation: crate::Emulation,
    /// The time from start to end.
    pub wall_time: Duration,
    /// What the run used, if it was [measured](crate::Command::measure).
    pub usage: Option<Usage>,
    /// The limits that it was under.
    pub limits: Vec<Enforced>,
    /// Where ancho has kept the temporary files that were made beside a granted file, and were
    /// neither renamed onto it nor removed.
    pub unsaved: Vec<PathBuf>,
    /// The names of the processes that were still running a second after the program had ended,
    /// and were killed. The sandbox chose these names.
    pub killed: Vec<String>,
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
