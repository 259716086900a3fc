//! The first two stops of a process with a [lane](crate::filter::lane), which its host waits for.
//! Whatever else the monitor must do to get ready, it does while the process is busy.

use std::os::fd::RawFd;

use ancho_sys::ptrace::{Stop, Tracee};

use super::events::Monitor;
use super::host::Host;
use super::patience::Patience;
use super::{execution, loader, report};
use crate::Errno;
use crate::filter::lane::Lane;

/// Checks the program, which is in the lane, and lets the library's own code run it. By then that
/// has the listener at the number `listener`. Returns the program's device and inode. After an error
/// the call has yet to be decided.
pub(super) fn let_start(
    host: &mut Host,
    pid: i32,
    lane: &Lane,
    listener: RawFd,
) -> Result<(u64, u64), Errno> {
    let program = host.take(pid, pid, lane.number)?;
    let checked = execution::check_program(host, &program).or_else(|_| {
        host.get_ready();
        execution::check_program(host, &program)
    })?;
    let mut thread = Tracee::numbered(pid);
    loop {
        match thread.wait()? {
            Stop::Filtered => break,
            Stop::Suspended => thread.listen()?,
            Stop::Signal(signal) => thread.run(signal)?,
            _ => thread.run(0)?,
        }
    }
    host.listener = host.take(pid, pid, listener).ok().map(Into::into);
    thread.run(0).and(Ok(checked))
}

impl Monitor {
    /// Serves until the process runs that `program`.
    pub(super) fn see_start(&mut self, pid: i32, program: Option<(u64, u64)>) {
        if let Some(task) = self.tasks.get_mut(&Tracee::numbered(pid)) {
            task.notes.program = program;
        }
        // The kernel is starting the program, which stops again before its first instruction.
        self.patience = Patience::for_a_loader();
        self.inspectors = report::listen().ok();
        loader::expect(&self.host, pid);
        while self.serve_stops() == Some(0) {
            while !self.sleep() {}
        }
        // The loader is relocating itself.
        loader::open_cache(&self.host);
    }
}
