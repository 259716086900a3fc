//! Telling a signal for the whole process group from one for the host alone.

use std::ffi::c_int;

use rustix::process::{Pid, Signal};

use super::clone::Process;
use crate::Errno;

/// A process in the host's group that blocks every signal and does nothing. What is pending in
/// it was sent to the group. The kernel signals a group's newest member first, so by the time
/// that the host has such a signal, the witness has it too.
#[derive(Debug)]
pub struct Witness {
    // Dropped first, and that waits until nothing else uses `_host`.
    process: Process,
    _host: Box<Pid>,
}

impl Witness {
    /// Starts a witness, which ends with the calling thread.
    pub fn start() -> Result<Witness, Errno> {
        let host = Box::new(rustix::process::getpid());
        // SAFETY: `main` makes raw calls only, and `host` is kept until the process has ended.
        let process = unsafe { Process::start(0, main, &*host) }?;
        Ok(Witness {
            process,
            _host: host,
        })
    }

    /// Its process number.
    pub fn pid(&self) -> Pid {
        self.process.pid()
    }
}

extern "C" fn main(host: &Pid) -> c_int {
    let _ = rustix::thread::set_name(c"signal-witness");
    let bound = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    while bound.is_ok() && rustix::process::getppid() == Some(*host) {
        rustix::event::pause();
    }
    0
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = rustix::process::pidfd_send_signal(&self.process, Signal::KILL);
    }
}
