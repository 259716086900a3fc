//! What the library asks of the monitor. A request travels wholly in registers, so it needs no
//! descriptor, and no other thread can change it.

use crate::Errno;
use crate::sys::process;

/// The second argument of the `prctl` that carries a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// Succeeds if there is a monitor, and tells whether that reports refusals.
    Hello,
    /// Fails with `ECAPMODE` in capability mode. The filter answers it.
    Mode,
    /// `(compartment)`: enters capability mode.
    Enter,
    /// `(fd, low, high)`: narrows the rights.
    LimitRights,
    /// `(fd, mask)`: narrows the `fcntl` commands.
    LimitFcntls,
    /// `(index, command)`: adds to the thread's next list of ioctls.
    ListIoctl,
    /// `(fd, length)`: narrows the ioctls to that list.
    LimitIoctls,
    /// `(fd, word)`: one word of the rights.
    Rights,
    /// `(fd)`: the `fcntl` commands.
    Fcntls,
    /// `(fd, index)`: one ioctl, or [`END`] or [`EVERY`].
    Ioctl,
    /// `(fd)`: the id behind a process descriptor.
    ProcessId,
    /// `(fd, signal)`: signals the process behind a process descriptor.
    ProcessSignal,
    /// `(fd)`: that id, for the parent, which needs only the right to wait.
    ChildId,
    /// Leaves a socket in the process, for when the monitor can no longer add one.
    KeepSocket,
    /// `(fd)`: has the monitor take a copy now, if it would have to ask the process for one later.
    KeepCopy,
    /// `(index)`: four bytes of the login name, padded with zeros.
    Login,
    /// Made by the monitor in a thread's name, to reach the listener and add descriptors.
    Deliver,
}

/// There is no ioctl at this index.
pub(crate) const END: u64 = 1 << 32;
/// Every ioctl is allowed.
pub(crate) const EVERY: u64 = 2 << 32;

impl Request {
    pub(crate) fn from_number(number: u64) -> Option<Request> {
        use Request::*;
        let all = [
            Hello,
            Mode,
            Enter,
            LimitRights,
            LimitFcntls,
            ListIoctl,
            LimitIoctls,
            Rights,
            Fcntls,
            Ioctl,
            ProcessId,
            ProcessSignal,
            ChildId,
            KeepSocket,
            KeepCopy,
            Login,
            Deliver,
        ];
        all.into_iter().find(|request| *request as u64 == number)
    }

    pub(crate) fn ask<const N: usize>(self, given: [u64; N]) -> Result<u64, Errno> {
        let mut args = [0; 4];
        args[..N].copy_from_slice(&given);
        process::request(self as u64, args)
    }
}
