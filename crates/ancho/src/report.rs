//! `--report FILE`, and the words for a run that a limit ended.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use ancho_policy::Policy;
use ancho_sandbox::watch::json::printable;
use ancho_sandbox::{Amount, Command, Emulation, Enforced, Limit, Report};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::output::say;
use crate::own_file;
use crate::watching::Watchers;

/// Raised when a field is removed or changes its meaning.
const VERSION: u32 = 1;

/// A report's file. It is made before the run, so that no earlier report can pass for this one.
pub struct ReportFile {
    file: File,
    path: PathBuf,
}

impl ReportFile {
    /// Makes the file, and narrows `policy` so that the program cannot change or replace it.
    pub fn create(path: PathBuf, policy: &mut Policy) -> Result<ReportFile, Failure> {
        let file = own_file::create_read_only(&path, policy);
        let file = file.map_err(|cause| own_file::failure("report", &path, &cause))?;
        Ok(ReportFile { file, path })
    }

    /// Writes how the run ended, or why there was none.
    fn write(
        mut self,
        outcome: Result<&Report, &Failure>,
        watchers: &Watchers,
    ) -> Result<(), Failure> {
        let mut document = document(outcome);
        for (name, value) in watchers.to_json() {
            document[name] = value;
        }
        let text = printable(&format!("{document:#}\n"));
        let written = self.file.write_all(text.as_bytes());
        written.map_err(|cause| own_file::failure("report", &self.path, &cause))
    }
}

/// Runs `command` in the foreground before `watchers`, and reports on it to `file`.
pub fn run(
    command: Command,
    watchers: &Watchers,
    file: Option<ReportFile>,
) -> Result<Report, Failure> {
    let command = match file {
        Some(_) => command.measure(),
        None => command,
    };
    let mut outcome = watchers
        .attach(command)
        .run_in_foreground()
        .map_err(Failure::from);
    if let Ok(report) = &mut outcome {
        watchers.deliver_output(report);
        announce_breach(report);
    }
    file.map_or(Ok(()), |file| file.write(outcome.as_ref(), watchers))?;
    outcome
}

/// How the run ended, or why there was none.
pub fn document(outcome: Result<&Report, &Failure>) -> Value {
    match outcome {
        Ok(report) => of_run(report),
        Err(failure) => json!({
            "version": VERSION,
            "verdict": null,
            "exit_code": failure.status,
            "error": failure.message,
        }),
    }
}

fn of_run(report: &Report) -> Value {
    let limits = report.limits.iter().map(|enforced| {
        let entry = json!({
            "limit": number(enforced.amount),
            "enforced_by": enforced.mechanism.to_string(),
            "ended_the_run": enforced.ended_the_run,
        });
        (enforced.limit.to_string(), entry)
    });
    let unsaved = report.unsaved.iter().map(|path| path.to_string_lossy());
    json!({
        "version": VERSION,
        "verdict": report.verdict.to_string(),
        "exit_code": report.exit_code,
        "engine": report.engine.to_string(),
        "fast_path": fast_path(&report.emulation),
        "wall_time": report.wall_time.as_secs_f64(),
        "cpu_time": report.usage.map(|usage| usage.cpu_time.as_secs_f64()),
        "peak_memory": report.usage.map(|usage| usage.peak_memory),
        "peak_processes": report.usage.map(|usage| usage.peak_processes),
        "limits": limits.collect::<Map<_, _>>(),
        "killed": report.killed,
        "unsaved": unsaved.collect::<Vec<_>>(),
    })
}

/// What the emulation library could do and for how many programs it did, or why there was none.
pub fn fast_path(emulation: &Emulation) -> Value {
    json!({
        "calls": emulation.calls(),
        "programs": emulation.programs(),
        "obstacle": emulation.obstacle(),
    })
}

/// Seconds, bytes or a count.
fn number(amount: Amount) -> Value {
    match amount {
        Amount::Time(time) => time.as_secs_f64().into(),
        Amount::Size(size) => size.0.into(),
        Amount::Count(count) => count.into(),
        other => other.to_string().into(),
    }
}

/// Says which limit ended the run, since its exit status does not. A timeout's does.
fn announce_breach(report: &Report) {
    let is_fatal = |one: &&Enforced| one.ended_the_run && one.limit != Limit::Timeout;
    if let Some(Enforced { limit, amount, .. }) = report.limits.iter().find(is_fatal) {
        let message = format!("the run was ended for going past --{limit} {amount}");
        say(
            "error",
            &message,
            Some("raise the limit if the program needs more"),
        );
    }
}
