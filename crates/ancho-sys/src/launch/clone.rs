//! Processes that share the host's memory and, at first, its descriptor table.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions};

use super::stack::Stack;
use crate::signal::SignalSet;
use crate::{Errno, Sysno, raw};

/// Waits for children that raise no `SIGCHLD` too.
pub(super) const EVERY_KIND: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

/// The first function of a new process.
pub(super) type Main<T> = extern "C" fn(&T) -> c_int;

/// Runs `main` in a new process and returns its number. Its pidfd is in `pidfd` by the time that
/// it runs. Only a failure touches `errno`.
///
/// # Safety
///
/// `main` must make raw calls only, with all signals blocked. `stack` and `argument` must outlive
/// its use of them, and nothing else may be using `stack`.
pub(super) unsafe fn clone<T>(
    flags: c_int,
    stack: &Stack,
    main: Main<T>,
    argument: &T,
    pidfd: *mut c_int,
) -> Result<Pid, Errno> {
    let flags = flags | libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_PIDFD | libc::CLONE_SETTLS;
    let argument = std::ptr::from_ref(argument).cast_mut().cast();
    // SAFETY: a reference and a pointer are passed alike, the stack's end is aligned, and the
    // caller vouches for the rest.
    let pid = unsafe {
        let main = std::mem::transmute::<Main<T>, extern "C" fn(*mut c_void) -> c_int>(main);
        libc::clone(
            main,
            stack.top(),
            flags,
            argument,
            pidfd,
            stack.thread_pointer(),
        )
    };
    Pid::from_raw(pid.max(0)).ok_or(Errno::AGAIN)
}

/// A child of the host that raises no `SIGCHLD`. Dropping it waits for it.
#[derive(Debug)]
pub(super) struct Process {
    pid: Pid,
    fd: OwnedFd,
    _stack: Stack,
}

impl Process {
    /// # Safety
    ///
    /// `main` must make raw calls only, and `argument` must outlive the result.
    pub(super) unsafe fn start<T>(
        flags: c_int,
        main: Main<T>,
        argument: &T,
    ) -> Result<Process, Errno> {
        let stack = Stack::new();
        let mut fd = -1;
        // The host's handlers must never run in the child.
        let mask = SignalSet::ALL.set_mask();
        // SAFETY: the stack is new and is kept until the process ends, and signals are blocked.
        let started = unsafe { clone(flags, &stack, main, argument, &raw mut fd) };
        let error = std::io::Error::last_os_error();
        mask.set_mask();
        Ok(Process {
            pid: started.map_err(|errno| Errno::from_io_error(&error).unwrap_or(errno))?,
            // SAFETY: the kernel returned `fd` just now and nothing else owns it.
            fd: unsafe { OwnedFd::from_raw_fd(fd) },
            _stack: stack,
        })
    }

    pub(super) fn pid(&self) -> Pid {
        self.pid
    }

    pub(super) fn signal(&self, signal: Signal) {
        let _ = rustix::process::pidfd_send_signal(&self.fd, signal);
    }

    pub(super) fn wait(&self) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(EVERY_KIND.bits());
        // Any other error means that it has been waited for already.
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitid(WaitId::PidFd(self.fd.as_fd()), options)
        });
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.wait();
    }
}

/// A descriptor that is readable once this process has ended.
pub(super) fn own_pidfd() -> Result<OwnedFd, Errno> {
    rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())
}

/// Waits until the process of `pidfd`, which need not be a child, has ended.
pub(super) fn await_end(pidfd: BorrowedFd<'_>) -> Result<(), Errno> {
    let mut ended = [PollFd::new(&pidfd, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, None)).map(drop)
}

/// Closes, or with `CLOSE_RANGE_CLOEXEC` marks, the descriptors from `first` to `last`.
///
/// # Safety
///
/// The table must be the caller's own, or `flags` must unshare it, and the caller must not use
/// what it closes.
pub(super) unsafe fn close_range(first: u32, last: u32, flags: u32) -> Result<(), Errno> {
    // SAFETY: the call passes no memory, and the caller vouches for the descriptors.
    unsafe {
        raw::syscall(
            Sysno::close_range,
            [first as usize, last as usize, flags as usize],
        )
    }
    .map(drop)
}
