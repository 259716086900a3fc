//! `ancho script`.

use std::ffi::OsString;
use std::path::Path;

use clap::Args;

use crate::failure::Failure;
use crate::options::EngineChoice;
use crate::output::remark;

/// The status of a script that has an error or is stopped by one.
const FAILED: u8 = 1;

#[derive(Args)]
pub struct Script {
    /// Describe each sandbox, and what it was denied
    #[arg(long)]
    explain: bool,
    /// Grant each privilege that a contract lacks, and list them all at the end; only for a script that you trust
    #[arg(long)]
    debug: bool,
    /// How to enforce the sandboxes
    #[arg(long)]
    engine: Option<EngineChoice>,
    /// The ambient script, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "FILE")]
    command: Vec<OsString>,
}

impl Script {
    pub fn run(mut self) -> u8 {
        let file = self.command.remove(0);
        let mut options = ancho_script::Options::default();
        options.arguments = self.command;
        options.explain = self.explain;
        options.debug = self.debug;
        options.foreground = true;
        options.engine = self.engine.and_then(EngineChoice::engine);
        ancho_script::run(Path::new(&file), options).unwrap_or_else(report)
    }
}

/// A script's error, as a failure of ancho's.
pub fn failure(error: ancho_script::Error) -> Failure {
    let text = error.to_string();
    Failure {
        status: FAILED,
        ..Failure::new(text.strip_prefix("error: ").unwrap_or(&text))
    }
}

/// Prints a script's error, and returns the status.
pub fn report(error: ancho_script::Error) -> u8 {
    remark(&format!("{error}\n"));
    FAILED
}
