//! `ancho learn`: runs a trusted program, and writes a policy that allows what it did.

mod carried;
mod grants;
mod profiles;
mod record;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_config::Profile;
use ancho_policy::{Grant, Network, Policy};
use ancho_sandbox::Command;
use ancho_sandbox::watch::{Flag, text};
use clap::Args;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use self::grants::Grants;
use self::record::{Record, Recorder};
use crate::failure::Failure;
use crate::options::Options;
use crate::output::{remark, say};
use crate::policy_text::PolicyText;

/// How much of the command the policy's first line repeats.
const MOST_QUOTED: usize = 60;

#[derive(Args)]
pub struct Learn {
    /// Write the policy to FILE
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    options: Options,
    /// The program, which is not confined, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Learn {
    pub fn run(self) -> Result<u8, Failure> {
        let (output, words) = (&self.output, &self.command);
        let loaded = self.options.load()?;
        if loaded.review || loaded.dry_run || loaded.resume.is_some() {
            return Err(Failure::new("cannot hold changes back while learning")
                .with_help("leave review, dry-run and continue out of the policy"));
        }
        let given = loaded.policy;
        let folder = folder_of(output).map_err(|cause| unwritable(output, cause))?;
        let recorder = Arc::new(Recorder::default());
        let command = Command::new(permissive(given.clone(), &words[0])?, &words[0]);
        say(
            "warning",
            "learning is permissive: the program can use your files and the network",
            Some("learn only from a program and input that you trust"),
        );
        let command = command.args(&words[1..]).observe(recorder.clone());
        let report = command.run_in_foreground()?;
        report.die_if_interrupted();

        let mut policy = PolicyText::new(folder);
        carried::add_flags(&mut policy);
        summarize(&recorder.take(), given, &words[0], &mut policy)?;
        if report.exit_code != 0 {
            let status = report.exit_code;
            policy.note(format!(
                "incomplete, perhaps: the run ended with status {status}"
            ));
        }
        let content = format!("# Learned from one run of: {}\n{policy}", quote(words));
        save(output, &content).map_err(|cause| unwritable(output, cause))?;
        for note in policy.notes() {
            say("warning", note, None);
        }
        let file = text::shell_word(output);
        let advice = format!("ancho: wrote {file}; review it, then use: ancho run -p {file}\n");
        remark(&advice);
        Ok(report.exit_code)
    }
}

/// `given`, and everything else but what it denies or grants more narrowly.
fn permissive(mut given: Policy, program: &OsString) -> Result<Policy, Failure> {
    let everything = ["/", "/tmp"].map(|path| Grant::write(path).additive().optional());
    // A profile moves caches, so the program should find them where a replay will.
    if let Some(profile) = profiles::of_program(Path::new(program)) {
        let mut variables = profile.beneath(given.clone())?.env;
        // These name copies of git's settings, which have gone with that policy.
        let names_copy =
            |name: &OsString| name == "GIT_CONFIG_GLOBAL" || name == "GIT_CONFIG_SYSTEM";
        variables.retain(|it| !names_copy(&it.0) || given.env.contains(it));
        given.env = variables;
    }
    given.grants.extend(everything);
    (given.network.factories).extend(Network::unrestricted().factories);
    Ok(given)
}

/// Adds to `policy` what `record` needs beyond what is `given`.
fn summarize(
    record: &Record,
    mut given: Policy,
    program: &OsString,
    policy: &mut PolicyText,
) -> Result<(), Failure> {
    let authority = |policy: Policy| Command::new(policy, program).authority();
    // What the run has removed can no longer be granted.
    given.grants.retain(|grant| grant.path.exists());
    let unaided = Grants::of(record, &authority(given.clone())?);
    let mut whole = given.clone();
    whole.grants.extend(unaided.grants());
    let fits = |profile: &Profile| {
        let with_profile = profile.beneath(whole.clone()).ok();
        let authority = with_profile.and_then(|policy| authority(policy).ok());
        authority.is_some_and(|authority| record.could_write_under(&authority))
    };
    for profile in profiles::used_by(record).into_iter().filter(fits) {
        policy.add("include", profile.name());
        given = profile.beneath(given)?;
    }
    Grants::of(record, &authority(given)?).add_to(policy);
    for flag in &record.flags() {
        policy.flag(flag);
        if let Flag::Http(rule) = flag {
            policy.note(format!("--http refused {rule}, which this policy allows"));
        }
    }
    if record.is_cut_short {
        policy.note("incomplete: the run used too many files to remember".to_owned());
    }
    Ok(())
}

/// Checks that `output` can be written, and returns the folder of the file that it will be.
fn folder_of(output: &Path) -> io::Result<Option<PathBuf>> {
    let absolute = std::path::absolute(output)?;
    let folder = absolute.parent().unwrap_or(&absolute).canonicalize()?;
    if absolute.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let changed = if absolute.exists() {
        &absolute
    } else {
        &folder
    };
    rustix::fs::access(changed, rustix::fs::Access::WRITE_OK)?;
    let is_plain = !absolute.is_symlink() && (absolute.is_file() || !absolute.exists());
    Ok(is_plain.then_some(folder))
}

/// Writes `output`, or on a full disk leaves it as it was. Part of a policy could pass for a whole one.
fn save(output: &Path, content: &str) -> io::Result<()> {
    let is_new = output.symlink_metadata().is_err();
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(output)?;
    if !file.metadata()?.is_file() {
        return file.write_all(content.as_bytes());
    }
    let length = content.len() as u64;
    let saved = match rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, length) {
        Err(full @ (Errno::NOSPC | Errno::DQUOT)) => Err(full.into()),
        _ => (file.write_all(content.as_bytes())).and_then(|()| file.set_len(length)),
    };
    if saved.is_err() && is_new {
        let _ = std::fs::remove_file(output);
    }
    saved
}

fn unwritable(output: &Path, cause: io::Error) -> Failure {
    let help = "give -o a file in a directory that you can write";
    Failure::unwritable(&text::plain(output), &cause, help)
}

fn quote(words: &[OsString]) -> String {
    let words: Vec<String> = words.iter().map(text::shell_word).collect();
    let line = words.join(" ");
    match line.char_indices().nth(MOST_QUOTED) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}
