//! `ancho check`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use ancho_policy::Policy;
use clap::Args;

use crate::failure::Failure;
use crate::output::print;
use crate::script;

mod words;

#[derive(Args)]
pub struct Check {
    /// A policy file, a profile, or a script (.amb or .cap)
    file: PathBuf,
}

impl Check {
    pub fn run(self) -> Result<u8, Failure> {
        if !is_script(&self.file) {
            let loaded = ancho_config::load(Policy::default(), &[&self.file])?;
            return print(words::describe(&loaded)).map(|()| 0);
        }
        match ancho_script::check(&self.file) {
            Ok(description) => print(description).map(|()| 0),
            Err(error) => Ok(script::report(error)),
        }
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
