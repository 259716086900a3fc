//! Keeping signals from interrupting a call that they would not interrupt outside the sandbox.
//!
//! There are two causes. A signal withdraws a trapped call that no worker has received yet, whatever
//! the call is. And the kernel sends a traced thread even the signals that it ignores.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod processor;

use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno};

pub(super) use self::processor::Retry;
use super::Tracer;
use super::tracer::Thread;
use super::transfers::can_block;
use crate::{Result, Status};

/// `ERESTARTSYS`: the call fails with `EINTR` if a handler without `SA_RESTART` runs.
pub(crate) const INTERRUPTED: Errno = Errno::from_raw_os_error(512);
/// `ERESTARTNOINTR`: the call is made again after any handler.
pub(crate) const RESTART_ALWAYS: Errno = Errno::from_raw_os_error(513);

/// Whether `result` is one of the kernel's internal codes for a call that it may restart.
pub(super) fn is_restart<T>(result: Result<T>) -> bool {
    result.is_err_and(|errno| (512..=516).contains(&errno.raw_os_error()))
}

/// A result as a register holds it.
pub(super) fn encode(result: Result<i64>) -> i64 {
    result.unwrap_or_else(|errno| (-errno.raw_os_error()).into())
}

/// The result that a register holds.
pub(super) fn decode(register: i64) -> Result<i64> {
    match register {
        -4095..0 => Err(Errno::from_raw_os_error(-register as i32)),
        value => Ok(value),
    }
}

/// A thread's last delegated call, if a signal can really have interrupted it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastCall {
    /// It blocked in the agent, which saw a signal.
    Interrupted(Sysno, [u64; 6]),
    /// It was left to the kernel.
    Continued(Sysno, [u64; 6]),
}

impl LastCall {
    /// The call that a thread with these registers is leaving, if its result is [`INTERRUPTED`].
    pub(super) fn interrupted(registers: Registers) -> Option<LastCall> {
        let call = LastCall::Interrupted(registers.known_call()?, registers.args());
        (decode(registers.result()) == Err(INTERRUPTED)).then_some(call)
    }
}

impl Tracer {
    pub(super) fn note(&self, thread: i32, call: LastCall) {
        if let Some(thread) = self.threads().get_mut(&thread) {
            thread.last_call = Some(call);
        }
    }
}

impl Thread {
    /// Whether the interrupted call was blocked, rather than on its way to a worker.
    fn was_blocked(&self, tracee: Tracee, call: Sysno, args: [u64; 6]) -> bool {
        // The end of a continued call is not seen, so this may be the next call with the same
        // arguments. `EINTR` is then given only if that call could have blocked too.
        self.last_call == Some(LastCall::Interrupted(call, args))
            || self.last_call == Some(LastCall::Continued(call, args))
                && can_block(tracee.thread(), call, args)
    }
}

/// The signals that a thread with this status ignores, as a mask.
pub(crate) fn ignored_signals(status: &Status) -> Result<u64> {
    let by_default = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH];
    let by_default: u64 = by_default.iter().map(|signal| 1 << (signal - 1)).sum();
    Ok(status.bits("SigIgn", 16)? | by_default & !status.bits("SigCgt", 16)?)
}

/// Whether an untraced thread would not have noticed the cause of this stop.
fn is_ignored(tracee: Tracee, stop: Stop) -> bool {
    match stop {
        // These come from the write itself, and another write would raise them again.
        Stop::Signal(libc::SIGPIPE | libc::SIGXFSZ) => false,
        Stop::Signal(signal) => Status::of(tracee.thread())
            .and_then(|status| ignored_signals(&status))
            .is_ok_and(|ignored| ignored & 1 << (signal - 1) != 0),
        _ => stop == Stop::Interrupt,
    }
}
