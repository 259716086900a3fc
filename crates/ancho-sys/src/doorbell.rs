//! Waking a thread that is blocked in `wait4`.
//!
//! No descriptor reports a ptrace stop, and a library must not install a signal handler. So a tracer
//! starts one more tracee, which only sleeps. `SIGCONT` makes that report a stop.
//!
//! The child is a process only because a thread cannot trace another of its own. It has the
//! tracer's Landlock domain and capabilities, so sharing memory with it crosses no privilege.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use rustix::process::{Signal, WaitId, WaitIdOptions};

use crate::ptrace::{Options, Tracee};
use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

const STACK_SIZE: usize = 16 * 1024;

/// A sleeping child of the thread that made it, which traces it. Dropping it ends the child.
#[derive(Debug)]
pub struct Doorbell {
    tracee: Tracee,
    pidfd: OwnedFd,
    _stack: Vec<u128>,
}

impl Doorbell {
    /// Starts and seizes the child. It shares this process's memory and descriptors, so it takes
    /// no copy of either.
    pub fn start() -> Result<Doorbell, Errno> {
        let mut stack = Vec::<u128>::with_capacity(STACK_SIZE / size_of::<u128>());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
        // Whatever traces this process must not inherit the child.
        let flags = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_PIDFD | libc::CLONE_UNTRACED;
        let mut pidfd: c_int = -1;
        let parent = std::ptr::without_provenance_mut(std::process::id() as usize);
        let mask = swap_signal_mask(u64::MAX);
        // SAFETY: the child touches no memory but its stack, which `drop` frees only after its end.
        // It runs no handler, since every signal is blocked. The kernel writes one `int`.
        let child = unsafe { libc::clone(sleep, top, flags, parent, &raw mut pidfd) };
        swap_signal_mask(mask);
        if child < 0 {
            return Err(Errno::AGAIN);
        }
        let doorbell = Doorbell {
            tracee: Tracee::numbered(child),
            // SAFETY: the kernel returned `pidfd` just now and nothing else owns it.
            pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) },
            _stack: stack,
        };
        doorbell.tracee.seize(Options::default())?;
        Ok(doorbell)
    }

    /// The child, which its tracer must resume after each stop.
    pub fn tracee(&self) -> Tracee {
        self.tracee
    }

    /// Makes the child stop. If it is stopped, it stops once more after it has been resumed.
    pub fn ring(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::CONT);
    }

    /// Kills the child, and waits until it has ended.
    pub fn end(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        let options = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        let wait = || rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options);
        // A stop may be reported before the end. `ECHILD` follows it.
        while rustix::io::retry_on_intr(wait).is_ok() {}
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        self.end();
    }
}

/// Unlike the C library's function, this also blocks the signals that the library reserves.
fn swap_signal_mask(mask: u64) -> u64 {
    let (mut before, how) = (0_u64, libc::SIG_SETMASK as usize);
    let args = [how, input(&mask), output(&mut before), size_of::<u64>()];
    // SAFETY: both sets have the size given. The call cannot fail with these arguments.
    let _ = unsafe { raw::syscall(Sysno::rt_sigprocmask, args) };
    before
}

/// The child. It shares its parent's thread-local storage, so it makes raw calls only.
extern "C" fn sleep(parent: *mut c_void) -> c_int {
    let death_signal = [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize];
    // SAFETY: the calls pass no memory.
    unsafe {
        let _ = raw::syscall(Sysno::prctl, death_signal);
        // If the parent has died already, nothing else would close the descriptors that they share.
        while raw::syscall(Sysno::getppid, []) == Ok(parent.addr()) {
            let _ = raw::syscall(Sysno::ppoll, []);
        }
    }
    0
}
