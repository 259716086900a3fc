//! A compartment's process, from its start to its end.

use std::ffi::{CString, OsStr};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use ancho_sys::signal::{SignalSet, reset_dispositions};
use rustix::net::Shutdown;

use super::layout::Layout;
use crate::installed::Installed;
use crate::lifeline::Lifeline;
use crate::sys::exec::Exec;
use crate::sys::fork::{self, Parent};
use crate::sys::{self, child};
use crate::{Errno, monitor};

/// Who puts the process in capability mode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Confiner {
    /// The child, before it runs the program.
    Child,
    /// The program, which is the host's own.
    Program,
}

/// The child's private descriptor for reports to the host. Each report is an `i32`: the id of a
/// monitor that it has started, or an error number negated.
const REPORTS: usize = 0;
/// The child's private descriptor for the host's standard error, if refusals are printed.
const TRACE: usize = 1;

#[derive(Debug)]
pub(super) struct Process {
    pub id: i32,
    lifeline: Lifeline,
    /// Its monitor, if that is the host's child.
    monitor: Option<i32>,
    /// How it ended, if it has been reaped.
    status: Option<ExitStatus>,
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Errno> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Errno::INVAL)
}

fn report(exec: &Exec<'_>, value: i32) {
    let _ = rustix::io::write(exec.private(REPORTS), &value.to_ne_bytes());
}

/// Limits the child's descriptors and enters capability mode.
fn confine(exec: &Exec<'_>, layout: &Layout<'_>, installed: &mut Installed) -> Result<(), Errno> {
    if !installed.is_monitored() {
        let trace = monitor::is_trace_wanted().then(|| exec.private(TRACE));
        report(exec, installed.start_monitor(Parent::Shared, trace)?);
    }
    for (number, (_, rights)) in layout.slots.iter().enumerate() {
        installed.apply(exec.descriptor(number), &(*rights).into())?;
    }
    installed.enter_compartment(layout.memory)
}

impl Process {
    #[allow(unsafe_code)]
    pub fn start(
        program: BorrowedFd<'_>,
        arguments: &[impl AsRef<OsStr>],
        layout: &Layout<'_>,
        confiner: Confiner,
    ) -> Result<Process, Errno> {
        let arguments: Vec<_> = arguments.iter().map(c_string).collect::<Result<_, _>>()?;
        let mut environment = Vec::new();
        for (name, value) in &layout.environment {
            environment.push(c_string([name.as_os_str(), value].join(OsStr::new("=")))?);
        }
        let descriptors: Vec<_> = layout.slots.iter().map(|(fd, _)| *fd).collect();
        let lifeline = Lifeline::new(true)?;
        let (mut reports, writer) = std::io::pipe().map_err(sys::errno)?;
        let mut private = vec![writer.as_fd()];
        if monitor::is_trace_wanted() {
            private.push(rustix::stdio::stderr());
        }
        let mut exec = Exec::new(program, &arguments, &environment, &descriptors, &private);

        // The lock is held across the fork, so that the child finds what it guards whole.
        let mut installed = Installed::get();
        let mut run = |exec: &mut Exec<'_>| {
            reset_dispositions(SignalSet::default())?;
            // Tied here, it cannot outlive a host that dies while it starts.
            lifeline.tie(std::process::id() as i32, true)?;
            // SAFETY: from here on the child reaches its descriptors only through `exec`.
            unsafe { exec.arrange() }?;
            if confiner == Confiner::Child {
                confine(exec, layout, &mut installed)?;
            }
            exec.execute()
        };
        let mut child = || {
            if let Err(errno) = run(&mut exec) {
                report(&exec, -errno.raw_os_error());
            }
        };
        let id = match confiner {
            // SAFETY: of the host's state the child uses the allocator and what the lock guards.
            Confiner::Child => unsafe { fork::fork(&mut child) },
            // SAFETY: without `confine` the child makes only system calls.
            Confiner::Program => unsafe { fork::vfork(&mut child) },
        }?;
        drop((installed, writer));

        let mut process = Process {
            id,
            lifeline,
            monitor: None,
            status: None,
        };
        let mut word = [0; 4];
        // The pipe closes when the program starts.
        while reports.read_exact(&mut word).is_ok() {
            let value = i32::from_ne_bytes(word);
            if value < 0 {
                process.destroy();
                return Err(Errno::from_raw_os_error(-value));
            }
            process.monitor = Some(value);
        }
        Ok(process)
    }

    /// Waits for it to end by itself, and tells whether it did in time.
    pub fn ends_by(&mut self, deadline: Option<Instant>) -> bool {
        const LONGEST_SLEEP: Duration = Duration::from_millis(20);
        // In capability mode there is no pidfd to poll.
        let options = libc::WEXITED | deadline.map_or(0, |_| libc::WNOHANG);
        let mut sleep = Duration::from_micros(50);
        loop {
            match child::wait(self.id, options) {
                Ok(None) | Err(Errno::INTR) => {}
                outcome => {
                    self.status = outcome.ok().flatten().map(|outcome| outcome.status());
                    return true;
                }
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return false;
            }
            std::thread::sleep(sleep);
            sleep = LONGEST_SLEEP.min(2 * sleep);
        }
    }

    /// Kills it if it still runs, and tells how it ended.
    pub fn destroy(self) -> Option<ExitStatus> {
        // Unlike closing, this works while a child of the host holds a copy.
        let _ = rustix::net::shutdown(&self.lifeline.near, Shutdown::Both);
        // Once the monitor has been reaped, here or by the host, its id may be another's.
        if let Some(monitor) = self.monitor
            && child::wait(monitor, libc::WEXITED | libc::WNOHANG) == Ok(None)
        {
            // A host that may no longer signal it waits for it to end with the compartment.
            let _ = child::signal(monitor, libc::SIGKILL);
            let _ = child::reap(monitor);
        }
        self.status.or_else(|| child::reap(self.id).ok())
    }
}
