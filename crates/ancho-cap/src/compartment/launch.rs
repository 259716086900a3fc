//! A compartment's process, from its start to its end.

use std::ffi::{CString, OsStr};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use ancho_sys::cap::child;
use ancho_sys::cap::spawn::Spawn;
use rustix::net::Shutdown;

use super::confinement::{Confinement, NewMonitor, OwnMonitor};
use super::layout::Layout;
use crate::Errno;
use crate::lifeline::{self, Lifeline};

/// Who puts the process in capability mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Confiner {
    /// The child, before it runs the program.
    Child,
    /// The same, giving the loader a lane if the process gets a monitor of its own.
    ChildWithLane,
    /// The program, which is the host's own.
    Program,
}

#[derive(Debug)]
pub(super) struct Process {
    pub id: i32,
    lifeline: Lifeline,
    monitor: Option<OwnMonitor>,
    /// How it ended, if it has been reaped.
    status: Option<i32>,
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Errno> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Errno::INVAL)
}

impl Process {
    pub fn start(
        program: BorrowedFd<'_>,
        arguments: &[impl AsRef<OsStr>],
        layout: &Layout<'_>,
        confiner: Confiner,
    ) -> Result<Process, Errno> {
        let arguments = arguments
            .iter()
            .map(c_string)
            .collect::<Result<Vec<_>, _>>()?;
        let variables = layout
            .environment
            .iter()
            .map(|(name, value)| c_string([name.as_os_str(), value].join(OsStr::new("="))));
        let environment = variables.collect::<Result<Vec<_>, _>>()?;
        let descriptors: Vec<_> = layout.slots.iter().map(|(fd, _)| *fd).collect();
        let lifeline = Lifeline::new(true)?;
        let prepared = (confiner != Confiner::Program)
            .then(|| Confinement::prepare(&layout.slots, confiner == Confiner::ChildWithLane));
        let (confinement, monitor) = prepared.transpose()?.unzip();
        let line = confinement.as_ref().and_then(Confinement::line);
        let spawn = Spawn {
            program,
            arguments: &arguments,
            environment: &environment,
            descriptors: &descriptors,
            private: &Vec::from_iter(lifeline.ends().into_iter().chain(line)),
        };
        let hook = |private: &[BorrowedFd<'_>]| {
            // Tied here, it cannot outlive a host that dies while it starts.
            let (ends, line) = private.split_at(2);
            lifeline::tie(ends, rustix::process::getpid().as_raw_pid(), true)?;
            let enter = |confinement: &Confinement| confinement.enter(line.first().copied());
            confinement.as_ref().map_or(Ok(()), enter)
        };
        let mut own = Ok(None);
        let meanwhile = match monitor.unwrap_or(NewMonitor::None) {
            due @ NewMonitor::Due(..) => Some(|| own = due.finish()),
            ready => {
                own = ready.finish();
                None
            }
        };
        let started = spawn.start(&hook, meanwhile);
        drop(confinement);
        Ok(Process {
            // The child fails too if this has.
            monitor: own?,
            id: started?,
            lifeline,
            status: None,
        })
    }

    /// Waits for it to end by itself, and tells whether it did in time.
    pub fn ends_by(&mut self, deadline: Option<Instant>) -> bool {
        const LONGEST_NAP: Duration = Duration::from_millis(20);
        // In capability mode there is no pidfd to poll.
        let mut nap = Duration::from_micros(50);
        loop {
            match child::outcome(self.id, deadline.is_none()) {
                Ok(None) | Err(Errno::INTR) => {}
                outcome => {
                    self.status = outcome.ok().flatten().map(|outcome| outcome.status);
                    return true;
                }
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return false;
            }
            std::thread::sleep(nap);
            nap = LONGEST_NAP.min(2 * nap);
        }
    }

    /// Kills it if it still runs, and tells how it ended.
    pub fn destroy(self) -> Option<ExitStatus> {
        // Unlike closing, this works while a child of the host holds a copy.
        let _ = rustix::net::shutdown(&self.lifeline.near, Shutdown::Both);
        drop(self.monitor);
        // This takes a while, and so does the rest of its end.
        drop(self.lifeline);
        let status = self.status.or_else(|| child::reap(self.id).ok());
        status.map(ExitStatus::from_raw)
    }
}
