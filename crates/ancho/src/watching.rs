//! The flags that watch a run: `--explain`, `--log` and `--ask`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use ancho_policy::Policy;
use ancho_sandbox::watch::{Access, Denial, Explanation, Hidden, Observer};
use ancho_sandbox::{Command, Report, Verdict};
use clap::Args;
use serde_json::{Map, Value};

use crate::ask::Asker;
use crate::failure::Failure;
use crate::log::Log;
use crate::output::remark;
use crate::unpassed::Unpassed;

#[derive(Args)]
pub struct Watching {
    /// List what was denied, and the flag that would allow each
    #[arg(long)]
    pub explain: bool,
    /// Pause on a denial, and ask on the terminal whether to allow it
    #[arg(long)]
    pub ask: bool,
    /// Add grants and denials to FILE, as JSON Lines
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Leave grants, and what was allowed, out of the log
    #[arg(long)]
    denials_only: bool,
    #[arg(skip)]
    pub hidden: Hidden,
}

/// Those who watch one run.
pub struct Watchers {
    explanation: Option<Arc<Explanation>>,
    log: Option<Arc<Log>>,
    asker: Option<Arc<Asker>>,
    hidden: Hidden,
    unpassed: Unpassed,
}

/// Several observers as one.
struct Observers(Vec<Arc<dyn Observer>>);

impl Observer for Observers {
    fn denied(&self, denial: &Denial) {
        self.0.iter().for_each(|observer| observer.denied(denial));
    }

    fn wants_allowed(&self) -> bool {
        self.0.iter().any(|observer| observer.wants_allowed())
    }

    fn allowed(&self, access: &Access) {
        self.0.iter().for_each(|observer| observer.allowed(access));
    }
}

impl Watching {
    /// These flags, on top of what the policy's files ask for.
    pub fn over(mut self, files: &ancho_config::Loaded) -> Watching {
        self.explain |= files.explain;
        self.ask |= files.ask;
        self.log = self.log.or_else(|| files.log.clone());
        self.denials_only |= files.denials_only;
        self.hidden = Hidden::new(&files.hidden);
        self
    }

    /// Opens what the flags name, and has `policy` keep it from the program.
    pub fn start(self, policy: &mut Policy, words: &[OsString]) -> Result<Watchers, Failure> {
        if self.denials_only && self.log.is_none() {
            let failure = Failure::new("--denials-only limits a log, and there is none");
            return Err(failure.with_help("add --log FILE"));
        }
        let mut unpassed = Unpassed::default();
        if self.explain || self.log.is_some() {
            unpassed = Unpassed::find(policy, words);
        }
        let asker = self.ask.then(|| Asker::open(policy)).transpose()?;
        let log = (self.log).map(|path| Log::open(&path, self.denials_only, policy, words));
        let watchers = Watchers {
            explanation: self.explain.then(Arc::default),
            log: log.transpose()?.map(Arc::new),
            asker,
            hidden: self.hidden,
            unpassed,
        };
        if let Some(observer) = watchers.observer() {
            for denial in &watchers.unpassed.named {
                observer.denied(denial);
            }
        }
        Ok(watchers)
    }
}

impl Watchers {
    /// What tells the explanation and the log of an access, if there is either.
    pub fn observer(&self) -> Option<Arc<dyn Observer>> {
        let mut all: Vec<Arc<dyn Observer>> = Vec::new();
        if let Some(explanation) = &self.explanation {
            all.push(explanation.clone());
        }
        if let Some(log) = &self.log {
            all.push(log.clone());
        }
        if all.is_empty() {
            return None;
        }
        Some(self.hidden.observer(Arc::new(Observers(all))))
    }

    pub fn attach(&self, mut command: Command) -> Command {
        if let Some(observer) = self.observer() {
            command = command.observe(observer);
        }
        match &self.asker {
            Some(asker) => asker.attach(command, &self.hidden),
            None => command,
        }
    }

    /// A report's fields about denials, which are `null` without `--explain`.
    pub fn to_json(&self) -> Map<String, Value> {
        if let Some(explanation) = &self.explanation {
            return explanation.to_json();
        }
        let mut fields = Explanation::default().to_json();
        fields.values_mut().for_each(|value| *value = Value::Null);
        fields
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
                if report.is_some_and(|it| it.exit_code != 0) && explanation.denials().is_empty() {
                    text += &self.unpassed.hints();
                }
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
