//! Starts the monitor and attaches it to a process: the one that starts it, or a child of that.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use ancho_sys::cap::tracer::{self, Tracee};
use ancho_sys::cap::{fork, message};
use ancho_sys::seccomp::{Filter, Threads};
use ancho_sys::signal::{Signal, SignalQueue, SignalSet};
use ancho_sys::socket;
use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, Shutdown, SocketFlags};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

use super::caller::Process;
use super::events::Monitor;
use super::host::{self, Host};
use super::lane::Stage;
use super::table::Table;
use super::{overture, report};
use crate::filter::lane::Lane;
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
    /// The lane of the program that the process is about to run, if its filter has one.
    pub lane: Option<Lane>,
}

/// How a process meets a monitor that has just been forked. It takes raw calls only.
pub(crate) struct Introduction {
    pub monitor: i32,
    listener: Filter,
}

/// What the monitor holds once it has attached.
struct Attached {
    pid: i32,
    /// Where the listener will be, if it did not come.
    number: RawFd,
    threads: Vec<Tracee>,
    listener: Option<OwnedFd>,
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
        let result = result.and_then(|result| Introduction::end(line.as_fd()).map(|()| result));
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
        let monitor = self.fork_with(theirs)?;
        Ok((Introduction { monitor, listener }, ours))
    }

    /// The same for a process that waits at the other end of `line` to be told the monitor's id.
    /// That is negated, unlike the monitor's own answer.
    pub fn fork_and_announce(self, line: OwnedFd) -> Result<i32, Errno> {
        let copy = rustix::io::fcntl_dupfd_cloexec(&line, 0);
        let monitor = copy.and_then(|copy| self.fork_with(copy));
        let told = monitor
            .and_then(|id| rustix::net::send(&line, &(-id).to_ne_bytes(), SendFlags::NOSIGNAL));
        if told.is_err() {
            let _ = rustix::net::shutdown(line, Shutdown::Both);
        }
        monitor
    }

    fn fork_with(self, line: OwnedFd) -> Result<i32, Errno> {
        let detach = if self.as_child {
            fork::detach_as_child
        } else {
            fork::detach
        };
        detach([line], self.reporting, |[line]: [OwnedFd; 1]| {
            let _ = match self.lane {
                Some(lane) => self.serve_with_lane(line, &lane),
                None => self.serve(line),
            };
        })
    }

    /// The monitor's `main`. Before it answers, it does all that can fail, and what makes the
    /// process one to inspect. No more, for the process waits.
    fn serve(self, line: OwnedFd) -> Result<(), Errno> {
        let prepare = || Ok((equip()?, report::listen().ok(), self.attach(line.as_fd())?));
        let (reports, inspectors, attached) = answer(&line, hide().and_then(|()| prepare()))?;
        drop(line);
        let _ = rustix::process::setsid();
        let mut host = Host::new(attached.listener, self.reporting);
        host.get_ready();
        let mut monitor = Monitor::new(host, reports, inspectors);
        monitor.adopt(attached.pid, self.process(attached.pid), attached.threads);
        monitor.run();
        Ok(())
    }

    /// The same for a process that is about to run a program. All but that can wait.
    fn serve_with_lane(self, line: OwnedFd, lane: &Lane) -> Result<(), Errno> {
        let attached = answer(&line, hide().and_then(|()| self.attach(line.as_fd())))?;
        let (pid, mut host) = (attached.pid, Host::new(None, self.reporting));
        let program = overture::let_start(&mut host, pid, lane, attached.number);
        host.get_ready();
        let mut monitor = Monitor::new(host, equip()?, None);
        monitor.adopt(pid, self.process(pid), attached.threads);
        monitor.see_start(pid, program.ok());
        drop(line);
        monitor.run();
        Ok(())
    }

    fn process(self, pid: i32) -> Process {
        Process {
            table: self.table,
            sandboxed: self.sandboxed,
            compartment: self.compartment.then_some(pid),
            lane: self.lane,
            stage: self.lane.map_or(Stage::Closed, |_| Stage::Starting),
            ..Process::default()
        }
    }

    fn attach(&self, line: BorrowedFd<'_>) -> Result<Attached, Errno> {
        let mut words = [[0; 4]; 2];
        let received = message::receive(line, words.as_flattened_mut(), message::room_for(1), 0)?;
        if received.length != size_of_val(&words) {
            return Err(Errno::PIPE);
        }
        let [pid, number] = words.map(i32::from_ne_bytes);
        let threads = if self.alone {
            Tracee::numbered(pid).monitor(true)?;
            vec![Tracee::numbered(pid)]
        } else {
            seize_all(host::open_proc().ok_or(Errno::ACCESS)?.as_fd(), pid)?
        };
        let listener = received.descriptors().next();
        Ok(Attached {
            pid,
            number,
            threads,
            listener,
        })
    }
}

