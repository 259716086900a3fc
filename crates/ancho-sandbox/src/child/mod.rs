//! A running sandbox.

mod failure;
mod start;

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ancho_agent::Agent;
use ancho_limits::Enforcement;
use ancho_nest::Nest;
use ancho_policy::Engine;
use rustix::process::Pid;

use crate::inspect::Origin;
use crate::keeper::{Janitor, Keeper};
use crate::relay::Output;
use crate::scratch::Scratch;
use crate::{Error, Report};

/// A running sandbox. Dropping it kills every process in it.
#[derive(Debug)]
#[must_use]
pub struct Child {
    // Dropped first, so that nothing is left to use the scratch folder.
    pub(crate) keeper: Keeper,
    nest: Option<Nest>,
    agent: Arc<Agent>,
    engine: Engine,
    program: OsString,
    started: Instant,
    timeout: Option<Duration>,
    output: Output,
    enforcement: Enforcement,
    /// Removes the run's cgroup, should this process be killed.
    cgroup_janitor: Option<Janitor>,
    /// What `inspect` is told, until it has been published.
    origin: Option<Origin>,
    _record: Option<File>,
    scratch: Option<Scratch>,
}

impl Child {
    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        self.keeper.dismiss();
    }

    /// The processes that would clear up after this one.
    pub(crate) fn janitors(&self) -> impl Iterator<Item = Pid> {
        let of_scratch = self.scratch.iter().map(|scratch| &scratch.janitor);
        of_scratch.chain(&self.cgroup_janitor).map(Janitor::pid)
    }

    /// How much longer the program may run.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.timeout
            .map(|timeout| timeout.saturating_sub(self.started.elapsed()))
    }

    /// Lets a program that is held execute, and the sandbox be inspected.
    pub(crate) fn release(&mut self) {
        self.keeper.release();
        if let Some(origin) = self.origin.take() {
            let keeper = self.keeper.pid().as_raw_pid();
            let scratch = self.scratch.as_ref().map(Scratch::path);
            let record = origin.publish(keeper, self.engine, self.agent.setup(), scratch);
            self._record = record.ok();
        }
    }

    /// Waits until the program has ended, and with it every process that it started.
    pub fn wait(mut self) -> Result<Report, Error> {
        let outcome = self.keeper.wait();
        self.agent.stop();
        // Nested runs hold this one's pipes open.
        drop(self.nest.take());
        self.agent.setup().network.flush();
        let unsaved = self.agent.unsaved();
        let outcome = outcome.map_err(|failure| failure::explain(failure, None, &self.program))?;
        let measurement = outcome.measurement;
        let saw_sigxfsz = self.agent.saw_file_size_signal();
        let ended = self
            .enforcement
            .judge(outcome.status, measurement, saw_sigxfsz);
        let (verdict, mut exit_code) = self.output.finish(ended, self.time_left());
        if exit_code == 0 && !unsaved.is_empty() {
            exit_code = 125;
        }
        Ok(Report {
            verdict,
            exit_code,
            engine: self.engine,
            wall_time: outcome.wall_time,
            usage: measurement.map(|it| it.usage),
            limits: self.enforcement.account(verdict, measurement),
            unsaved,
            killed: outcome.killed,
            interrupted: false,
        })
    }
}
