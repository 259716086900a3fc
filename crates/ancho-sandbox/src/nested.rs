//! Both ends of `ancho run` inside a sandbox, joined to `ancho-nest`.

use std::sync::Arc;
use std::time::Instant;

use ancho_explain::watch::Audience;
use ancho_nest::{Client, Ending, NestedRun};
use ancho_policy::Engine;
use ancho_proxy_link::Link;
use ancho_sys::channel::Channel;

use crate::program::Program;
use crate::{Child, Command, Error, Limit, Report};

/// Runs a nested program for `client`, in sight of the outer sandbox's `audience`.
pub(crate) fn serve(
    run: NestedRun,
    client: &Client<'_>,
    audience: &Audience,
    proxy: &Arc<Link>,
) -> Result<Ending, Error> {
    if audience.asks() {
        let message = "cannot start a sandbox inside this one: it would escape the outer --ask";
        return Err(Error::refused(message)
            .with_help("run the program directly, or leave that out of the outer ancho"));
    }
    let command = Command {
        arguments: run.arguments,
        audience: audience.clone(),
        descriptors: run.descriptors,
        nested: Some(run.nested),
        proxy: Arc::clone(proxy),
        ..Command::new(run.policy, run.program)
    };
    let mut child = Child::hold(command, Default::default())?;
    child.release();
    client.attend(child.job());
    child.kill();
    let report = child.wait()?;
    let limits = report.limits.iter();
    let limits = limits.map(|it| (it.limit, it.mechanism, it.ended_the_run));
    Ok(Ending {
        verdict: report.verdict,
        exit_code: report.exit_code,
        limits: limits.collect(),
        unsaved: report.unsaved.into_iter().map(Into::into).collect(),
        killed: report.killed,
    })
}

/// Has the `outer` ancho run `command`.
pub(crate) fn run(command: &Command, outer: &Channel) -> Result<Report, Error> {
    if !command.audience.is_empty() {
        return Err(ancho_nest::unsupported("--explain, --log, --ask or learn"));
    }
    let started = Instant::now();
    let program = Program::resolve(command)?;
    let asked = ancho_nest::Program {
        policy: &command.policy,
        requests: &program.requests,
        directory: &program.directory,
        path: &program.path,
        arguments: &command.arguments,
        environment: &program.environment,
        descriptors: program.descriptors.numbered().collect(),
        nests: program.nests,
    };
    let ending = ancho_nest::run(outer, &asked)?;
    let enforced =
        |(limit, by, ended): (Limit, _, _)| limit.enforced(&command.policy.limits, by, ended);
    Ok(Report {
        emulation: crate::Emulation::without("the sandbox is nested in another"),
        verdict: ending.verdict,
        exit_code: ending.exit_code,
        engine: Engine::Agent,
        wall_time: started.elapsed(),
        usage: None,
        limits: ending.limits.into_iter().filter_map(enforced).collect(),
        unsaved: ending.unsaved.into_iter().map(Into::into).collect(),
        killed: ending.killed,
        interrupted: false,
    })
}
