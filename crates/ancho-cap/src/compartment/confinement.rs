//! How a compartment's process enters capability mode before it runs its program.
//!
//! Until then it borrows the host's memory, so the host prepares everything, and the child makes raw
//! calls only.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use ancho_sys::cap::{child, message, process};
use ancho_sys::seccomp::Filter;
use rustix::net::{Shutdown, SocketFlags};

use crate::entrance::Entrance;
use crate::filter::lane::Lane;
use crate::monitor::{self, Introduction, Start};
use crate::request::Request;
use crate::{Errno, Rights, installed};

/// What the child does.
pub(super) struct Confinement {
    filter: Arc<Filter>,
    way: Way,
}

enum Way {
    /// It has inherited the host's monitor.
    Monitored(Entrance),
    /// It meets a new monitor over this line, under a filter for the listener.
    Meeting(Introduction, OwnedFd),
    /// It meets one that is forked meanwhile, and installs a single filter, with a lane.
    WithLane(OwnedFd),
}

/// The host's part in that.
pub(super) enum NewMonitor {
    None,
    Forked(OwnMonitor),
    /// With its end of the line.
    Due(Start, OwnedFd),
}

impl Confinement {
    pub fn prepare(
        slots: &[(BorrowedFd<'_>, Rights)],
        with_lane: bool,
    ) -> Result<(Confinement, NewMonitor), Errno> {
        let mut entrance = Entrance::default();
        if let Ok(reporting) = Request::Hello.ask([]) {
            for (number, (fd, rights)) in
                (0..).zip(slots).filter(|(_, (_, rights))| !rights.is_all())
            {
                entrance.limit(number, *fd, *rights & crate::limit_of(fd)?.rights());
            }
            let filter = entrance.reused_filter(None, reporting != 0);
            let way = Way::Monitored(entrance);
            return Ok((Confinement { filter, way }, NewMonitor::None));
        }
        for (number, (fd, rights)) in (0..).zip(slots) {
            entrance.limit(number, *fd, *rights);
        }
        let (reporting, as_child) = (monitor::is_report_wanted(), process::is_single_threaded());
        let lane =
            (with_lane && process::may_take_descriptors()).then(|| Lane::new(slots.len() as i32));
        let filter = entrance.reused_filter(lane.as_ref(), reporting);
        let start = Start {
            table: entrance.table(),
            sandboxed: true,
            compartment: true,
            alone: true,
            reporting,
            as_child,
            lane,
        };
        let (way, monitor) = if lane.is_some() {
            let (line, theirs) = message::pair(SocketFlags::CLOEXEC)?;
            (Way::WithLane(line), NewMonitor::Due(start, theirs))
        } else {
            let (introduction, line) = start.fork()?;
            let monitor = NewMonitor::forked(introduction.monitor, as_child);
            (Way::Meeting(introduction, line), monitor)
        };
        Ok((Confinement { filter, way }, monitor))
    }

    pub fn line(&self) -> Option<BorrowedFd<'_>> {
        match &self.way {
            Way::Monitored(_) => None,
            Way::Meeting(_, line) | Way::WithLane(line) => Some(line.as_fd()),
        }
    }

    /// Runs in the child, where `line` has another number. Starting the program closes the listener.
    pub fn enter(&self, line: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        let line = line.ok_or(Errno::BADF);
        // No program can be run without a monitor, so there is no need to wait and see.
        match &self.way {
            Way::Monitored(entrance) => {
                installed::install(&self.filter)?;
                entrance.declare()?;
                return Request::Enter.ask([1]).map(drop);
            }
            Way::Meeting(introduction, _) => {
                std::mem::forget(introduction.begin(line?)?);
                installed::install(&self.filter)?;
            }
            Way::WithLane(_) => std::mem::forget(Introduction::begin_with(line?, &self.filter)?),
        }
        Introduction::end(line?)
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

impl NewMonitor {
    fn forked(id: i32, as_child: bool) -> NewMonitor {
        match as_child {
            true => NewMonitor::Forked(OwnMonitor(id)),
            false => NewMonitor::None,
        }
    }

    /// Forks it if that is due, and returns it if it is the host's child.
    pub fn finish(self) -> Result<Option<OwnMonitor>, Errno> {
        match self {
            NewMonitor::None => Ok(None),
            NewMonitor::Forked(monitor) => Ok(Some(monitor)),
            NewMonitor::Due(start, line) => {
                let as_child = start.as_child;
                NewMonitor::forked(start.fork_and_announce(line)?, as_child).finish()
            }
        }
    }
}

/// A monitor that is the host's child. Dropping it ends it, and so all that it traces.
#[derive(Debug)]
pub(super) struct OwnMonitor(i32);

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
