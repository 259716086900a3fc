//! A running sandbox.

mod start;

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use ancho_agent::Agent;
use ancho_foreground::{Foreground, Job};
use ancho_limits::Enforcement;
use ancho_nest::Nest;
use ancho_policy::Engine;
use rustix::process::Pid;

use crate::inspect::Origin;
use crate::keeper::{self, Janitor, Keeper};
use crate::relay::Output;
use crate::scratch::Scratch;
use crate::{Command, Error, Report};

/// A running sandbox. Dropping it kills every process in it.
#[derive(Debug)]
#[must_use]
pub struct Child {
    // Dropped first, so that nothing is left to use the scratch folder.
    pub(crate) keeper: Keeper,
    nest: Option<Nest>,
    agent: Arc<Agent>,
    emulation: crate::Emulation,
    engine: Engine,
    program: OsString,
    /// The program's process number.
    pid: Pid,
    deadline: Option<Instant>,
    output: Output,
    enforcement: Enforcement,
    /// Removes the run's cgroup, should this process be killed.
    cgroup_janitor: Option<Janitor>,
    /// What `inspect` is told, until it has been published.
    origin: Option<Origin>,
    _record: Option<File>,
    scratch: Option<Scratch>,
    /// Holds the certificates that make the sandbox trust its proxy.
    _certificates: Option<Scratch>,
}

impl Child {
    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        self.keeper.dismiss();
    }

    /// The program, for whoever passes signals on to it.
    pub(crate) fn job(&self) -> Job<'_> {
        self.keeper.job(self.pid, self.deadline)
    }

    pub(crate) fn run_in_foreground(command: Command) -> Result<Report, Error> {
        // Should the keeper be killed, the sandbox falls to this process, which ends it.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
            .map_err(|errno| Error::cannot("adopt the sandbox's orphans", errno))?;
        // This process may have children already, by way of `exec`.
        let mut spared = keeper::children();
        let mut foreground = Foreground::take()?;
        let resident = command.resident.clone();
        let mut child = Child::hold(command, foreground.original_mask())?;
        if let Some(resident) = resident {
            resident.confined(child.job(), &child.engine.to_string())?;
        }
        foreground.catch_up(child.job());
        child.release();
        foreground.attend(child.job());
        if child.keeper.wait().is_err() {
            let of_scratch = child.scratch.iter().map(|scratch| &scratch.janitor);
            spared.extend(of_scratch.chain(&child.cgroup_janitor).map(Janitor::pid));
            keeper::sweep(&spared);
        }
        let interrupted = foreground.finish();
        let mut report = child.wait()?;
        report.interrupted = interrupted;
        Ok(report)
    }

    /// Lets the sandbox be inspected, and then the program that is held execute.
    pub(crate) fn release(&mut self) {
        if let Some(origin) = self.origin.take() {
            let keeper = self.keeper.pid().as_raw_pid();
            let scratch = self.scratch.as_ref().map(Scratch::path);
            let record = origin.publish(keeper, self.engine, self.agent.setup(), scratch);
            self._record = record.ok();
        }
        self.keeper.release();
    }

    /// Waits until the program has ended, and with it every process that it started.
    pub fn wait(mut self) -> Result<Report, Error> {
        let outcome = self.keeper.wait();
        self.agent.stop();
        // Nested runs hold this one's pipes open.
        drop(self.nest.take());
        self.agent.setup().network.flush();
        let unsaved = self.agent.unsaved();
        let outcome = outcome.map_err(|failure| failure.explain(None, &self.program))?;
        let measurement = outcome.measurement;
        let saw_sigxfsz = self.agent.saw_file_size_signal();
        let ended = self
            .enforcement
            .judge(outcome.status, measurement, saw_sigxfsz);
        let (verdict, mut exit_code) = self.output.finish(ended, self.deadline);
        if exit_code == 0 && !unsaved.is_empty() {
            exit_code = 125;
        }
        Ok(Report {
            verdict,
            exit_code,
            engine: self.engine,
            emulation: self.emulation.clone(),
            wall_time: outcome.wall_time,
            usage: measurement.map(|it| it.usage),
            limits: self.enforcement.account(verdict, measurement),
            unsaved,
            killed: outcome.killed,
            interrupted: false,
        })
    }
}