/// Whoever could trace the monitor could have anything decided.
fn hide() -> Result<(), Errno> {
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// Gives the monitor room for descriptors, and the queue that tells it of stops.
fn equip() -> Result<SignalQueue, Errno> {
    std::mem::forget(Raised::new(Resource::Nofile));
    // Every signal stays blocked, but `abort` unblocks its own, and an ignored one is not sent.
    fork::default_actions([libc::SIGABRT, libc::SIGCHLD]);
    SignalQueue::open(SignalSet::of(&[Signal::CHILD]))
}

/// Tells the process whether it is traced.
fn answer<T>(line: &OwnedFd, attached: Result<T, Errno>) -> Result<T, Errno> {
    let code = attached
        .as_ref()
        .err()
        .map_or(0, |errno| errno.raw_os_error());
    let _ = rustix::net::send(line, &code.to_ne_bytes(), SendFlags::NOSIGNAL);
    attached
}

impl Introduction {
    /// Asks the monitor to trace this process. Returns this side's close-on-exec copy of the
    /// listener, which the program must not be left with.
    pub fn begin(&self, line: BorrowedFd<'_>) -> Result<Option<OwnedFd>, Errno> {
        // Where there is a listener already, all works but the calls that give a new descriptor.
        let listener = self.listener.install_with_listener(Threads::All).ok();
        permit(self.monitor)?;
        greet(line, -1, listener.as_ref().map(AsFd::as_fd))?;
        Ok(listener)
    }

    /// The same with a monitor that is announced on the line, and a filter with a lane. Nothing can
    /// be sent from under that, so the monitor takes the listener from the number after `line`,
    /// which must be the last in use. Fails with `EBUSY` if there can be no listener.
    pub fn begin_with(line: BorrowedFd<'_>, filter: &Filter) -> Result<OwnedFd, Errno> {
        let number = line.as_raw_fd() + 1;
        // Only Yama needs to be told who the tracer is, and takes this request.
        if tracer::admit(0) != Err(Errno::INVAL) {
            permit(-read_number(line)?)?;
        }
        greet(line, number, None)?;
        let listener = filter.install_with_listener(Threads::All).ok();
        listener
            .filter(|listener| listener.as_raw_fd() == number)
            .ok_or(Errno::BUSY)
    }

    /// Waits until the process is traced.
    pub fn end(line: BorrowedFd<'_>) -> Result<(), Errno> {
        match read_number(line)? {
            ..0 => Introduction::end(line),
            0 => Ok(()),
            code => Err(Errno::from_raw_os_error(code)),
        }
    }
}

/// Lets the monitor trace this process.
fn permit(monitor: i32) -> Result<(), Errno> {
    if monitor <= 0 {
        return Err(Errno::SRCH);
    }
    // This fails where Yama is absent, and is not needed there.
    let _ = tracer::admit(monitor);
    Ok(())
}

/// Sends the monitor this process's id, and the listener or the `number` that that will have.
fn greet(
    line: BorrowedFd<'_>,
    number: RawFd,
    listener: Option<BorrowedFd<'_>>,
) -> Result<(), Errno> {
    let words = [rustix::process::getpid().as_raw_pid(), number].map(i32::to_ne_bytes);
    socket::send_descriptors(line, None, words.as_flattened(), listener.as_slice()).map(drop)
}

fn read_number(line: BorrowedFd<'_>) -> Result<i32, Errno> {
    let mut bytes = [0; 4];
    match retry_on_intr(|| rustix::io::read(line, &mut bytes))? {
        4 => Ok(i32::from_ne_bytes(bytes)),
        _ => Err(Errno::PIPE),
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
