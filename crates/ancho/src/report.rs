//! `--report FILE`, and the words for a run that a limit ended.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ancho_policy::{Engine, Grant, Pattern, Policy, Rights};
use ancho_sandbox::watch::text::plain;
use ancho_sandbox::{Amount, Command, Enforced, Limit, Report};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, say};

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
        let opened = match is_within_reach(&path, policy) {
            true => replace(&path).and_then(|file| withhold(&path, policy).map(|()| file)),
            false => File::create(&path),
        };
        let file = opened.map_err(|cause| failure(&path, &cause))?;
        Ok(ReportFile { file, path })
    }

    /// Writes how the run ended, or why there was none.
    fn write(mut self, outcome: Result<&Report, &Failure>) -> Result<(), Failure> {
        let document = match outcome {
            Ok(report) => of_run(report),
            Err(failure) => json!({
                "version": VERSION,
                "verdict": null,
                "exit_code": failure.status,
                "error": failure.message,
            }),
        };
        // The file may be standard output, which the program has written to.
        let _ = io::Seek::seek(&mut self.file, io::SeekFrom::End(0));
        let written = self.file.write_all(format!("{document:#}\n").as_bytes());
        written.map_err(|cause| failure(&self.path, &cause))
    }
}

/// Runs `command` in the foreground, and reports on it to `file`.
pub fn run(command: Command, file: Option<ReportFile>) -> Result<Report, Failure> {
    let command = match file {
        Some(_) => command.measure(),
        None => command,
    };
    let outcome = command.run_in_foreground().map_err(Failure::from);
    outcome.iter().for_each(announce_breach);
    file.map_or(Ok(()), |file| file.write(outcome.as_ref()))?;
    outcome
}

fn failure(path: &Path, cause: &io::Error) -> Failure {
    Failure {
        message: format!("cannot write the report {}: {cause}", plain(path)),
        help: Some("name a file in a folder that exists and that you can write".to_owned()),
        status: Failure::REFUSED,
    }
}

/// Whether the program could change `path`, or a folder or link on the way to it.
fn is_within_reach(path: &Path, policy: &Policy) -> bool {
    let grants = policy.grants.iter();
    let writable = grants.filter(|grant| !Rights::READ_ONLY.contains(grant.privileges.reach()));
    let mapped = policy.maps.iter().map(|map| map.outside.as_path());
    let shared = (policy.engine == Some(Engine::Lean)).then_some(Path::new("/dev/shm"));
    let roots = writable.map(|grant| grant.path.as_path());
    let roots: Vec<PathBuf> = roots.chain(mapped).chain(shared).map(real).collect();
    let whole = std::path::absolute(path).unwrap_or_default();
    // Such as `/dev/stdout`: the caller has opened the file, and chosen who else holds it.
    let is_descriptor =
        whole.starts_with("/proc") || whole.starts_with("/dev") && !whole.starts_with("/dev/shm");
    let mut way = whole.ancestors().map(real);
    !is_descriptor && way.any(|step| roots.iter().any(|root| step.starts_with(root)))
}

/// `path` without links. Its last name need not exist.
fn real(path: &Path) -> PathBuf {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let in_folder = || {
        Some(
            whole
                .parent()?
                .canonicalize()
                .ok()?
                .join(whole.file_name()?),
        )
    };
    let resolved = whole.canonicalize().ok().or_else(in_folder);
    resolved.unwrap_or(whole)
}

/// An earlier run may have left a link here, to a file that it could not write itself.
fn replace(path: &Path) -> io::Result<File> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => File::create_new(path),
    }
}

/// A read grant is cheapest, but grants of one path are united, and a map gives a second name.
fn withhold(path: &Path, policy: &mut Policy) -> io::Result<()> {
    let file = path.canonicalize()?;
    let mut maps = policy.maps.iter();
    if policy.grants.iter().any(|grant| real(&grant.path) == file)
        || maps.any(|map| file.starts_with(real(&map.outside)))
    {
        policy.denials.push(Pattern::literal(path));
    } else {
        policy.grants.push(Grant::read(path));
    }
    Ok(())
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
    json!({
        "version": VERSION,
        "verdict": report.verdict.to_string(),
        "exit_code": report.exit_code,
        "engine": report.engine.to_string(),
        "wall_time": report.wall_time.as_secs_f64(),
        "cpu_time": report.usage.map(|usage| usage.cpu_time.as_secs_f64()),
        "peak_memory": report.usage.map(|usage| usage.peak_memory),
        "peak_processes": report.usage.map(|usage| usage.peak_processes),
        "limits": limits.collect::<Map<_, _>>(),
    })
}

/// Seconds, bytes or a count.
fn number(amount: Amount) -> Value {
    match amount {
        Amount::Time(time) => time.as_secs_f64().into(),
        Amount::Size(size) => size.0.into(),
        Amount::Count(count) => count.into(),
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
