//! Starts the monitor and attaches it to the calling process.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::cap::process;
use ancho_sys::cap::tracer::{self, Tracee};
use ancho_sys::seccomp::Threads;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, PTracer, Pid, Resource, Rlimit};

use super::caller::Process;
use super::events::Monitor;
use super::host::{self, Host};
use super::report;
use crate::{Errno, filter};

/// What a monitor is told of the process that starts it.
pub(crate) struct Start {
    pub process: Process,
    /// Whether the process has one thread.
    pub alone: bool,
    /// Whether it may be made dumpable for a moment, which would affect any that shares its memory.
    pub owns_memory: bool,
    /// Whether the monitor may be its child, which takes memory that no other thread uses.
    pub as_child: bool,
}

impl Start {
    /// Returns once every thread of this process is traced. `meanwhile` runs while the monitor
    /// attaches, and is told whether that will report refusals. The monitor may still be getting
    /// ready: to close the descriptor under a filter is to wait for that.
    pub fn run<T>(self, meanwhile: impl FnOnce(bool) -> T) -> Result<(T, OwnedFd), Errno> {
        let _raised = [Resource::Nofile, Resource::Nproc].map(Raised::new);
        let (ours, theirs) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        // Where there is a listener already, all works but the calls that give a new descriptor.
        let listener = filter::listener().install_with_listener(Threads::All).ok();
        let (pid, reporting) = (std::process::id() as i32, report::is_wanted());
        let hidden =
            self.owns_memory && rustix::process::dumpable_behavior()? != DumpableBehavior::Dumpable;
        let given = [theirs].into_iter().chain(listener).collect();
        let detach = if self.as_child {
            process::detach_as_child
        } else {
            process::detach
        };
        let monitor = detach(given, reporting, |given| self.serve(given, pid, reporting))?;

        // This fails where Yama is absent, and is not needed there.
        let monitor = Pid::from_raw(monitor).ok_or(Errno::SRCH)?;
        let _ = rustix::process::set_ptracer(PTracer::ProcessID(monitor));
        if hidden {
            rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        }
        let result = say(&ours, Ok(())).map(|()| meanwhile(reporting));
        let result = result.and_then(|result| hear(&ours).map(|()| result));
        if hidden {
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        }
        Ok((result?, ours))
    }

    /// The monitor's `main`.
    fn serve(self, given: Vec<OwnedFd>, pid: i32, reporting: bool) {
        let mut given = given.into_iter();
        let Some(socket) = given.next() else { return };
        let attached = self.attach(&socket, pid);
        let _ = say(&socket, attached.as_ref().map(drop).map_err(|errno| *errno));
        drop(socket);
        if let Ok((reports, threads)) = attached {
            process::leave_session();
            let mut monitor = Monitor::new(Host::new(given.next(), reporting), reports);
            monitor.adopt(pid, self.process, threads);
            monitor.run();
        }
    }

    /// All that can fail, and no more, for the process waits.
    fn attach(&self, socket: &OwnedFd, pid: i32) -> Result<(OwnedFd, Vec<Tracee>), Errno> {
        // Whoever could trace the monitor could have anything decided.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let reports = tracer::reports()?;
        hear(socket)?;
        let threads = if self.alone {
            Tracee::numbered(pid)
                .monitor(true)
                .map(|()| vec![Tracee::numbered(pid)])?
        } else {
            seize_all(host::open_proc().ok_or(Errno::ACCESS)?.as_fd(), pid)?
        };
        Ok((reports, threads))
    }
}

/// A soft limit lifted to the hard one, until it is dropped.
struct Raised(Resource, Rlimit);

impl Raised {
    fn new(resource: Resource) -> Option<Raised> {
        let old = rustix::process::getrlimit(resource);
        let new = Rlimit {
            current: old.maximum,
            ..old
        };
        (new != old && rustix::process::setrlimit(resource, new).is_ok())
            .then(|| Raised(resource, old))
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        let _ = rustix::process::setrlimit(self.0, self.1);
    }
}

fn say(socket: &OwnedFd, result: Result<(), Errno>) -> Result<(), Errno> {
    let code = result.err().map_or(0, Errno::raw_os_error);
    rustix::net::send(socket, &code.to_ne_bytes(), SendFlags::NOSIGNAL).map(drop)
}

fn hear(socket: &OwnedFd) -> Result<(), Errno> {
    let mut code = [0; 4];
    match (
        retry_on_intr(|| rustix::io::read(socket, &mut code))?,
        i32::from_ne_bytes(code),
    ) {
        (4, 0) => Ok(()),
        (4, code) => Err(Errno::from_raw_os_error(code)),
        _ => Err(Errno::PIPE),
    }
}

/// Seizes threads until no new one is listed. Seizing fails for one that is traced already.
fn seize_all(proc: BorrowedFd<'_>, pid: i32) -> Result<Vec<Tracee>, Errno> {
    let mut seized = Vec::new();
    loop {
        let before = seized.len();
        seized.extend(
            threads(proc, pid)?
                .into_iter()
                .filter(|thread| thread.monitor(false).is_ok()),
        );
        match seized.len() {
            0 => return Err(Errno::PERM),
            count if count == before => return Ok(seized),
            _ => {}
        }
    }
}

fn threads(proc: BorrowedFd<'_>, pid: i32) -> Result<Vec<Tracee>, Errno> {
    let folder = rustix::fs::openat(
        proc,
        format!("{pid}/task"),
        OFlags::DIRECTORY,
        Mode::empty(),
    )?;
    let ids =
        Dir::new(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str().ok()?.parse().ok());
    Ok(ids.map(Tracee::numbered).collect())
}
