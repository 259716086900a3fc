//! A running sandbox.

use std::ffi::OsString;
use std::fs::File;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ancho_agent::{Agent, Family, Setup};
use ancho_policy::{Engine, Intercept};
use ancho_sys::Errno;
use ancho_sys::landlock::Ruleset;
use ancho_sys::launch::{self, Failure, Launched, Stage};
use ancho_sys::signal::{Signal, SignalSet};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::{describe, shown};
use crate::inspect::Origin;
use crate::limits::Enforcement;
use crate::plan::{Plan, Planner, Scratch};
use crate::{Command, Error, ErrorKind, Report, Usage, Verdict};

const STACK_SIZE: usize = 256 * 1024;
/// How long output may wait for its reader once the run's time is up.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
const SHORT_RUN: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

/// A running sandbox. Dropping it kills every process in it.
#[derive(Debug)]
#[must_use]
pub struct Child {
    // Dropped first, so that nothing is left to use the scratch folder.
    pub(crate) launched: Launched,
    nesting: Option<crate::nest::Nesting>,
    agent: Arc<Agent>,
    engine: Engine,
    program: OsString,
    started: Instant,
    timeout: Option<Duration>,
    /// Disconnects when every relay has delivered the last of its output.
    relays: mpsc::Receiver<()>,
    enforcement: Enforcement,
    /// What `inspect` is told, until it has been published.
    origin: Option<Origin>,
    _record: Option<File>,
    scratch: Option<Scratch>,
}

/// Starts a thread that takes none of the process's signals.
pub(crate) fn spawn_thread(work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let mask = SignalSet::ALL.set_mask();
    let spawned = std::thread::Builder::new()
        .stack_size(STACK_SIZE)
        .spawn(work);
    mask.set_mask();
    spawned
        .map(drop)
        .map_err(|cause| Error::cannot("start a thread", cause))
}

