//! Starts the monitor and attaches it to a process: the one that starts it, or a child of that.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::cap::tracer::Tracee;
use ancho_sys::cap::{fork, message};
use ancho_sys::seccomp::{Filter, Threads};
use ancho_sys::signal::{Signal, SignalQueue, SignalSet};
use ancho_sys::socket;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, SocketFlags};
use rustix::process::{DumpableBehavior, PTracer, Pid, Resource, Rlimit};

use super::caller::Process;
use super::events::Monitor;
use super::host::{self, Host};
use super::report;
use super::table::Table;
use crate::{Errno, filter};

/// What a monitor is told of its first process.
#[derive(Default)]
pub(crate) struct Start {
    pub table: Table,
    pub sandboxed: bool,
    /// Whether whatever the process starts dies with it.
    pub compartment: bool,
    /// Whether the process has one thread.
    pub alone: bool,
    /// Whether refusals are printed.
    pub reporting: bool,
    /// Whether the monitor may be the caller's child, which takes memory that no other thread uses.
    pub as_child: bool,
}

/// How a process meets a monitor that has just been forked. It takes raw calls only.
pub(crate) struct Introduction {
    pub monitor: i32,
    listener: Filter,
}

/// What the monitor holds once it has attached.
struct Attached {
    pid: i32,
    threads: Vec<Tracee>,
    reports: SignalQueue,
    listener: Option<OwnedFd>,
    inspectors: Option<OwnedFd>,
}

impl Start {
    /// Returns once every thread of this process is traced. `meanwhile` runs while the monitor
    /// attaches. It may still be getting ready: to close the descriptor under a filter is to wait
    /// for that.
    pub fn run<T>(self, meanwhile: impl FnOnce() -> T) -> Result<(T, OwnedFd), Errno> {
        let _raised = [Resource::Nofile, Resource::Nproc].map(Raised::new);
        let hidden = rustix::process::dumpable_behavior()? != DumpableBehavior::Dumpable;
        let (introduction, line) = self.fork()?;
        if hidden {
            rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        }
        let result = introduction.begin(line.as_fd()).map(|listener| {
            drop(listener);
            meanwhile()
        });
        let result = result.and_then(|result| introduction.end(line.as_fd()).map(|()| result));
        if hidden {
            rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        }
        Ok((result?, line))
    }

    /// Forks a monitor, which waits for a process to introduce itself on the line. If that is
    /// closed first, it ends.
    pub fn fork(self) -> Result<(Introduction, OwnedFd), Errno> {
        let (ours, theirs) = message::pair(SocketFlags::CLOEXEC)?;
        let listener = filter::listener();
        let detach = if self.as_child {
            fork::detach_as_child
        } else {
            fork::detach
        };
        let monitor = detach(vec![theirs], self.reporting, |given| self.serve(given))?;
        Ok((Introduction { monitor, listener }, ours))
    }

    /// The monitor's `main`.
    fn serve(self, mut given: Vec<OwnedFd>) {
        let Some(line) = given.pop() else { return };
        let attached = self.attach(line.as_fd());
        let code = attached
            .as_ref()
            .err()
            .map_or(0, |errno| errno.raw_os_error());
        let _ = rustix::net::send(line, &code.to_ne_bytes(), SendFlags::NOSIGNAL);
        let Ok(attached) = attached else { return };
        let _ = rustix::process::setsid();
        let process = Process {
            table: self.table,
            sandboxed: self.sandboxed,
            compartment: self.compartment.then_some(attached.pid),
            ..Process::default()
        };
        let mut monitor = Monitor::new(
            Host::new(attached.listener, self.reporting),
            attached.reports,
            attached.inspectors,
        );
        monitor.adopt(attached.pid, process, attached.threads);
        monitor.run();
    }

    /// All that can fail, and what makes the process one to inspect. No more, for the process waits.
    fn attach(&self, line: BorrowedFd<'_>) -> Result<Attached, Errno> {
        // Whoever could trace the monitor could have anything decided.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        std::mem::forget(Raised::new(Resource::Nofile));
        // Every signal stays blocked, but `abort` unblocks its own, and an ignored one is not sent.
        fork::default_actions([libc::SIGABRT, libc::SIGCHLD]);
        let reports = SignalQueue::open(SignalSet::of(&[Signal::CHILD]))?;
        let inspectors = report::listen().ok();
        let mut pid = [0; 4];
        let received = message::receive(line, &mut pid, message::room_for(1), 0)?;
        if received.length != pid.len() {
            return Err(Errno::PIPE);
        }
        let pid = i32::from_ne_bytes(pid);
        let threads = if self.alone {
            Tracee::numbered(pid).monitor(true)?;
            vec![Tracee::numbered(pid)]
        } else {
            seize_all(host::open_proc().ok_or(Errno::ACCESS)?.as_fd(), pid)?
        };
        let listener = received.descriptors().next();
        Ok(Attached {
            pid,
            threads,
            reports,
            listener,
            inspectors,
        })
    }
}

impl Introduction {
    /// Asks the monitor to trace this process. Returns this side's close-on-exec copy of the
    /// listener, which the program must not be left with.
    pub fn begin(&self, line: BorrowedFd<'_>) -> Result<Option<OwnedFd>, Errno> {
        let monitor = Pid::from_raw(self.monitor).ok_or(Errno::SRCH)?;
        // This fails where Yama is absent, and is not needed there.
        let _ = rustix::process::set_ptracer(PTracer::ProcessID(monitor));
        // Where there is a listener already, all works but the calls that give a new descriptor.
        let listener = self.listener.install_with_listener(Threads::All).ok();
        let passed = listener.as_ref().map(AsFd::as_fd);
        let pid = rustix::process::getpid().as_raw_pid().to_ne_bytes();
        socket::send_descriptors(line, None, &pid, passed.as_slice())?;
        Ok(listener)
    }

    /// Waits until it does.
    pub fn end(&self, line: BorrowedFd<'_>) -> Result<(), Errno> {
        let mut code = [0; 4];
        let length = retry_on_intr(|| rustix::io::read(line, &mut code))?;
        match (length, i32::from_ne_bytes(code)) {
            (4, 0) => Ok(()),
            (4, code) => Err(Errno::from_raw_os_error(code)),
            _ => Err(Errno::PIPE),
        }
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
