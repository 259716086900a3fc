//! Sandboxes that stay up: `ancho start`, `exec`, `list`, `stop` and `serve`.

mod exec;
mod list;
mod serve;
mod start;
mod streams;

use std::sync::Arc;
use std::time::Duration;

use ancho_sandbox::Report;
use ancho_serve::{Ending, Facts, Sandbox};

pub use self::exec::Exec;
pub use self::list::List;
pub use self::serve::Serve;
pub use self::start::{Start, Stop};
use crate::failure::Failure;
use crate::run::Settings;

/// If this process is the server of a sandbox, serves, and returns the status to exit with.
pub fn serve_if_asked() -> Option<u8> {
    let is_server = std::env::args_os().next()? == ancho_serve::inside::SERVER;
    is_server.then(|| ancho_serve::inside::serve().map_or(Failure::REFUSED, |()| 0))
}

/// Runs the server of `sandbox` as `ancho run` would run a program, until it ends.
fn keep(
    sandbox: &Arc<Sandbox>,
    settings: Settings,
    collects_denials: bool,
) -> Result<Report, Failure> {
    let own = std::env::current_exe();
    let own =
        own.map_err(|cause| Failure::new(format!("cannot find ancho's own program: {cause}")))?;
    let report = settings.run(&[own.into()], |mut command, options| {
        if options.asks {
            let message = "cannot use --ask: a sandbox that stays up has no terminal";
            return Err(Failure::new(message)
                .with_help("use --explain, which lists each command's denials"));
        }
        let facts = Facts {
            collects_denials: collects_denials || options.explains,
            review: options.review,
        };
        if facts.collects_denials {
            command = command.observe(options.hidden.observer(sandbox.clone()));
        }
        Ok(sandbox.attach(command, facts)?)
    })?;
    if !sandbox.has_started() {
        let (verdict, status) = (report.verdict, report.exit_code);
        let message = format!("the sandbox ended as it started ({verdict}, status {status})");
        return Err(Failure::new(message)
            .with_help("its limits and rules must let ancho's own program run in it"));
    }
    Ok(report)
}

/// Tells the callers of `sandbox` of its `outcome`, and gives them `patience` to hear.
fn finish<'a>(
    sandbox: &'a Sandbox,
    outcome: Result<&Report, &Failure>,
    patience: Duration,
) -> &'a Ending {
    let limit = outcome.ok().and_then(|report| {
        let fatal = report.limits.iter().find(|it| it.ended_the_run)?;
        Some(format!("--{} {}", fatal.limit, fatal.amount))
    });
    let (verdict, exit_code) = match outcome {
        Ok(report) => (report.verdict, report.exit_code),
        Err(failure) => (ancho_sandbox::Verdict::Signaled, failure.status),
    };
    sandbox.finish(verdict, exit_code, limit, patience)
}
