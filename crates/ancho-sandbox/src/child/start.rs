//! Planning a run and launching it, under the first engine that this host allows.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use ancho_agent::{Agent, Family, Setup};
use ancho_errors::{Failure, Stage};
use ancho_limits::Enforcement;
use ancho_plan::host::Kernel;
use ancho_plan::{Plan, Traps};
use ancho_policy::{Engine, Intercept};
use ancho_rules::Chain;
use ancho_sys::Errno;
use ancho_sys::signal::SignalSet;
use rustix::process::Pid;

use super::Child;
use crate::inspect::Origin;
use crate::keeper::{self, Janitor, Keeper};
use crate::launch::Launch;
use crate::program::Program;
use crate::relay::Output;
use crate::scratch::Scratch;
use crate::{Command, Error, network, thread};

/// What differs between two attempts to launch.
#[derive(Clone, Copy)]
struct Means {
    engine: Engine,
    is_traced: bool,
}

impl Child {
    /// Does all but execute the program, which waits for [`Child::release`].
    pub(crate) fn hold(mut command: Command, blocked: SignalSet) -> Result<Child, Error> {
        let policy = &command.policy;
        if policy.limits.memory.is_some_and(|size| size.0 < 64 << 10) {
            return Err(
                Error::refused("no program can run in less than 64K of memory")
                    .with_help("a size without a unit is in bytes; write one such as 256M"),
            );
        }
        let mut program = Program::resolve(&command)?;
        let certificates = network::link(&mut command, &mut program)?;
        let policy = &command.policy;
        let kernel = Kernel::probe()?;
        let rules = ancho_rules::Chain::start(&policy.rules)?;
        let mut means = Means {
            engine: policy.engine.unwrap_or(Engine::View),
            is_traced: policy.intercept == Some(Intercept::Ptrace),
        };
        // Trying is the one sure test: some hosts allow the namespaces and refuse the mounts.
        let mut child = loop {
            if means.is_traced {
                program.obstacle = Some("calls reach the agent by ptrace");
            }
            let error = match attempt(&command, &mut program, kernel, &rules, means, blocked) {
                Ok(child) => break child,
                Err(error) => error,
            };
            let may_leave_view = policy.engine.is_none() && means.engine == Engine::View;
            let may_trace = policy.intercept.is_none() && !means.is_traced;
            match error.stage() {
                Some(Stage::Process | Stage::View) if may_leave_view => {
                    means.engine = Engine::Agent
                }
                // No listener can be had.
                Some(Stage::Filter) if may_trace => means.is_traced = true,
                Some(Stage::Trace) if program.obstacle.is_none() => {
                    program.obstacle = Some("this host does not let ancho trace the program")
                }
                _ => return Err(error),
            }
        };
        child._certificates = certificates;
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
    Means { engine, is_traced }: Means,
    blocked: SignalSet,
) -> Result<Child, Error> {
    if is_traced && !cfg!(target_arch = "x86_64") {
        return Err(
            Error::refused("cannot intercept calls by ptrace on this processor").with_help(
                "leave out --intercept, and run ancho beneath no other seccomp listener",
            ),
        );
    }
    let explain = |failure: Failure| failure.explain(command.policy.engine, &command.program);
    // Before planning, so that a host which refuses the namespaces costs no plan.
    let mut in_view = None;
    if engine == Engine::View {
        in_view = Some(Keeper::start(true).map_err(explain)?);
    }
    let (mut plan, scratch) = plan_with_scratch(command, program, kernel, engine)?;
    if let Some(scratch) = &scratch {
        program.accounts.write(scratch.path())?;
    }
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

    let launch = Launch::new(command, program, &kernel, rules, plan, blocked, bounds)?;

    // The agent's threads descend from this one, and have its confinement.
    let started = Instant::now();
    let launched = thread::run(move || {
        if let Some(ruleset) = &launch.agent_ruleset {
            keeper::allow_helpers(ruleset).map_err(Stage::Confine.failed())?;
            ruleset.enforce().map_err(Stage::Confine.failed())?;
        }
        // Without a view the keeper starts here, so that the program's Landlock domain is nested in
        // the agent's. That lets the agent read the program, and not the reverse.
        let keeper = in_view.map_or_else(|| Keeper::start(false), Ok)?;
        keeper.order(launch.orders, &launch.ruleset, launch.descriptors)?;
        start_agent(keeper, launch.agent)
    })?;
    let (keeper, agent, pid) = launched.map_err(explain)?;
    if let Some(name_server) = agent.setup().network.name_server() {
        thread::spawn(name_server)?;
    }
    if engine != Engine::View {
        thread::spawn(agent.ipc.queues.opener())?;
    }
    let timeout = command.policy.limits.timeout;
    Ok(Child {
        keeper,
        nest: launch.nest,
        agent,
        emulation: launch.emulation,
        engine,
        program: command.program.clone(),
        pid,
        deadline: timeout.and_then(|timeout| started.checked_add(timeout)),
        output: Output::start(launch.relays)?,
        enforcement,
        cgroup_janitor,
        origin: None,
        _record: None,
        _certificates: None,
        scratch,
    })
}

/// Returns the program's process number too.
fn start_agent(mut keeper: Keeper, setup: Setup) -> Result<(Keeper, Arc<Agent>, Pid), Failure> {
    // Only now, since the program needs a capability to give up those that root could regain.
    ancho_sys::privilege::drop_capabilities().map_err(Stage::Confine.failed())?;
    let confined = keeper.confined(setup.table.traps().contains(Traps::TRACED))?;
    let is_beneath_listener = confined.is_beneath_listener;
    let program = Family::children(keeper.pid().as_raw_pid()).pop();
    let program = program.and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
    let agent = Agent::new(setup, Family::of(keeper.pid()), confined);
    let started = agent.start(program.as_raw_pid(), is_beneath_listener);
    started.map_err(Stage::Trace.failed())?;
    Ok((keeper, agent, program))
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
    let make = |plan: &Plan| {
        let create = |path| Scratch::create(path, &plan.directories);
        plan.scratch.clone().map(create).transpose()
    };
    let outer = command.nested.as_ref().and_then(|it| it.scratch.clone());
    let plan = plan_in(&outer.unwrap_or_else(std::env::temp_dir))?;
    match make(&plan) {
        Ok(scratch) => Ok((plan, scratch)),
        Err(first) => {
            let plan = plan_in(Path::new("/dev/shm"))?;
            let scratch = make(&plan).map_err(|_| first)?;
            Ok((plan, scratch))
        }
    }
}
