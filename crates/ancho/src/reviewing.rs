//! The flags that hold a run's changes back: `--review`, `--dry-run` and `--continue`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use ancho_policy::Policy;
use ancho_review::{Held, Review, Selection};
use ancho_sandbox::{Command, Report};
use clap::Args;
use rustix::termios::{self, LocalModes, OptionalActions};

use crate::failure::Failure;
use crate::output::remark;
use crate::reviews::{self, counted};

#[derive(Args)]
pub struct Reviewing {
    /// Hold every change back, to be applied or discarded later
    #[arg(long)]
    review: bool,
    /// Hold every change back, list the changes, and drop them
    #[arg(long, conflicts_with_all = ["review", "resume"])]
    dry_run: bool,
    /// Add to the kept review ID, or to the newest that was started in this directory
    #[arg(long = "continue", value_name = "ID", num_args = 0..=1, require_equals = true,
        default_missing_value = NEWEST)]
    resume: Option<String>,
}

/// Stands for an ID.
const NEWEST: &str = "newest";

/// A run whose changes are held back.
pub struct Session {
    held: Held,
    is_dry: bool,
}

impl Reviewing {
    /// These flags, or without any what the policy's files ask for, in a run that `asks` or not.
    pub fn over(mut self, files: &ancho_config::Loaded, asks: bool) -> Result<Reviewing, Failure> {
        if !self.is_on() {
            (self.review, self.dry_run) = (files.review, files.dry_run);
            self.resume = files.resume.clone().filter(|_| !files.dry_run);
        }
        if !self.is_on() {
            return Ok(self);
        } else if asks {
            return Err(
                Failure::new("cannot hold back the changes to what --ask grants")
                    .with_help("use --explain to find the grants, and then --review"),
            );
        } else if !matches!(ancho_nest::connect(), Ok(None)) {
            return Err(Failure::new("cannot hold changes back inside a sandbox")
                .with_help("give --review to the outer ancho"));
        }
        Ok(self)
    }

    pub fn is_on(&self) -> bool {
        self.review || self.dry_run || self.resume.is_some()
    }

    /// Holds back all that `policy` can change, if a flag asks for that, but for what ancho keeps for it.
    pub fn start(
        self,
        policy: &mut Policy,
        words: &[OsString],
        kept: &ancho_config::Kept,
    ) -> Result<Option<Session>, Failure> {
        if !self.is_on() {
            return Ok(None);
        }
        let mut held = match self.resume.as_deref() {
            Some(id) => reviews::find(Some(id).filter(|id| *id != NEWEST))?.resume(words)?,
            None => reviews::store()?.begin(words, self.dry_run)?,
        };
        let covered = held.cover(policy, &kept.stored).map_err(Failure::from);
        if let Err(failure) = covered.and_then(|()| Ok(kept.make_held_home(policy)?)) {
            let _ = held.finish();
            return Err(failure);
        }
        let is_dry = self.dry_run;
        Ok(Some(Session { held, is_dry }))
    }
}

impl Session {
    pub fn id(&self) -> &str {
        self.held.review().id()
    }

    pub fn attach(&self, command: Command) -> Command {
        match self.held.hooks() {
            Some(hooks) => command.on_overlays(hooks),
            None => command,
        }
    }

    /// Lists the changes, and on a terminal asks what is to become of them. Without a `report`, the
    /// program did not start.
    pub fn finish(self, report: Option<&Report>) {
        let (review, changes) = match self.held.finish() {
            Ok(finished) => finished,
            Err(error) => {
                Failure::from(error).report();
                return;
            }
        };
        if changes.is_empty() {
            if report.is_some() {
                remark("no changes\n");
            }
            return;
        }
        let (id, count) = (review.id(), counted(changes.len()));
        if self.is_dry {
            remark(&format!(
                "{}dry run: dropped {count}\n",
                review.listing(&changes)
            ));
            return;
        }
        remark(&review.summary(&changes));
        let may_ask = report.is_some() && is_before_a_person();
        if !(may_ask && is_settled_by_asking(&review, &count)) {
            remark(&format!(
                "kept {count} as review {id}\n  \
                 help: `ancho diff {id}` shows it; then `ancho apply {id}` or `ancho discard {id}`\n"
            ));
        }
    }
}

fn is_before_a_person() -> bool {
    let is_in_foreground = termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
    is_in_foreground && io::stderr().is_terminal()
}

/// Asks until the review has been applied or discarded, or is to be kept.
fn is_settled_by_asking(review: &Review, count: &str) -> bool {
    loop {
        let question = format!("{count}: diff, apply, keep or discard? [keep] ");
        let settled = match ask(&question).unwrap_or_default().trim() {
            "" | "k" | "keep" => return false,
            "a" | "apply" => reviews::apply(review, &Selection::default()).map(|()| true),
            "discard" => reviews::discard(review).map(|()| true),
            "d" | "diff" => {
                let show = |text: &[u8]| {
                    remark(&String::from_utf8_lossy(text));
                    Ok(())
                };
                reviews::diff(review, true, show).map(|()| false)
            }
            _ => Ok(false),
        };
        match settled {
            Ok(true) => return true,
            Ok(false) => {}
            Err(failure) => _ = failure.report(),
        }
    }
}

/// Reads a line that is typed after `question` has been put, whatever modes the program has left.
fn ask(question: &str) -> io::Result<String> {
    let original = termios::tcgetattr(io::stdin())?;
    let mut modes = original.clone();
    modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
    modes.input_modes |= termios::InputModes::ICRNL;
    // This drops what was typed for the program, and what it has had the terminal send back.
    termios::tcsetattr(io::stdin(), OptionalActions::Flush, &modes)?;
    remark(question);
    // One read of a terminal gives one line, and leaves the next to be dropped.
    let mut line = [0; 64];
    let length = rustix::io::read(io::stdin(), &mut line);
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &original)?;
    let line = String::from_utf8_lossy(&line[..length?]).into_owned();
    if !line.ends_with('\n') {
        remark("\n");
    }
    Ok(line)
}
