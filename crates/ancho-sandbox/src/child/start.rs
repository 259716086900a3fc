//! Planning a run and launching it, under the first engine that this host allows.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use ancho_agent::{Agent, Family, Setup};
use ancho_limits::Enforcement;
use ancho_plan::host::Kernel;
use ancho_plan::{Plan, Traps};
use ancho_policy::{Engine, Intercept};
use ancho_rules::Chain;
use ancho_sys::Errno;
use ancho_sys::signal::SignalSet;

use super::Child;
use super::failure::explain;
use crate::inspect::Origin;
use crate::keeper::{self, Failure, Janitor, Keeper, Stage};
use crate::launch::Launch;
use crate::program::Program;
use crate::relay::Output;
use crate::scratch::Scratch;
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
        let mut program = Program::resolve(&command)?;
        let kernel = Kernel::probe()?;
        let rules = ancho_rules::Chain::start(&policy.rules)?;
        let mut engine = policy.engine.unwrap_or(Engine::View);
        let mut is_traced = policy.intercept == Some(Intercept::Ptrace);
        // Trying is the one sure test: some hosts allow the namespaces and refuse the mounts.
        let mut child = loop {
            let failure = match attempt(
                &command,
                &mut program,
                kernel,
                &rules,
                engine,
                is_traced,
                blocked,
            ) {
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
            requests: program.requests,
            asks: command.audience.asks(),
            policy: command.policy,
        });
        Ok(child)
    }
}

fn attempt(
    command: &Command,
    program: &mut Program,
    kernel: Kernel,
    rules: &Chain,
    engine: Engine,
    is_traced: bool,
    blocked: SignalSet,
) -> Result<Child, Unlaunched> {
    // Before planning, so that a host which refuses the namespaces costs no plan.
    let mut in_view = None;
    if engine == Engine::View {
        in_view = Some(Keeper::start(true)?);
    }
    let (mut plan, scratch) = plan_with_scratch(command, program, kernel, engine)?;
    plan.trap(rules.traps(), "rules");
    if is_traced {
        plan.trap(Traps::TRACED, "interception by ptrace");
    }
    let engine = plan.engine;
    let in_view = in_view.filter(|_| engine == Engine::View);

    let mut cgroup_janitor = None;
    let enforcement = Enforcement::new(&command.policy.limits, engine, |cgroup| {
        cgroup_janitor = Janitor::start(cgroup).ok();
        cgroup_janitor.is_some()
    });
    let mut bounds = None;
    if command.is_measured || enforcement.needs_meter() {
        let in_memory = plan.private_mounts().map(Into::into).collect();
        let of_run = enforcement.bounds(in_memory, plan.scratch.as_deref());
        bounds = Some(of_run.map_err(|cause| Error::cannot("open the run's cgroup", cause))?);
    }

    let launch = Launch::new(command, program, &kernel, rules, plan)?;

    // The agent's threads descend from this one, and have its confinement.
    let started = Instant::now();
    let (keeper, agent) = on_new_thread(move || {
        if let Some(ruleset) = &launch.agent_ruleset {
            keeper::allow_helpers(ruleset).map_err(Stage::Confine.failed())?;
            ruleset.enforce().map_err(Stage::Confine.failed())?;
        }
        // Without a view the keeper starts here, so that the program's Landlock domain is nested in
        // the agent's. That lets the agent read the program, and not the reverse.
        let mut keeper = in_view.map_or_else(|| Keeper::start(false), Ok)?;
        keeper.order(
            launch.orders,
            &launch.ruleset,
            launch.descriptors,
            blocked,
            bounds,
        )?;
        let agent = start_agent(&mut keeper, launch.agent)?;
        Ok((keeper, agent))
    })?;
    thread::serve_names(&agent)?;
    Ok(Child {
        keeper,
        nest: launch.nest,
        agent,
        engine,
        program: command.program.clone(),
        started,
        timeout: command.policy.limits.timeout,
        output: Output::start(launch.relays)?,
        enforcement,
        cgroup_janitor,
        origin: None,
        _record: None,
        scratch,
    })
}

fn start_agent(keeper: &mut Keeper, setup: Setup) -> Result<Arc<Agent>, Failure> {
    // Only now, since the program needs a capability to give up those that root could regain.
    ancho_sys::privilege::drop_capabilities().map_err(Stage::Confine.failed())?;
    let confined = keeper.confined()?;
    let is_beneath_listener = confined.is_beneath_listener;
    let program = Family::children(keeper.pid().as_raw_pid()).pop();
    let agent = Agent::new(setup, Family::of(keeper.pid()), confined);
    let started = agent.start(program.ok_or(Errno::SRCH)?, is_beneath_listener);
    started.map_err(Stage::Trace.failed())?;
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

/// Plans the run and makes its scratch directory: in `TMPDIR`, or failing that in `/dev/shm`.
fn plan_with_scratch(
    command: &Command,
    program: &mut Program,
    kernel: Kernel,
    engine: Engine,
) -> Result<(Plan, Option<Scratch>), Error> {
    let mut plan_in = |parent: &Path| {
        let scratch = Scratch::name(parent, &mut program.resolver)?;
        program.plan(command, kernel, engine, &scratch)
    };
    let outer = command.nested.as_ref().and_then(|it| it.scratch.clone());
    let plan = plan_in(&outer.unwrap_or_else(std::env::temp_dir))?;
    match Scratch::make(&plan) {
        Ok(scratch) => Ok((plan, scratch)),
        Err(first) => {
            let plan = plan_in(Path::new("/dev/shm"))?;
            let scratch = Scratch::make(&plan).map_err(|_| first)?;
            Ok((plan, scratch))
        }
    }
}
