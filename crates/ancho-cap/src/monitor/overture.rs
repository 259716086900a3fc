//! The first two stops of a process with a [lane](crate::filter::lane), which its host waits for.
//! Whatever else the monitor must do to get ready, it does while the process is busy.

use std::os::fd::RawFd;

use super::events::Monitor;
use super::lane::Stage;
use super::patience::Patience;
use super::{execution, loader, report};

impl Monitor {
    /// Serves until the process runs its program. By its first stop it has the listener at the
    /// number `listener`.
    pub(super) fn see_start(&mut self, pid: i32, listener: RawFd) {
        self.host.awaited = Some(listener);
        self.patience = Patience::for_a_loader();
        // The process is installing its filter.
        if self.look_ahead(pid).is_some() {
            self.serve_next_stop();
            self.host.get_ready();
        } else {
            self.host.get_ready();
            self.serve_next_stop();
        }
        // The kernel is starting the program, which stops again before its first instruction.
        self.inspectors = report::listen().ok();
        loader::expect(&self.host, pid);
        self.serve_next_stop();
        // The loader is relocating itself.
        loader::open_cache(&self.host);
    }

    /// Checks the program, which is in the lane, as far as that is possible without `/proc`.
    fn look_ahead(&mut self, pid: i32) -> Option<(u64, u64)> {
        let (process, _) = self.processes.get_mut(&pid)?;
        let program = self.host.take(pid, pid, process.lane?.number);
        let checked = program.and_then(|program| execution::check_program(&self.host, &program));
        process.stage = Stage::Starting(checked.ok());
        checked.ok()
    }

    fn serve_next_stop(&mut self) {
        while self.serve_stops() == Some(0) {
            while !self.sleep() {}
        }
    }
}
