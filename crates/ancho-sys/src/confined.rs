//! What a launch and the agent have to agree on.

use std::os::fd::OwnedFd;

use crate::notify::Listener;
use crate::{Errno, Sysno, raw};

/// What the agent needs of a program that is confined and about to execute.
#[derive(Debug)]
pub struct Confined {
    /// The listener of the program's filter. That of a traced program never has a call.
    pub listener: Listener,
    /// Whether a filter above the program's may have a listener, which goes before any tracer.
    pub is_beneath_listener: bool,
    /// The root of the view, if there is one.
    pub root: Option<OwnedFd>,
    /// A Unix datagram socket in the program's network namespace, if the program is traced.
    pub sender: Option<OwnedFd>,
}

/// The calls that a launch makes under the program's filter.
pub const OWN_CALLS: &[Sysno] = {
    use Sysno::*;
    &[
        close_range,
        close,
        dup3,
        write,
        read,
        rt_sigprocmask,
        execve,
    ]
};

/// Makes one of the [`OWN_CALLS`]. `pass` goes in the sixth argument, which none of them uses, so
/// that a rule about the program's calls does not apply to it.
///
/// # Safety
///
/// The arguments must be valid for the call, and its effect must not break what Rust assumes.
pub unsafe fn own_call(pass: u64, call: Sysno, [a, b, c, d]: [usize; 4]) -> Result<usize, Errno> {
    // SAFETY: the caller vouches for the call and its arguments.
    unsafe { raw::syscall(call, [a, b, c, d, 0, pass as usize]) }
}
