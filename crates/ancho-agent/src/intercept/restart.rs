//! Keeping signals from interrupting a call that they would not interrupt outside the sandbox.
//!
//! There are two causes. A signal withdraws a trapped call that no worker has received yet, whatever
//! the call is. And the kernel sends a traced thread even the signals that it ignores.

use std::time::{Duration, Instant};

use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno, remote_memory};

use super::Tracer;
use super::tracer::Thread;
use super::transfers::{can_block, rest_of_transfer};
use crate::{Result, Status, Table};

/// `ERESTARTSYS`: the call fails with `EINTR` if a handler without `SA_RESTART` runs.
pub(crate) const INTERRUPTED: Errno = Errno::from_raw_os_error(512);
/// `ERESTARTNOINTR`: the call is made again after any handler.
pub(crate) const RESTART_ALWAYS: Errno = Errno::from_raw_os_error(513);
/// `ERESTARTNOHAND`: the call fails with `EINTR` if any handler runs.
const RESTART_UNLESS_HANDLED: Errno = Errno::from_raw_os_error(514);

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

/// A call that an ignored signal has cut short, and that the thread is being made to finish.
pub(super) struct Retry {
    /// The registers with which the call would return now.
    registers: Registers,
    /// The call that goes on with it, which is never a trapped one.
    next: (Sysno, [u64; 6]),
    /// When the call is to time out.
    deadline: Option<Instant>,
}

impl Tracer {
    pub(super) fn note(&self, thread: i32, call: LastCall) {
        if let Some(thread) = self.threads().get_mut(&thread) {
            thread.last_call = Some(call);
        }
    }
}

impl Thread {
    /// Looks at the call that a stopped thread is leaving. Returns whether the thread is retrying
    /// it, and so must run to the next entry to or exit from a call, without its signal.
    pub(super) fn undo_interruption(
        &mut self,
        table: &Table,
        tracee: Tracee,
        stop: Stop,
    ) -> Result<bool> {
        let mut deadline = None;
        if let Some(retry) = self.retry.take() {
            if stop == Stop::Syscall {
                return self.continue_retry(tracee, retry);
            }
            // A filter of the program's own refuses the retry. The first call must not run again.
            if stop == Stop::Seccomp {
                tracee.set_registers(&retry.registers.skipping())?;
                return Ok(true);
            }
            tracee.set_registers(&retry.registers)?;
            deadline = retry.deadline;
        }
        if !matches!(stop, Stop::Signal(_) | Stop::Interrupt | Stop::Group) {
            return Ok(false);
        }
        let registers = tracee.registers()?;
        let (Some(call), args) = (registers.returning_call(), registers.args()) else {
            return Ok(false);
        };
        let is_trapped = table.is_trapped(call, &args);
        let set_result = |errno| tracee.set_registers(&registers.returning(encode(Err(errno))));
        let next = match decode(registers.result()) {
            Err(INTERRUPTED) if is_trapped && !table.is_traced() => {
                if !self.was_blocked(tracee, call, args) {
                    set_result(RESTART_ALWAYS)?;
                } else if matches!(stop, Stop::Signal(_)) && !is_ignored(tracee, stop) {
                    self.last_call = None;
                }
                return Ok(false);
            }
            // A `close` that fails has closed the descriptor all the same.
            Err(Errno::INTR) if call == Sysno::close => None,
            Err(Errno::INTR) if is_trapped => {
                return set_result(RESTART_UNLESS_HANDLED).map(|()| false);
            }
            Err(Errno::INTR) => {
                with_time_left(tracee, &registers, &mut deadline).map(|args| (call, args))
            }
            Ok(done @ 1..) => rest_of_transfer(tracee.thread(), call, args, done as u64),
            _ => None,
        };
        let Some((call, args)) = next else {
            return Ok(false);
        };
        if self.is_wanted || table.is_trapped(call, &args) || !is_ignored(tracee, stop) {
            return Ok(false);
        }
        self.retry = Some(Retry {
            registers,
            next: (call, args),
            deadline,
        });
        tracee.set_registers(&registers.repeating_as(call, args))?;
        Ok(true)
    }

    fn continue_retry(&mut self, tracee: Tracee, mut retry: Retry) -> Result<bool> {
        let (registers, (call, args)) = (tracee.registers()?, retry.next);
        if !tracee.is_leaving_call()? {
            // The program's code has been changed, and this is an ordinary call of its own.
            if registers.call() != (call.id().into(), args) {
                return Ok(false);
            }
            if self.is_wanted {
                tracee.interrupt()?;
            }
            self.retry = Some(retry);
            return Ok(true);
        }
        let (before, more) = (retry.registers.result(), registers.result());
        let result = if before > 0 {
            before + more.max(0)
        } else {
            more
        };
        retry.registers = retry.registers.returning(result);
        tracee.set_registers(&retry.registers)?;
        // The stop that this forces goes on with the same deadline, or with the next buffer.
        if decode(result) == Err(Errno::INTR) || before > 0 && more > 0 {
            tracee.interrupt()?;
            self.retry = Some(retry);
        }
        Ok(false)
    }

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

/// The arguments with which to wait again. This reads the clock for a program's own timeout, which
/// runs from the first interruption, so that a stream of signals cannot put it off for good.
fn with_time_left(
    tracee: Tracee,
    registers: &Registers,
    deadline: &mut Option<Instant>,
) -> Option<[u64; 6]> {
    let (mut args, now) = (registers.args(), Instant::now());
    let mut left_of = |timeout| {
        Some(
            deadline
                .get_or_insert(now.checked_add(timeout)?)
                .duration_since(now),
        )
    };
    let index = match registers.known_call()?.name() {
        "epoll_wait" | "epoll_pwait" if args[3] as i32 >= 0 => {
            let left = left_of(Duration::from_millis((args[3] as u32).into()))?;
            args[3] = left.as_micros().div_ceil(1000) as u64;
            return Some(args);
        }
        "rt_sigtimedwait" => 2,
        "epoll_pwait2" | "semtimedop" => 3,
        "io_getevents" => 4,
        _ => return Some(args),
    };
    // A null pointer, which cannot be read, means no timeout.
    if let Ok([seconds, nanoseconds]) = remote_memory::read_words(tracee.thread(), args[index])
        && let Some(left) = left_of(Duration::new(seconds, nanoseconds as u32 % 1_000_000_000))
    {
        let timespec = [left.as_secs(), left.subsec_nanos().into()].map(u64::to_ne_bytes);
        args[index] = registers
            .stack_end()
            .wrapping_sub(size_of_val(&timespec) as u64);
        tracee
            .write_memory(args[index], timespec.as_flattened())
            .ok()?;
    }
    Some(args)
}
