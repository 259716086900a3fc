//! Calls that change who traces a thread.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;
use ancho_sys::seccomp::Condition;

use super::{ALWAYS, Row, Traps as T, delegate, refuse};
use crate::intercept;

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    // Without a listener, a thread's tracer decides its trapped calls, and that must be the agent.
    refuse(ptrace, Errno::PERM).when(T::TRACED),
    refuse(clone,  Errno::PERM).when(T::TRACED).only(&[Condition::has_any(0, libc::CLONE_UNTRACED as u32)]),
    // A thread has one tracer, so the agent must let go of it first.
    delegate(ptrace, ALWAYS, intercept::ptrace).only(&[Condition::is(0, libc::PTRACE_TRACEME)]),
    delegate(ptrace, ALWAYS, intercept::ptrace).only(&[Condition::is(0, libc::PTRACE_ATTACH)]),
    delegate(ptrace, ALWAYS, intercept::ptrace).only(&[Condition::is(0, libc::PTRACE_SEIZE)]),
];
