//! `ancho run`.

use std::ffi::OsString;
use std::path::PathBuf;

use ancho_sandbox::Command;
use clap::Args;

use crate::failure::{Failure, say};
use crate::options::Options;
use crate::report::{self, ReportFile};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    options: Options,
    /// Write how the run ended and what it used to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(mut self) -> Result<u8, Failure> {
        let program = self.command.remove(0);
        let mut policy = self.options.load()?.policy;
        let file = self
            .report
            .map(|path| ReportFile::create(path, &mut policy));
        let command = Command::new(policy, program).args(self.command);
        let report = report::run(command, file.transpose()?)?;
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
