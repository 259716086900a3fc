//! `ancho run`.

use std::ffi::OsString;

use ancho_sandbox::Command;
use clap::Args;

use crate::failure::{Failure, say};
use crate::options::Options;

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    options: Options,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(mut self) -> Result<u8, Failure> {
        let program = self.command.remove(0);
        let report = Command::new(self.options.load()?.policy, program)
            .args(self.command)
            .run_in_foreground()?;
        for path in &report.unsaved {
            let message = format!(
                "{path:?} was not saved: it was taken for a temporary file and never renamed"
            );
            say("warning", &message, Some("grant it with -w to keep it"));
        }
        report.die_if_interrupted();
        Ok(report.exit_code)
    }
}
