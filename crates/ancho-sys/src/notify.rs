//! The listener of a seccomp filter: receives trapped calls and answers them.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

/// A trapped call.
#[derive(Clone, Copy, Debug)]
pub struct Notification {
    /// Names the call in answers. Never reused.
    pub id: u64,
    /// The calling thread, as this process numbers it.
    pub thread: i32,
    /// The system call's number.
    pub number: i32,
    /// Its argument registers.
    pub args: [u64; 6],
    /// The address of the instruction after it.
    pub instruction: u64,
}

/// How a descriptor is put into the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// At the lowest free number, which also answers the call.
    AsResult,
    /// At the lowest free number. The call still awaits its answer.
    Anywhere,
}

/// The listener of one filter. Any number of threads may use it at once.
#[derive(Debug)]
pub struct Listener(OwnedFd);

impl From<OwnedFd> for Listener {
    fn from(fd: OwnedFd) -> Listener {
        Listener(fd)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    /// Asks that caller and listener hand their CPU to each other. Linux 6.1 cannot.
    pub fn wake_synchronously(&self) -> Result<(), Errno> {
        let flags = linux_raw_sys::ptrace::SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP as usize;
        // SAFETY: the argument is a set of flags, not a pointer.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, flags) }.map(drop)
    }

    /// Waits for a call. `ENOENT` means that one was withdrawn, or that no process is left.
    pub fn receive(&self) -> Result<Notification, Errno> {
        // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
        let mut received: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one `seccomp_notif`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, output(&mut received)) }?;
        Ok(Notification {
            id: received.id,
            thread: received.pid as i32,
            number: received.data.nr,
            args: received.data.args,
            instruction: received.data.instruction_pointer,
        })
    }

    /// Whether the call still waits, and so whether its thread's number still names the caller.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the request reads one `u64`.
        let ask = || unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, input(&id)) };
        rustix::io::retry_on_intr(ask).is_ok()
    }

    /// Ends the call with a value or an error.
    pub fn answer(&self, id: u64, result: Result<i64, Errno>) -> Result<(), Errno> {
        let error = result.map_or_else(|errno| -errno.raw_os_error(), |_| 0);
        self.send(id, result.unwrap_or(0), error, 0)
    }

    /// Lets the kernel make the call, with whatever its pointers and descriptors mean by then.
    pub fn resume(&self, id: u64) -> Result<(), Errno> {
        self.send(id, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)
    }

    /// Gives the caller a copy of `fd`, which must not be `O_PATH`, and returns its number there.
    pub fn add_descriptor(
        &self,
        id: u64,
        fd: BorrowedFd<'_>,
        placement: Placement,
        close_on_exec: bool,
    ) -> Result<RawFd, Errno> {
        let flags = match placement {
            Placement::AsResult => libc::SECCOMP_ADDFD_FLAG_SEND,
            Placement::Anywhere => 0,
        };
        let file_flags = if close_on_exec { libc::O_CLOEXEC } else { 0 };
        let request = libc::seccomp_notif_addfd {
            id,
            flags: flags as u32,
            srcfd: fd.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: file_flags as u32,
        };
        // SAFETY: the request reads one `seccomp_notif_addfd`.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, input(&request)) }
            .map(|number| number as RawFd)
    }

    fn send(&self, id: u64, val: i64, error: i32, flags: u32) -> Result<(), Errno> {
        let response = libc::seccomp_notif_resp {
            id,
            val,
            error,
            flags,
        };
        // SAFETY: the request reads one `seccomp_notif_resp`.
        let send = || unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, input(&response)) };
        rustix::io::retry_on_intr(send).map(drop)
    }

    /// # Safety
    ///
    /// `argument` must be what `request` expects.
    unsafe fn control(&self, request: libc::Ioctl, argument: usize) -> Result<usize, Errno> {
        let fd = self.0.as_raw_fd() as usize;
        // SAFETY: the descriptor is open, and the caller vouches for the argument.
        unsafe { raw::syscall(Sysno::ioctl, [fd, request as usize, argument]) }
    }
}
