//! Starts the monitor and attaches it to the calling process.

use std::os::fd::{BorrowedFd, OwnedFd};

use ancho_sys::cap::process;
use ancho_sys::cap::tracer::Tracee;
use ancho_sys::seccomp::Threads;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, PTracer, Pid, Resource, Rlimit};

use super::caller::Host;
use super::events::Monitor;
use super::report;
use crate::{Errno, filter};

/// Returns once every thread of this process is traced.
pub(crate) fn start() -> Result<(), Errno> {
    let _raised = [Resource::Nofile, Resource::Nproc].map(Raised::new);
    let (ours, theirs) = rustix::net::socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )?;
    // Where there is a listener already, all works but the calls that give a new descriptor.
    let listener = filter::listener().install_with_listener(Threads::All).ok();
    let pid = std::process::id() as i32;
    let (reporting, alone) = (report::is_wanted(), process::is_single_threaded());
    let given = [theirs].into_iter().chain(listener).collect();
    let monitor = process::detach(given, reporting, |given| run(given, pid, alone, reporting))?;

    // The first fails where Yama is absent, and is not needed there.
    let _ = rustix::process::set_ptracer(PTracer::ProcessID(
        Pid::from_raw(monitor).ok_or(Errno::SRCH)?,
    ));
    let dumpable = rustix::process::dumpable_behavior()?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    let attached = say(&ours, Ok(())).and_then(|()| hear(&ours));
    if dumpable != DumpableBehavior::Dumpable {
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    attached
}

/// A soft limit lifted to the hard one, until it is dropped.
struct Raised(Resource, Rlimit);

impl Raised {
    fn new(resource: Resource) -> Raised {
        let old = rustix::process::getrlimit(resource);
        let _ = rustix::process::setrlimit(
            resource,
            Rlimit {
                current: old.maximum,
                ..old
            },
        );
        Raised(resource, old)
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

/// The monitor's `main`.
fn run(given: Vec<OwnedFd>, pid: i32, alone: bool, reporting: bool) {
    let mut given = given.into_iter();
    let Some(socket) = given.next() else { return };
    let attached = Host::new(given.next(), reporting).and_then(|host| {
        let mut monitor = Monitor::new(host)?;
        hear(&socket)?;
        let list = || {
            if alone {
                Ok(vec![Tracee(pid)])
            } else {
                threads(monitor.host.proc()?, pid)
            }
        };
        let threads = seize(list)?;
        monitor.adopt(pid, threads);
        Ok(monitor)
    });
    let _ = say(&socket, attached.as_ref().map(drop).map_err(|errno| *errno));
    drop(socket);
    if let Ok(monitor) = attached {
        monitor.run();
    }
}

/// Seizes threads until no new one is listed. Seizing fails for one that is traced already.
fn seize(list: impl Fn() -> Result<Vec<Tracee>, Errno>) -> Result<Vec<Tracee>, Errno> {
    let mut seized = Vec::new();
    loop {
        let before = seized.len();
        seized.extend(list()?.into_iter().filter(|thread| thread.seize().is_ok()));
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
    Ok(ids.map(Tracee).collect())
}