impl Child {
    pub(crate) fn start(command: Command, signal_mask: SignalSet) -> Result<Child, Error> {
        let mut planner = Planner::new(&command)?;
        let intercept = command.policy.intercept;
        let mut attempt = |engine, is_traced| {
            Child::launch(&command, planner.plan(engine, is_traced, signal_mask)?)
        };
        let mut launch = |engine| match attempt(engine, intercept == Some(Intercept::Ptrace))? {
            // No listener can be had.
            Err(failure) if failure.stage == Stage::Filter && intercept.is_none() => {
                attempt(engine, true)
            }
            launched => Ok(launched),
        };
        let engine = command.policy.engine;
        let launched = match launch(engine.unwrap_or(Engine::View))? {
            // Trying is the one sure test: some hosts allow the namespaces and refuse the mounts.
            Err(Failure {
                stage: Stage::Process | Stage::View(_),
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
        let Plan {
            engine,
            launch,
            agent,
            agent_ruleset,
            nesting,
            relays,
            enforcement,
            scratch,
        } = plan;
        let started = Instant::now();
        let (running, finished) = mpsc::channel();
        let start_relays = move || {
            relays.into_iter().try_for_each(|relay| {
                let running = running.clone();
                spawn_thread(move || drop((relay.run(), running)))
            })
        };
        let running = match agent_ruleset.is_none() && !launch.is_traced {
            true => start_from_here(launch, agent, start_relays)?,
            false => start_from_agent(launch, agent, agent_ruleset, start_relays)?,
        };
        if let Ok((_, agent)) = &running {
            agent
                .name_servers()
                .into_iter()
                .try_for_each(spawn_thread)?;
        }
        Ok(running.map(|(launched, agent)| Child {
            launched,
            nesting: Some(nesting),
            agent,
            engine,
            program: command.program.clone(),
            started,
            timeout: command.policy.limits.timeout,
            relays: finished,
            enforcement,
            origin: None,
            _record: None,
            scratch,
        }))
    }

    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        self.launched.signal(Signal::KILL);
    }

    /// How much longer the program may run.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.timeout
            .map(|timeout| timeout.saturating_sub(self.started.elapsed()))
    }

    pub(crate) fn claim_scratch(&self) {
        self.scratch.iter().for_each(Scratch::claim);
    }

    /// Lets the sandbox be inspected. A short run is spared the cost.
    pub(crate) fn publish(&mut self) {
        if let Some(origin) = self.origin.take() {
            let keeper = self.launched.keeper().as_raw_pid();
            let scratch = self.scratch.as_ref().map(Scratch::path);
            let record = origin.publish(keeper, self.engine, self.agent.setup(), scratch);
            self._record = record.ok();
            self.claim_scratch();
            self.scratch.iter().for_each(Scratch::remove_abandoned);
        }
    }

    /// Waits until the program has ended, and with it every process that it started.
    pub fn wait(mut self) -> Result<Report, Error> {
        let mut ended = [PollFd::from_borrowed_fd(
            self.launched.ended(),
            PollFlags::IN,
        )];
        if rustix::event::poll(&mut ended, Some(&SHORT_RUN)) != Ok(1) {
            self.publish();
        }
        self.finish()
    }

    pub(crate) fn finish(mut self) -> Result<Report, Error> {
        let status = self.launched.wait();
        let usage = self.launched.usage();
        let wall_time = usage.map_or_else(|| self.started.elapsed(), |usage| usage.wall_time);
        self.agent.stop();
        // Nested runs hold this one's pipes open.
        drop(self.nesting.take());
        self.agent.flush_connections();
        let ended = Verdict::of(status.map_err(|failure| explain(failure, None, &self.program))?);
        let (verdict, exit_code) = self.enforcement.judge(ended, usage);
        match self.time_left() {
            Some(left) => drop(self.relays.recv_timeout(left.max(LAST_OUTPUT))),
            None => drop(self.relays.recv()),
        }
        Ok(Report {
            verdict,
            exit_code,
            engine: self.engine,
            wall_time,
            usage: usage.map(Usage::of),
            limits: self.enforcement.account(verdict, usage),
            unsaved: self.agent.unsaved(),
            interrupted: false,
        })
    }
}

type Started = Result<(Launched, Arc<Agent>), Failure>;

/// A view needs nothing of the thread that launches it, so the agent's can start afterwards.
fn start_from_here(
    plan: launch::Plan,
    setup: Setup,
    meanwhile: impl FnOnce() -> Result<(), Error>,
) -> Result<Started, Error> {
    let launched = plan.launch();
    meanwhile()?;
    let started = launched.and_then(|mut launched| {
        let confined = launched.confined()?;
        let agent = Agent::new(setup, Family::of(launched.keeper()), confined);
        Ok((launched, agent))
    });
    if let Ok((_, agent)) = &started {
        let agent = Arc::clone(agent);
        spawn_thread(move || {
            // A privileged agent must never serve.
            if ancho_sys::privilege::drop_capabilities().is_ok() {
                agent.serve();
            }
        })?;
    }
    Ok(started)
}

/// Without a view the program's Landlock domain must be nested in the agent's.
fn start_from_agent(
    plan: launch::Plan,
    setup: Setup,
    ruleset: Option<Ruleset>,
    meanwhile: impl FnOnce() -> Result<(), Error>,
) -> Result<Started, Error> {
    let (report, reported) = mpsc::sync_channel(1);
    spawn_thread(move || {
        let is_traced = plan.is_traced;
        let started = start_confined(plan, setup, ruleset);
        let agent = started.as_ref().ok().map(|(_, agent)| Arc::clone(agent));
        let _ = report.send(started);
        agent.iter().filter(|_| !is_traced).for_each(Agent::serve);
    })?;
    let done = meanwhile();
    // Also after a failure, so that the launch has ended by the time that this returns.
    let started = reported.recv();
    done?;
    started.map_err(|_| Error::refused("the agent ended before the program started"))
}

/// Confines the calling thread, which becomes the agent's first, and launches from it.
fn start_confined(plan: launch::Plan, setup: Setup, ruleset: Option<Ruleset>) -> Started {
    let unconfined = |errno| Failure {
        stage: Stage::Confine,
        errno,
    };
    ruleset
        .iter()
        .try_for_each(Ruleset::enforce)
        .map_err(unconfined)?;
    let is_traced = plan.is_traced;
    let mut launched = plan.launch()?;
    // Only now, since root needs a capability to map itself into a view.
    ancho_sys::privilege::drop_capabilities().map_err(unconfined)?;
    let confined = launched.confined()?;
    let is_beneath_listener = confined.is_beneath_listener;
    let agent = Agent::new(setup, Family::of(launched.keeper()), confined);
    if is_traced {
        let program = Family::children(launched.keeper().as_raw_pid()).pop();
        let traced = program
            .ok_or(Errno::SRCH)
            .and_then(|program| agent.trace(program, is_beneath_listener));
        traced.map_err(|errno| Failure {
            stage: Stage::Trace,
            errno,
        })?;
        launched.release();
    }
    Ok((launched, agent))
}

fn explain(Failure { stage, errno }: Failure, asked: Option<Engine>, program: &OsString) -> Error {
    match (stage, errno) {
        (Stage::Process, Errno::SRCH) => Error::refused("the run was ended: the process that kept it was killed"),
        (Stage::Process | Stage::View(_), _) if asked == Some(Engine::View) => Error::cannot("build the view engine's namespaces", errno)
            .with_help("this host restricts user namespaces or mounts; leave out --engine, and the agent engine keeps the same promise"),
        (Stage::Process | Stage::View(_), _) => Error::cannot("start the program's process", errno),
        (Stage::Directory, _) => Error::cannot("enter the working directory", errno),
        (Stage::Limit, _) => Error::cannot("put the program under its limits", errno),
        (Stage::Confine, Errno::TOOBIG) => Error::refused("cannot confine the program: 16 Landlock layers are stacked already"),
        (Stage::Confine, _) => Error::cannot("confine the program with Landlock", errno),
        (Stage::Filter, Errno::BUSY) => Error::refused("cannot intercept the program's calls: a seccomp listener is already installed above ancho")
            .with_help("leave out --intercept notify, and ancho uses ptrace instead"),
        (Stage::Filter, _) => Error::cannot("install the seccomp filter", errno).with_help("ancho needs Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER"),
        (Stage::Trace, _) => Error::cannot("intercept the program's calls with ptrace", errno)
            .with_help("this host forbids ptrace, or a tracer already follows ancho's children; run ancho outside it, or where a seccomp listener can be had"),
        (Stage::Descriptors, _) => Error::cannot("pass the program its descriptors", errno),
        (Stage::Execute, _) => {
            let help = match errno {
                Errno::NOEXEC => "a script needs a #! line as its very first bytes, with no byte-order mark",
                Errno::NOENT => "the loader or interpreter that it names is missing",
                _ => "check that no --deny or --grant covers it or its interpreter",
            };
            Error::new(ErrorKind::NotExecutable, format!("cannot run {}: {}", shown(program), describe(errno))).with_help(help)
        }
    }
}
