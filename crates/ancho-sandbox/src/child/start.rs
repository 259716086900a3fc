//! Planning a run and launching it, under the first engine that this host allows.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use ancho_agent::{Agent, Family, Setup};
use ancho_limits::Enforcement;
use ancho_policy::{Engine, Intercept};
use ancho_sys::Errno;
use ancho_sys::signal::SignalSet;

use super::Child;
use super::failure::explain;
use crate::descriptors::Descriptors;
use crate::inspect::Origin;
use crate::keeper::{self, Failure, Janitor, Keeper, Orders, Stage, Step};
use crate::plan::{Plan, Planner, Scratch};
use crate::relay::Output;
use crate::{Command, Error, thread};

/// Why one attempt to launch came to nothing.
enum Unlaunched {
    /// Another engine or transport may do better.
    Failed(Failure),
    Refused(Error),
}

impl From<Failure> for Unlaunched {
    fn from(failure: Failure) -> Unlaunched {
        Unlaunched::Failed(failure)
    }
}

impl From<Error> for Unlaunched {
    fn from(error: Error) -> Unlaunched {
        Unlaunched::Refused(error)
    }
}

impl Child {
    pub(crate) fn start(command: Command) -> Result<Child, Error> {
        let mut child = Child::hold(command, SignalSet::default())?;
        child.release();
        Ok(child)
    }

    /// Does all but execute the program, which waits for [`Child::release`].
    pub(crate) fn hold(command: Command, blocked: SignalSet) -> Result<Child, Error> {
        let policy = &command.policy;
        if policy.limits.memory.is_some_and(|size| size.0 < 64 << 10) {
            return Err(
                Error::refused("no program can run in less than 64K of memory")
                    .with_help("a size without a unit is in bytes; write one such as 256M"),
            );
        }
        // First, while no descriptor of ancho's own can be mistaken for one to keep.
        let descriptors = Descriptors::gather(&command)?;
        let mut planner = Planner::new(&command, descriptors)?;
        let mut engine = policy.engine.unwrap_or(Engine::View);
        let mut is_traced = policy.intercept == Some(Intercept::Ptrace);
        // Trying is the one sure test: some hosts allow the namespaces and refuse the mounts.
        let mut child = loop {
            let failure = match attempt(&command, &mut planner, engine, is_traced, blocked) {
                Ok(child) => break child,
                Err(Unlaunched::Refused(error)) => return Err(error),
                Err(Unlaunched::Failed(failure)) => failure,
            };
            match failure.stage {
                Stage::Process | Stage::View
                    if policy.engine.is_none() && engine == Engine::View =>
                {
                    engine = Engine::Agent;
                }
                // No listener can be had.
                Stage::Filter if policy.intercept.is_none() && !is_traced => is_traced = true,
                _ => return Err(explain(failure, policy.engine, &command.program)),
            }
        };
        child.origin = Some(Origin {
            terms: planner.into_terms(),
            asks: command.audience.asks(),
            policy: command.policy,
        });
        Ok(child)
    }
}

fn attempt(
    command: &Command,
    planner: &mut Planner<'_>,
    engine: Engine,
    is_traced: bool,
    blocked: SignalSet,
) -> Result<Child, Unlaunched> {
    // Before planning, so that a host which refuses the namespaces costs no plan.
    let mut in_view = None;
    if engine == Engine::View {
        in_view = Some(Keeper::start(true)?);
    }
    let plan: Plan = planner.plan(engine, is_traced)?;
    let in_view = in_view.filter(|_| plan.engine == Engine::View);

    let mut cgroup_janitor = None;
    let enforcement = Enforcement::new(&command.policy.limits, plan.engine, |cgroup| {
        cgroup_janitor = Janitor::start(cgroup).ok();
        cgroup_janitor.is_some()
    });
    let mut bounds = None;
    if command.is_measured || enforcement.needs_meter() {
        let scratch = plan.scratch.as_ref().map(Scratch::path);
        let of_run = enforcement.bounds(memory_file_systems(&plan.orders), scratch);
        bounds = Some(of_run.map_err(|cause| Error::cannot("open the run's cgroup", cause))?);
    }

    // The agent's threads descend from this one, and have its confinement.
    let started = Instant::now();
    let (keeper, agent) = on_new_thread(move || {
        if let Some(ruleset) = &plan.agent_ruleset {
            keeper::allow_helpers(ruleset).map_err(Stage::Confine.failed())?;
            ruleset.enforce().map_err(Stage::Confine.failed())?;
        }
        // Without a view the keeper starts here, so that the program's Landlock domain is nested in
        // the agent's. That lets the agent read the program, and not the reverse.
        let mut keeper = in_view.map_or_else(|| Keeper::start(false), Ok)?;
        keeper.order(
            plan.orders,
            &plan.ruleset,
            plan.descriptors,
            blocked,
            bounds,
        )?;
        let agent = start_agent(&mut keeper, plan.agent, is_traced)?;
        Ok((keeper, agent))
    })?;
    thread::serve_names(&agent)?;
    Ok(Child {
        keeper,
        nesting: Some(plan.nesting),
        agent,
        engine: plan.engine,
        program: command.program.clone(),
        started,
        timeout: command.policy.limits.timeout,
        output: Output::start(plan.relays)?,
        enforcement,
        cgroup_janitor,
        origin: None,
        _record: None,
        scratch: plan.scratch,
    })
}

fn start_agent(keeper: &mut Keeper, setup: Setup, is_traced: bool) -> Result<Arc<Agent>, Failure> {
    // Only now, since the program needs a capability to give up those that root could regain.
    ancho_sys::privilege::drop_capabilities().map_err(Stage::Confine.failed())?;
    let confined = keeper.confined()?;
    let is_beneath_listener = confined.is_beneath_listener;
    let program = Family::children(keeper.pid().as_raw_pid()).pop();
    let agent = Agent::new(setup, Family::of(keeper.pid()), confined);
    if is_traced {
        let traced = agent.trace(program.ok_or(Errno::SRCH)?, is_beneath_listener);
        traced.map_err(Stage::Trace.failed())?;
    } else {
        let agent = Arc::clone(&agent);
        thread::spawn(move || agent.serve()).map_err(|_| Errno::AGAIN)?;
    }
    Ok(agent)
}

fn on_new_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Unlaunched> {
    let (sender, result) = mpsc::sync_channel(1);
    thread::spawn(move || _ = sender.send(work()))?;
    let lost = |_| Error::refused("the agent ended before the program started");
    Ok(result.recv().map_err(lost)??)
}

/// The paths of the view's own file systems, whose content is memory.
fn memory_file_systems(orders: &Orders) -> Vec<OsString> {
    let mut paths = Vec::new();
    for step in orders.view.iter().flat_map(|view| &view.steps) {
        if let Step::Create { kind, target, .. } = step
            && kind.as_c_str() == c"tmpfs"
        {
            let target = OsStr::from_bytes(target.to_bytes());
            paths.push(Path::new("/").join(target).into());
        }
    }
    paths
}
