//! Starts a program in its sandbox, and waits for it.

use std::sync::Arc;

use ancho_sandbox::watch::text::plain;
use ancho_sandbox::watch::{Denial, Explanation};
use ancho_sandbox::{Command, ErrorKind, Report, Verdict};

use super::signals;
use crate::fault::{Fault, Result, say};

const TIMED_OUT: u8 = 124;

/// Runs the command, and then says in one piece what it had and what it was denied.
pub fn explain(command: Command, mut text: String) -> Result<u8> {
    let explanation = Arc::new(Explanation::default());
    let status = launch(command.observe(explanation.clone()));
    for (Denial { access, .. }, _) in explanation.denials() {
        text += &format!(
            "  denied: {} could not {}\n",
            plain(&access.name),
            access.act
        );
    }
    say(&text);
    status
}

/// Runs the command, and gives its exit status.
pub fn launch(command: Command) -> Result<u8> {
    match signals::run(command).inspect(tell_losses) {
        // `timeout` sets both limits, and a busy program reaches them together.
        Ok(report) if report.verdict == Verdict::Cpu => Ok(TIMED_OUT),
        Ok(report) => Ok(report.exit_code),
        Err(error) if error.kind() == ErrorKind::Refused => {
            let fault = Fault::new(error.to_string());
            match error.help() {
                Some(help) => Err(fault.help(help)),
                None => Err(fault),
            }
        }
        Err(error) => {
            say(&format!("warning: {error}\n"));
            Ok(error.exit_code())
        }
    }
}

fn tell_losses(report: &Report) {
    if !report.killed.is_empty() {
        let names = &report.killed;
        say(&format!(
            "warning: killed what the program left running: {names:?}\n"
        ));
    }
    for path in &report.unsaved {
        say(&format!(
            "warning: a file outside the grants was not saved, and is kept as {path:?}\n"
        ));
    }
}
