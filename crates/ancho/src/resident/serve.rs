//! `ancho serve`.

use std::time::Duration;

use ancho_sandbox::Report;
use ancho_serve::Sandbox;
use ancho_serve::rpc::{self, PolicyText};
use clap::Args;

use crate::failure::Failure;
use crate::report;
use crate::run::Settings;

/// How long the client has to read the answers that it is owed when the sandbox ends.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    settings: Settings,
}

impl Serve {
    pub fn run(mut self) -> Result<u8, Failure> {
        let Some(start) = rpc::Start::read() else {
            return Ok(0);
        };
        let refuse = |failure: Failure, policy: Option<&PolicyText>| {
            let (key, message) = policy.and_then(|it| it.blame(&failure.message)).unzip();
            start.refuse(
                message.unwrap_or(&failure.message),
                failure.help.as_deref(),
                key,
            );
            Ok(failure.status)
        };
        let policy = match PolicyText::new(&start.policy) {
            Ok(policy) => policy,
            Err(error) => return refuse(error.into(), None),
        };
        if !start.policy.is_empty() {
            self.settings.options.add_policy(policy.path());
        }
        let request = start.clone();
        let sandbox = Sandbox::new(move |sandbox| request.serve(sandbox))?;
        let outcome: Result<Report, Failure> =
            match super::keep(&sandbox, self.settings, start.collects_denials) {
                Err(failure) if !sandbox.has_started() => return refuse(failure, Some(&policy)),
                outcome => outcome,
            };
        let ending = super::finish(&sandbox, outcome.as_ref(), PATIENCE);
        rpc::announce_end(ending, report::document(outcome.as_ref()));
        outcome.map(|report| report.exit_code)
    }
}
