//! A running sandbox.

mod failure;
mod start;
mod threads;

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ancho_agent::Agent;
use ancho_policy::Engine;
use ancho_sys::launch::{Janitor, Launched};
use ancho_sys::signal::Signal;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Pid;

use crate::inspect::Origin;
use crate::limits::Enforcement;
use crate::nest::Nesting;
use crate::plan::Scratch;
use crate::relay::Output;
use crate::{Error, Report, Usage, Verdict};

/// A run that ends sooner than this is spared the cost of being published.
pub(crate) const SHORT_RUN: Duration = Duration::from_millis(20);

/// A running sandbox. Dropping it kills every process in it.
#[derive(Debug)]
#[must_use]
pub struct Child {
    // Dropped first, so that nothing is left to use the scratch folder.
    pub(crate) launched: Launched,
    nesting: Option<Nesting>,
    agent: Arc<Agent>,
    /// A copy of the listener, while the agent has no thread.
    unserved: Option<OwnedFd>,
    engine: Engine,
    program: OsString,
    started: Instant,
    timeout: Option<Duration>,
    output: Output,
    enforcement: Enforcement,
    /// What `inspect` is told, until it has been published.
    origin: Option<Origin>,
    _record: Option<File>,
    scratch: Option<Scratch>,
}

impl Child {
    /// Kills every process in the sandbox.
    pub fn kill(&self) {
        self.launched.signal(Signal::KILL);
    }

    /// The processes that would clear up after this one.
    pub(crate) fn janitors(&self) -> impl Iterator<Item = Pid> {
        let of_scratch = self.scratch.iter().flat_map(|scratch| &scratch.janitor);
        of_scratch
            .chain(self.enforcement.janitor())
            .map(Janitor::pid)
    }

    /// How much longer the program may run.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.timeout
            .map(|timeout| timeout.saturating_sub(self.started.elapsed()))
    }

    /// Lets the sandbox be inspected.
    pub(crate) fn publish(&mut self) {
        if let Some(origin) = self.origin.take() {
            let keeper = self.launched.keeper().as_raw_pid();
            let scratch = self.scratch.as_ref().map(Scratch::path);
            let record = origin.publish(keeper, self.engine, self.agent.setup(), scratch);
            self._record = record.ok();
        }
    }

    /// Waits until the program has ended, and with it every process that it started.
    pub fn wait(mut self) -> Result<Report, Error> {
        let mut ended = [PollFd::from_borrowed_fd(
            self.launched.ended(),
            PollFlags::IN,
        )];
        if rustix::event::poll(&mut ended, SHORT_RUN.try_into().ok().as_ref()) != Ok(1) {
            self.publish();
        }
        self.finish()
    }

    pub(crate) fn finish(mut self) -> Result<Report, Error> {
        let status = self.launched.wait();
        let usage = self.launched.usage();
        let wall_time = usage.map_or_else(|| self.started.elapsed(), |usage| usage.wall_time);
        dismiss(&self.agent, self.nesting.take());
        let status = status.map_err(|failure| failure::explain(failure, None, &self.program))?;
        let ended = self.enforcement.judge(Verdict::of(status), usage);
        let (verdict, exit_code) = self.output.finish(ended, self.time_left());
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

/// Ends the work of an agent whose sandbox has ended.
pub(crate) fn dismiss(agent: &Agent, nesting: Option<Nesting>) {
    agent.stop();
    // Nested runs hold this one's pipes open.
    drop(nesting);
    agent.setup().network.flush();
}
