//! The flags that watch a run: `--explain`, `--log` and `--ask`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use ancho_policy::Policy;
use ancho_sandbox::watch::Explanation;
use ancho_sandbox::{Command, Report, Verdict};
use clap::Args;

use crate::ask::Asker;
use crate::failure::Failure;
use crate::log::Log;
use crate::output::remark;

#[derive(Args)]
pub struct Watching {
    /// List what was denied, and the flag that would allow each
    #[arg(long)]
    explain: bool,
    /// Pause on a denial, and ask on the terminal whether to allow it
    #[arg(long)]
    ask: bool,
    /// Write grants and denials to FILE, as JSON Lines
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

/// Those who watch one run.
pub struct Watchers {
    explanation: Option<Arc<Explanation>>,
    log: Option<Arc<Log>>,
    asker: Option<Arc<Asker>>,
}

impl Watching {
    /// These flags, on top of what the policy's files ask for.
    pub fn over(mut self, files: &ancho_config::Loaded) -> Watching {
        self.explain |= files.explain;
        self.ask |= files.ask;
        self.log = self.log.or_else(|| files.log.clone());
        self
    }

    /// Opens what the flags name, and has `policy` keep it from the program.
    pub fn start(self, policy: &mut Policy, words: &[OsString]) -> Result<Watchers, Failure> {
        let asker = self.ask.then(|| Asker::open(policy)).transpose()?;
        let log = self.log.map(|path| Log::create(&path, policy, words));
        Ok(Watchers {
            explanation: self.explain.then(Arc::default),
            log: log.transpose()?.map(Arc::new),
            asker,
        })
    }
}

impl Watchers {
    pub fn attach(&self, mut command: Command) -> Command {
        if let Some(explanation) = &self.explanation {
            command = command.observe(explanation.clone());
        }
        if let Some(log) = &self.log {
            command = command.observe(log.clone());
        }
        match &self.asker {
            Some(asker) => asker.attach(command),
            None => command,
        }
    }

    /// Passes on the output that `--ask` has held, and has `report` say so if some is lost.
    pub fn deliver_output(&self, report: &mut Report) {
        if let Some(asker) = &self.asker {
            asker.deliver_output(report);
        }
    }

    /// Says what was seen. Without a `report`, the program did not start.
    pub fn finish(self, report: Option<&Report>) {
        let mut text = String::new();
        if let Some(asker) = &self.asker {
            text += &asker.finish();
        }
        if let Some(log) = &self.log {
            log.finish(report);
        }
        match &self.explanation {
            Some(explanation) if report.is_some() || !explanation.denials().is_empty() => {
                text += &explanation.to_string();
            }
            None if self.asker.is_none() && report.is_some_and(deserves_hint) => {
                text += "hint: to see whether the sandbox denied something, add --explain\n";
            }
            _ => {}
        }
        remark(&text);
    }
}

/// Whether the program failed of itself, before a person's eyes.
fn deserves_hint(report: &Report) -> bool {
    const ABORTED: u8 = 128 + 6;
    let failed = match report.verdict {
        Verdict::Exited => report.exit_code != 0,
        verdict => verdict == Verdict::Signaled && report.exit_code == ABORTED,
    };
    failed && std::io::stderr().is_terminal()
}
