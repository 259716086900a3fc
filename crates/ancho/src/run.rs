//! `ancho run`.

use std::ffi::OsString;
use std::path::PathBuf;

use ancho_sandbox::watch::Hidden;
use ancho_sandbox::{Command, Report};
use clap::Args;

use crate::failure::Failure;
use crate::options::Options;
use crate::output::say;
use crate::ownership;
use crate::report::{self, ReportFile};
use crate::reviewing::Reviewing;
use crate::watching::Watching;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    settings: Settings,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

// The options that `ancho run`, `ancho start` and `ancho serve` share. clap would show a
// documentation comment here in place of each command's own description.
#[derive(Args)]
pub struct Settings {
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    watching: Watching,
    #[command(flatten)]
    reviewing: Reviewing,
    /// Write how the run ended and what it used to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

/// What the options have come to, for whoever prepares the command.
pub struct Facts {
    pub explains: bool,
    pub asks: bool,
    /// The denials that nobody is told of.
    pub hidden: Hidden,
    /// The ID of the review that holds the changes.
    pub review: Option<String>,
}

impl Run {
    pub fn run(self) -> Result<u8, Failure> {
        let report = self.settings.run(&self.command, |command, _| Ok(command))?;
        report.die_if_interrupted();
        Ok(report.exit_code)
    }
}

impl Settings {
    /// Runs `words` in the foreground, after `prepare` has had the command, and says all that there
    /// is to say of the run.
    pub fn run(
        mut self,
        words: &[OsString],
        prepare: impl FnOnce(Command, Facts) -> Result<Command, Failure>,
    ) -> Result<Report, Failure> {
        self.options.home.is_reviewed = self.reviewing.is_on();
        let loaded = self.options.load()?;
        let watching = self.watching.over(&loaded);
        let reviewing = self.reviewing.over(&loaded, watching.ask)?;
        let mut facts = Facts {
            explains: watching.explain,
            asks: watching.ask,
            hidden: watching.hidden.clone(),
            review: None,
        };
        let mut policy = loaded.policy;
        ancho_limits::seek_delegation(&policy.limits);
        let foreign_grant = ownership::foreign_grant(&policy);
        let file = self
            .report
            .or(loaded.report)
            .map(|path| ReportFile::create(path, &mut policy));
        let file = file.transpose()?;
        let watchers = watching.start(&mut policy, words)?;
        let session = reviewing.start(&mut policy, words, &loaded.kept)?;
        let mut command = Command::new(policy, &words[0]).args(&words[1..]);
        if let Some(session) = &session {
            facts.review = Some(session.id().to_owned());
            command = session.attach(command);
        }
        let outcome = prepare(command, facts).and_then(|it| report::run(it, &watchers, file));
        watchers.finish(outcome.as_ref().ok());
        for notice in loaded.repositories.finish() {
            say("warning", &notice.message, Some(&notice.help));
        }
        for command in loaded.repositories.new_commands() {
            let help = "this is new since the run began; check it before you use git there";
            say("warning", &command.to_string(), Some(help));
        }
        if let Some(session) = session {
            session.finish(outcome.as_ref().ok());
        }
        if let Some((message, help)) = foreign_grant {
            say("warning", &message, Some(&help));
        }
        let report = outcome?;
        if !report.killed.is_empty() {
            let message = format!("killed what the program left running: {:?}", report.killed);
            say(
                "warning",
                &message,
                Some("have the program wait for it, if it should finish"),
            );
        }
        if report.emulation.killed() > 0 {
            say(
                "error",
                "killed a program that takes the fast path's addresses, or refuses the calls that guard them",
                Some("add --no-fast-path"),
            );
        }
        for path in &report.unsaved {
            let message =
                format!("a file outside the grants was not saved, and is kept as {path:?}");
            say(
                "error",
                &message,
                Some("grant it, or its directory, with -w"),
            );
        }
        Ok(report)
    }
}
