//! Planning a run and launching it, under the first engine that this host allows.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use ancho_agent::{Agent, Family, Setup};
use ancho_policy::{Engine, Intercept};
use ancho_sys::Errno;
use ancho_sys::landlock::Ruleset;
use ancho_sys::launch::{self, Failure, Launched, Stage, View};
use ancho_sys::signal::SignalSet;

use super::Child;
use super::failure::explain;
use crate::descriptors::Descriptors;
use crate::inspect::Origin;
use crate::plan::{Ground, Plan, Planner};
use crate::relay::Output;
use crate::{Command, Error, thread};

/// A program that is confined and about to execute.
struct Started {
    launched: Launched,
    agent: Arc<Agent>,
    unserved: Option<OwnedFd>,
}

impl Child {
    /// Starts the program, for a caller who may be long in waiting for it.
    pub(crate) fn start(command: Command) -> Result<Child, Error> {
        let mut child = Child::start_unattended(command, SignalSet::default())?;
        child.start_threads().map(|()| child)
    }

    /// Starts the program, and leaves [`Child::start_threads`] to the caller.
    pub(crate) fn start_unattended(
        command: Command,
        signal_mask: SignalSet,
    ) -> Result<Child, Error> {
        let (engine, intercept) = (command.policy.engine, command.policy.intercept);
        // First, while no descriptor of ancho's own can be mistaken for one to keep.
        let descriptors = Descriptors::gather(&command)?;
        let mut planner = Planner::new(&command, descriptors)?;
        let mut attempt = |engine, is_traced| match Ground::prepare(engine, &command.policy.limits)
        {
            Ok(ground) => Child::launch(&command, planner.plan(ground, is_traced, signal_mask)?),
            Err(failure) => Ok(Err(failure)),
        };
        let mut launch = |engine| match attempt(engine, intercept == Some(Intercept::Ptrace))? {
            // No listener can be had.
            Err(failure) if failure.stage == Stage::Filter && intercept.is_none() => {
                attempt(engine, true)
            }
            launched => Ok(launched),
        };
        let launched = match launch(engine.unwrap_or(Engine::View))? {
            // Trying is the one sure test: some hosts allow the namespaces and refuse the mounts.
            Err(Failure {
                stage: Stage::Process | Stage::View,
                ..
            }) if engine.is_none() => launch(Engine::Agent)?,
            launched => launched,
        };
        let mut child = launched.map_err(|failure| explain(failure, engine, &command.program))?;
        child.origin = Some(Origin {
            terms: planner.into_terms(),
            asks: command.audience.asks(),
            policy: command.policy,
        });
        Ok(child)
    }

    fn launch(command: &Command, plan: Plan) -> Result<Result<Child, Failure>, Error> {
        let (started, mut scratch) = (Instant::now(), plan.scratch);
        let outcome = match plan.view {
            Some(view) if !plan.launch.is_traced => start_from_here(plan.launch, view, plan.agent),
            view => start_from_agent(plan.launch, view, plan.agent, plan.agent_ruleset)?,
        };
        let Started {
            launched,
            agent,
            unserved,
        } = match outcome {
            Ok(started) => started,
            Err(failure) => return Ok(Err(failure)),
        };
        if let Some(scratch) = scratch.as_mut().filter(|_| plan.engine != Engine::View) {
            // The keeper has left this process's group, and will remove the folder.
            scratch.janitor = None;
        }
        crate::thread::serve_names(&agent)?;
        Ok(Ok(Child {
            launched,
            nesting: Some(plan.nesting),
            agent,
            unserved,
            engine: plan.engine,
            program: command.program.clone(),
            started,
            timeout: command.policy.limits.timeout,
            output: Output::start(plan.relays)?,
            enforcement: plan.enforcement,
            origin: None,
            _record: None,
            scratch,
        }))
    }
}

fn failed(stage: Stage) -> impl Fn(Errno) -> Failure {
    move |errno| Failure { stage, errno }
}

/// A view needs nothing of the thread that launches it, so the agent's can wait for a call.
fn start_from_here(plan: launch::Plan, view: View, setup: Setup) -> Result<Started, Failure> {
    let mut launched = plan.launch(Some(view))?;
    let confined = launched.confined()?;
    let calls = rustix::io::fcntl_dupfd_cloexec(confined.listener.as_fd(), 3);
    Ok(Started {
        unserved: Some(calls.map_err(failed(Stage::Descriptors))?),
        agent: Agent::new(setup, Family::of(launched.keeper()), confined),
        launched,
    })
}

/// Without a view the program's Landlock domain must be nested in the agent's.
fn start_from_agent(
    plan: launch::Plan,
    view: Option<View>,
    setup: Setup,
    ruleset: Option<Ruleset>,
) -> Result<Result<Started, Failure>, Error> {
    let (report, reported) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let is_traced = plan.is_traced;
        let started = start_confined(plan, view, setup, ruleset);
        let agent = started.as_ref().ok().map(|it| Arc::clone(&it.agent));
        let _ = report.send(started);
        agent.iter().filter(|_| !is_traced).for_each(Agent::serve);
    })?;
    let started = reported.recv();
    started.map_err(|_| Error::refused("the agent ended before the program started"))
}

/// Confines the calling thread, which becomes the agent's first, and launches from it.
fn start_confined(
    plan: launch::Plan,
    view: Option<View>,
    setup: Setup,
    ruleset: Option<Ruleset>,
) -> Result<Started, Failure> {
    let enforced = ruleset.iter().try_for_each(Ruleset::enforce);
    enforced.map_err(failed(Stage::Confine))?;
    let is_traced = plan.is_traced;
    let mut launched = plan.launch(view)?;
    // Only now, since the program needs a capability to give up those that root could regain.
    ancho_sys::privilege::drop_capabilities().map_err(failed(Stage::Confine))?;
    let confined = launched.confined()?;
    let is_beneath_listener = confined.is_beneath_listener;
    let agent = Agent::new(setup, Family::of(launched.keeper()), confined);
    if is_traced {
        let program = Family::children(launched.keeper().as_raw_pid()).pop();
        program
            .ok_or(Errno::SRCH)
            .and_then(|program| agent.trace(program, is_beneath_listener))
            .map_err(failed(Stage::Trace))?;
        launched.release();
    }
    Ok(Started {
        launched,
        agent,
        unserved: None,
    })
}
