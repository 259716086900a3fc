//! What changes when calls reach the agent by ptrace.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;

use ancho_sys::ptrace::PARKED;
use ancho_sys::seccomp::Condition;

use super::{Row, Traps as T, allow, refuse};

/// The call in which a new thread waits, untraced, for a tracer of its own.
pub(super) const PARKING: &[Condition] =
    &[Condition::is(1, 0), Condition::wide(5, u64::MAX, PARKED)];

pub(super) const ROWS: &[Row] = &[
    allow(ppoll).only(PARKING).when(T::TRACED),
    // A thread's tracer decides its trapped calls, so nobody in the sandbox may become one.
    refuse(ptrace, Errno::PERM).when(T::TRACED),
];
