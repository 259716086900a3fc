//! A compartment's process, from its start to its end.
//!
//! Until it runs its program the child borrows the host's memory, so the host prepares everything,
//! the monitor included, and the child makes raw calls only.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use ancho_sys::cap::spawn::Spawn;
use ancho_sys::cap::{child, process};
use ancho_sys::seccomp::Filter;
use rustix::net::Shutdown;

use super::layout::Layout;
use crate::entrance::Entrance;
use crate::lifeline::{self, Lifeline};
use crate::monitor::{self, Introduction, Start};
use crate::request::Request;
use crate::{Errno, Rights, installed};

/// Who puts the process in capability mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Confiner {
    /// The child, before it runs the program.
    Child,
    /// The program, which is the host's own.
    Program,
}

/// What the child does to enter capability mode.
enum Confinement {
    /// It has inherited the host's monitor.
    Monitored(Filter, Entrance),
    /// It meets a new monitor over this line.
    Meeting(Filter, Introduction, OwnedFd),
}

impl Confinement {
    /// Also returns the monitor, if that is a child of this process.
    fn prepare(
        slots: &[(BorrowedFd<'_>, Rights)],
    ) -> Result<(Confinement, Option<OwnMonitor>), Errno> {
        let mut entrance = Entrance::default();
        if let Ok(reporting) = Request::Hello.ask([]) {
            for (number, (fd, rights)) in
                (0..).zip(slots).filter(|(_, (_, rights))| !rights.is_all())
            {
                entrance.limit(number, *fd, *rights & crate::limit_of(fd)?.rights());
            }
            return Ok((
                Confinement::Monitored(entrance.filter(reporting != 0), entrance),
                None,
            ));
        }
        for (number, (fd, rights)) in (0..).zip(slots) {
            entrance.limit(number, *fd, *rights);
        }
        let (reporting, as_child) = (monitor::is_report_wanted(), process::is_single_threaded());
        let filter = entrance.filter(reporting);
        let start = Start {
            table: entrance.table(),
            sandboxed: true,
            compartment: true,
            alone: true,
            reporting,
            as_child,
        };
        let (introduction, line) = start.fork()?;
        let own = as_child.then(|| OwnMonitor(introduction.monitor));
        Ok((Confinement::Meeting(filter, introduction, line), own))
    }

    fn line(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Confinement::Monitored(..) => None,
            Confinement::Meeting(.., line) => Some(line.as_fd()),
        }
    }

    /// Runs in the child, where `line` has another number.
    fn enter(&self, line: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        match self {
            Confinement::Monitored(filter, entrance) => {
                installed::install(filter)?;
                entrance.declare()?;
                Request::Enter.ask([1]).map(drop)
            }
            Confinement::Meeting(filter, introduction, _) => {
                let line = line.ok_or(Errno::BADF)?;
                // Starting the program closes the listener.
                std::mem::forget(introduction.begin(line)?);
                // No program can be run without a monitor, so there is no need to wait and see.
                installed::install(filter)?;
                introduction.end(line)
            }
        }
    }
}

impl Drop for Confinement {
    /// Ends a monitor that has met nobody, even while a child of the host holds a copy of the line.
    fn drop(&mut self) {
        if let Some(line) = self.line() {
            let _ = rustix::net::shutdown(line, Shutdown::Both);
        }
    }
}

/// A monitor that is the host's child. Dropping it ends it, and so all that it traces.
#[derive(Debug)]
struct OwnMonitor(i32);

impl Drop for OwnMonitor {
    fn drop(&mut self) {
        // Once it has been reaped, here or by the host, its id may be another's.
        if child::outcome(self.0, false) == Ok(None) {
            // A host that may no longer signal it waits for it to end with the compartment.
            let _ = child::signal(self.0, libc::SIGKILL);
            let _ = child::reap(self.0);
        }
    }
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
        let prepared = (confiner == Confiner::Child).then(|| Confinement::prepare(&layout.slots));
        let (confinement, monitor) = prepared.transpose()?.unzip();
        let line = confinement.as_ref().and_then(Confinement::line);
        let spawn = Spawn {
            program,
            arguments: &arguments,
            environment: &environment,
            descriptors: &descriptors,
            private: &Vec::from_iter(lifeline.ends().into_iter().chain(line)),
        };
        let started = spawn.start(&|private| {
            // Tied here, it cannot outlive a host that dies while it starts.
            let (ends, line) = private.split_at(2);
            lifeline::tie(ends, rustix::process::getpid().as_raw_pid(), true)?;
            let enter = |confinement: &Confinement| confinement.enter(line.first().copied());
            confinement.as_ref().map_or(Ok(()), enter)
        });
        drop(confinement);
        Ok(Process {
            id: started?,
            lifeline,
            monitor: monitor.flatten(),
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
        let status = self.status.or_else(|| child::reap(self.id).ok());
        status.map(ExitStatus::from_raw)
    }
}
