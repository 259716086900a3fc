//! `ancho check`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use clap::Args;

use crate::failure::Failure;
use crate::options::Options;
use crate::output::print;
use crate::script;

mod plan;
mod words;

#[derive(Args)]
pub struct Check {
    /// Show how this host would enforce the policy: the mounts, the Landlock rules and the trapped calls
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    options: Options,
    /// A policy file, a profile, or a script (.amb or .cap)
    #[arg(required_unless_present = "plan")]
    file: Option<PathBuf>,
    /// With --plan, the program to plan for, which is not run
    #[arg(last = true, requires = "plan", value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Check {
    pub fn run(mut self) -> Result<u8, Failure> {
        if let Some(file) = self.file {
            if is_script(&file) {
                return check_script(&file, self.plan);
            }
            self.options.add_policy(file);
        }
        let loaded = self.options.load()?;
        if self.plan {
            print(plan::describe(loaded.policy, &self.command)?)?;
        } else {
            print(words::describe(&loaded))?;
        }
        Ok(0)
    }
}

fn check_script(file: &Path, wants_plan: bool) -> Result<u8, Failure> {
    if wants_plan {
        let message = "a script has no one plan: each of its programs gets its own";
        return Err(Failure::new(message).with_help("use `ancho script --explain`"));
    }
    match ancho_script::check(file) {
        Ok(description) => print(description).map(|()| 0),
        Err(error) => Ok(script::report(error)),
    }
}

/// Goes by the name or, as a script that is run by its `#!` line may lack one, by `#lang`.
fn is_script(path: &Path) -> bool {
    let names_a_language = |file: File| {
        let lines = BufReader::new(file.take(4096)).lines().take(2);
        lines.map_while(Result::ok).any(|line| {
            line.trim_start_matches('\u{feff}')
                .split_whitespace()
                .next()
                == Some("#lang")
        })
    };
    path.extension()
        .is_some_and(|end| end == "amb" || end == "cap")
        || path.is_file() && File::open(path).is_ok_and(names_a_language)
}
