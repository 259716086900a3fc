//! Both ends of `ancho run` inside a sandbox, joined to `ancho-nest`.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use ancho_agent::{EntryLock, Supervisor};
use ancho_nest::{Client, Launcher, Nest, NestedRun, Outer};
use ancho_plan::requests::Requests;
use ancho_plan::{Environment, Plan, Traps};
use ancho_policy::Engine;
use ancho_sys::channel::Channel;
use ancho_sys::signal::SignalSet;
use serde::{Deserialize, Serialize};

use crate::foreground::PASSED_ON;
use crate::program::Program;
use crate::watch::Audience;
use crate::{Child, Command, Error, Limit, Mechanism, Report, Verdict};

/// What a nested run is planned from, in place of its policy's paths. See [`NestedRun`].
#[derive(Debug)]
pub(crate) struct Nested {
    pub(crate) requests: Requests,
    pub(crate) environment: Environment,
    pub(crate) directory: PathBuf,
    pub(crate) view: Option<Arc<OwnedFd>>,
    pub(crate) entries: EntryLock,
    pub(crate) scratch: Option<PathBuf>,
    count: Arc<AtomicUsize>,
}

/// What the inner ancho is told of its run.
#[derive(Serialize, Deserialize)]
struct Ending {
    verdict: Verdict,
    exit_code: u8,
    /// Each limit, what enforced it, and whether it ended the run.
    limits: Vec<(Limit, Mechanism, bool)>,
    unsaved: Vec<std::ffi::OsString>,
    killed: Vec<String>,
}

/// Runs nested programs in sight of the outer sandbox's audience.
struct Beside(Audience);

impl Launcher for Beside {
    type Ending = Ending;

    fn run(&self, run: NestedRun, client: &Client<'_>) -> Result<Ending, Error> {
        if self.0.asks() {
            return Err(Error::refused(
                "cannot start a sandbox inside this one: it would escape the outer --ask",
            )
            .with_help("run the program directly, or leave that out of the outer ancho"));
        }
        let mut command = Command::new(run.policy, run.program);
        command.arguments = run.arguments;
        command.audience = self.0.clone();
        for (number, fd, rights) in run.descriptors {
            command = command.descriptor(number, fd, rights);
        }
        command.nested = Some(Nested {
            requests: run.requests,
            environment: run.environment,
            directory: run.directory,
            view: run.view,
            entries: run.entries,
            scratch: run.scratch,
            count: run.count,
        });
        let child = Child::start(command)?;
        while let Some(signal) = client.next_signal(child.keeper.ended()) {
            child.keeper.signal(signal);
        }
        child.kill();
        let report = child.wait()?;
        let limits = report.limits.iter();
        Ok(Ending {
            verdict: report.verdict,
            exit_code: report.exit_code,
            limits: limits
                .map(|it| (it.limit, it.mechanism, it.ended_the_run))
                .collect(),
            unsaved: report.unsaved.into_iter().map(Into::into).collect(),
            killed: report.killed,
        })
    }
}

/// The nest of a sandbox that may have one. It takes the plan's items.
pub(crate) fn open(
    command: &Command,
    requests: &Requests,
    plan: &mut Plan,
) -> Option<(Nest, Supervisor)> {
    let traps = plan.traps();
    if !traps.contains(Traps::NESTING) {
        return None;
    }
    let outer = Outer {
        items: std::mem::take(&mut plan.items),
        has_view: plan.engine == Engine::View,
        denials: requests.denials.clone(),
        aliases: requests.aliases.clone(),
        scratch: plan.scratch.clone(),
    };
    let count = command.nested.as_ref().map(|it| Arc::clone(&it.count));
    let (appends, launcher) = (
        traps.contains(Traps::APPEND),
        Beside(command.audience.clone()),
    );
    Some(Nest::open(
        outer,
        &command.policy,
        appends,
        count.unwrap_or_default(),
        launcher,
    ))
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
    let ending: Ending = ancho_nest::run(outer, &asked, SignalSet::of(&PASSED_ON))?;
    let enforced =
        |(limit, by, ended): (Limit, _, _)| limit.enforced(&command.policy.limits, by, ended);
    Ok(Report {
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
