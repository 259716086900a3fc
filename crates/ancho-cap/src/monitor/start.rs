//! Starts a monitor and attaches it to the process that starts it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use ancho_sys::notify::Listener;
use ancho_sys::ptrace::{Options, Tracee};
use ancho_sys::seccomp::Threads;
use ancho_sys::socket;
use rustix::fs::{Access, Dir, OFlags};
use rustix::io::retry_on_intr;
use rustix::net::{SendFlags, SocketFlags};
use rustix::process::{self, DumpableBehavior, PTracer, Pid, Resource, Rlimit};

use super::caller::Resources;
use super::events::Monitor;
use super::loader::Libraries;
use super::procfs::Procfs;
use super::stops::Stops;
use crate::sys::fork::{self, Parent};
use crate::sys::{
    message,
    process::{has_started_no_thread, is_single_threaded},
};
use crate::{Errno, filter};

const STOPS: Options = Options {
    seccomp: true,
    // A first thread is not reported gone until the last is.
    exiting: true,
};

/// Forks a monitor, and returns its id once it traces every thread of this process. It prints
/// refusals to `trace`. With [`Parent::Shared`] this process must have one thread.
pub(crate) fn start(parent: Parent, trace: Option<BorrowedFd<'_>>) -> Result<i32, Errno> {
    let _raised = [Resource::Nofile, Resource::Nproc].map(RaisedLimit::new);
    let pid = std::process::id() as i32;
    // A container refuses the sure test, and a chroot has no list of threads. A thread that the C
    // library does not know of would have the filters and no tracer, so its watched calls would fail.
    let has_no_list = || rustix::fs::access("/proc/self/task", Access::EXISTS).is_err();
    let alone = parent == Parent::Shared
        || is_single_threaded()
        || has_no_list() && has_started_no_thread();
    let (ours, theirs) = message::pair(SocketFlags::CLOEXEC)?;
    let mut kept = vec![theirs.as_raw_fd()];
    kept.extend(trace.map(|trace| trace.as_raw_fd()));
    let main = move || {
        let attached = attach(theirs.as_fd(), pid, alone, trace);
        let code = attached
            .as_ref()
            .err()
            .map_or(0, |errno| errno.raw_os_error());
        let _ = rustix::net::send(theirs, &code.to_ne_bytes(), SendFlags::NOSIGNAL);
        if let Ok(monitor) = attached {
            monitor.run();
        }
    };
    // SAFETY: the monitor uses only the descriptors in `kept`, and of this process's state only the
    // allocator and the environment.
    #[allow(unsafe_code)]
    let monitor = unsafe { fork::helper(parent, kept, main) }?;

    // A tracer can attach only to a dumpable process.
    let hidden = process::dumpable_behavior()? != DumpableBehavior::Dumpable;
    if hidden {
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    }
    let attached = ask_to_attach(ours.as_fd(), monitor);
    if hidden {
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    }
    attached.map(|()| monitor)
}

/// Sends the monitor this process's listener, and waits for its answer.
fn ask_to_attach(socket: BorrowedFd<'_>, monitor: i32) -> Result<(), Errno> {
    // Where there is a listener already, all works but the calls that give a new descriptor.
    let listener = filter::listener().install_with_listener(Threads::All).ok();
    // This fails where Yama is absent, and is not needed there.
    let _ = process::set_ptracer(PTracer::ProcessID(
        Pid::from_raw(monitor).ok_or(Errno::SRCH)?,
    ));
    socket::send_descriptors(
        socket,
        None,
        &[0],
        listener.as_ref().map(AsFd::as_fd).as_slice(),
    )?;
    let mut answer = [0; 4];
    if retry_on_intr(|| rustix::io::read(socket, &mut answer))? != answer.len() {
        return Err(Errno::PIPE);
    }
    match i32::from_ne_bytes(answer) {
        0 => Ok(()),
        code => Err(Errno::from_raw_os_error(code)),
    }
}

/// Runs in the monitor, and does everything that can fail before the process goes on.
fn attach(
    socket: BorrowedFd<'_>,
    pid: i32,
    alone: bool,
    trace: Option<BorrowedFd<'_>>,
) -> Result<Monitor, Errno> {
    // Whoever could trace the monitor could have anything decided.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let _ = rustix::thread::set_name(c"ancho-monitor");
    let libraries = Libraries::new();
    let _ = process::chdir("/");
    let (1, listener) = message::receive_one(socket, &mut [0], 0)? else {
        return Err(Errno::PIPE);
    };
    let listener = listener.map(Listener::from);
    if let Some(listener) = &listener {
        // Waking an idle CPU costs more than the monitor's work on a call.
        let _ = listener.wake_synchronously();
    }
    let mut monitor = Monitor::new(Resources {
        listener,
        stops: Stops::new()?,
        procfs: Procfs::new(),
        libraries,
        trace: trace.map(rustix::io::dup).transpose()?,
    });
    let threads = if alone {
        Tracee::numbered(pid).seize(STOPS)?;
        vec![Tracee::numbered(pid)]
    } else {
        seize_all(&monitor.resources.procfs, pid)?
    };
    monitor.adopt(pid, threads);
    Ok(monitor)
}

/// A soft limit lifted to the hard one, until it is dropped.
struct RaisedLimit(Resource, Rlimit);

impl RaisedLimit {
    fn new(resource: Resource) -> RaisedLimit {
        let old = process::getrlimit(resource);
        let _ = process::setrlimit(
            resource,
            Rlimit {
                current: old.maximum,
                ..old
            },
        );
        RaisedLimit(resource, old)
    }
}

impl Drop for RaisedLimit {
    fn drop(&mut self) {
        let _ = process::setrlimit(self.0, self.1);
    }
}

/// Seizes threads until no new one is listed. Seizing fails for one that is traced already.
fn seize_all(procfs: &Procfs, pid: i32) -> Result<Vec<Tracee>, Errno> {
    let mut seized = Vec::new();
    loop {
        let before = seized.len();
        for entry in Dir::new(procfs.open(&format!("{pid}/task"), OFlags::DIRECTORY)?)? {
            if let Ok(id) = entry?.file_name().to_string_lossy().parse()
                && Tracee::numbered(id).seize(STOPS).is_ok()
            {
                seized.push(Tracee::numbered(id));
            }
        }
        if seized.is_empty() {
            return Err(Errno::PERM);
        }
        if seized.len() == before {
            return Ok(seized);
        }
    }
}
