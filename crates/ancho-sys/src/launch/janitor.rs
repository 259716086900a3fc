//! Removing a directory should the host be killed.

use std::ffi::{CString, c_int};
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{Pid, Signal};
use rustix::time::Timespec;

use super::clone::{Process, await_end, own_pidfd};
use super::remove_tree;
use crate::Errno;

/// A cgroup is busy until the keeper has killed its members. They get a minute.
const ATTEMPTS: usize = 6000;
const PAUSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

/// A process that removes a directory once the host has ended, unless this is dropped first. Start
/// it before making the directory, and no signal finds a moment at which that would be left.
#[derive(Debug)]
pub struct Janitor {
    // Dropped first, and that waits until nothing else uses `_duty`.
    process: Process,
    _duty: Box<Duty>,
}

#[derive(Debug)]
struct Duty {
    host: OwnedFd,
    directory: CString,
}

impl Janitor {
    /// Starts the janitor of `directory`, an absolute path.
    pub fn start(directory: CString) -> Result<Janitor, Errno> {
        let host = own_pidfd()?;
        let duty = Box::new(Duty { host, directory });
        // SAFETY: `main` makes raw calls only, and `duty` is kept until the process has ended.
        let process = unsafe { Process::start(0, main, &*duty) }?;
        let janitor = Janitor {
            process,
            _duty: duty,
        };
        // A `SIGKILL` for the host's whole process group must pass it by.
        rustix::process::setpgid(Some(janitor.pid()), None).map(|()| janitor)
    }

    /// Its process number.
    pub fn pid(&self) -> Pid {
        self.process.pid()
    }
}

extern "C" fn main(duty: &Duty) -> c_int {
    let _ = rustix::thread::set_name(c"sandbox-janitor");
    if await_end(duty.host.as_fd()).is_ok() {
        for _ in 0..ATTEMPTS {
            if remove_tree(&duty.directory) != Err(Errno::BUSY) {
                break;
            }
            let _ = rustix::thread::nanosleep(&PAUSE);
        }
    }
    0
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.process.signal(Signal::KILL);
    }
}
