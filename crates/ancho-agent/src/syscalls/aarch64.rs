//! What arm64 needs besides the rows of every architecture.

use ancho_sys::Errno;
use ancho_sys::Sysno::ptrace;
use ancho_sys::seccomp::Condition;

use super::{Row, refuse};

/// The options of a tracer ask for `PTRACE_EVENT_SECCOMP` stops.
const SECCOMP_STOPS: Condition = Condition::has_any(3, libc::PTRACE_O_TRACESECCOMP as u32);

// A filter sees the first argument as the call was entered, and the kernel uses what `x0` holds
// later. A debugger in the sandbox must not stop a thread between the two, where it could change it.
#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    refuse(&[ptrace], Errno::PERM).only(&[Condition::is(0, libc::PTRACE_SYSCALL)]),
    refuse(&[ptrace], Errno::PERM).only(&[Condition::is(0, libc::PTRACE_SETOPTIONS), SECCOMP_STOPS]),
    refuse(&[ptrace], Errno::PERM).only(&[Condition::is(0, libc::PTRACE_SEIZE), SECCOMP_STOPS]),
];
