//! `ancho check`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::options::Options;
use crate::output::print;
use crate::script;

mod json;
mod plan;
mod words;

#[derive(Args)]
pub struct Check {
    /// Show how this host would enforce the policy: the mounts, the Landlock rules and the trapped calls
    #[arg(long)]
    plan: bool,
    /// Print JSON, also if the policy is refused
    #[arg(long)]
    json: bool,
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
        self.options.home.is_dry = true;
        let script = self.file.take_if(|file| is_script(file));
        if let Some(file) = self.file.take() {
            self.options.add_policy(file);
        }
        if self.json {
            let document = self.document(script.as_deref());
            let shown = document
                .as_ref()
                .map_or_else(json::of_failure, Value::clone);
            print(json::text(shown))?;
            return document.map(|_| 0);
        }
        if let Some(script) = script {
            refuse_plan_of_script(self.plan)?;
            return match ancho_script::check(&script) {
                Ok(description) => print(description).map(|()| 0),
                Err(error) => Ok(script::report(error)),
            };
        }
        let loaded = self.options.load()?;
        if self.plan {
            print(plan::Planned::new(loaded.policy, &self.command)?.text())?;
        } else {
            print(words::describe(&loaded))?;
        }
        Ok(0)
    }

    fn document(self, script: Option<&Path>) -> Result<Value, Failure> {
        if let Some(script) = script {
            refuse_plan_of_script(self.plan)?;
            let description = ancho_script::check(script).map_err(script::failure)?;
            return Ok(json!({ "description": description }));
        }
        let loaded = self.options.load()?;
        let mut document = json::of_policy(&loaded);
        if self.plan {
            document["plan"] = plan::Planned::new(loaded.policy, &self.command)?.to_json();
        }
        Ok(document)
    }
}

fn refuse_plan_of_script(wants_plan: bool) -> Result<(), Failure> {
    if wants_plan {
        let message = "a script has no one plan: each of its programs gets its own";
        return Err(Failure::new(message).with_help("use `ancho script --explain`"));
    }
    Ok(())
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
