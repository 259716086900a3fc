//! On x86-64 the tracer sees a call's arguments beside its result, and may change how it ends.

use std::time::{Duration, Instant};

use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno, remote_memory};

use super::super::tracer::Thread;
use super::super::transfers::rest_of_transfer;
use super::{INTERRUPTED, RESTART_ALWAYS, decode, encode, is_ignored};
use crate::{Result, Table};

/// `ERESTARTNOHAND`: the call fails with `EINTR` if any handler runs.
const RESTART_UNLESS_HANDLED: Errno = Errno::from_raw_os_error(514);

/// A call that an ignored signal has cut short, and that the thread is being made to finish.
pub(in crate::intercept) struct Retry {
    /// The registers with which the call would return now.
    registers: Registers,
    /// The call that goes on with it, which is never a trapped one.
    next: (Sysno, [u64; 6]),
    /// When the call is to time out.
    deadline: Option<Instant>,
}

impl Thread {
    /// Looks at the call that a stopped thread is leaving. If the thread is to retry it, this
    /// resumes the thread until it next enters or leaves a call, and returns true.
    pub(in crate::intercept) fn undo_interruption(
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
                return tracee.resume(true, 0).map(|()| true);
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
        tracee.resume(true, 0).map(|()| true)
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
            return tracee.resume(true, 0).map(|()| true);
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
