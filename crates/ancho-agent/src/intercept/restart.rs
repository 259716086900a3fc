//! Keeping signals from interrupting a call that they would not interrupt outside the sandbox.
//!
//! There are two causes. A signal withdraws a trapped call that no worker has received yet, whatever
//! the call is. And the kernel sends a traced thread even the signals that it ignores.

use std::time::{Duration, Instant};

use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno, remote_memory};
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};

use super::Tracer;
use super::tracer::Thread;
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

/// An untrapped call that is being made again, after an ignored signal has cut it short.
pub(super) struct Retry {
    /// The registers with which the call would have returned.
    registers: Registers,
    args: [u64; 6],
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
        let is_trapped = table.trapped(call.id(), &args).is_some();
        let set_result = |errno| tracee.set_registers(&registers.returning(encode(Err(errno))));
        let again = match decode(registers.result()) {
            Err(INTERRUPTED) if is_trapped && !table.is_traced() => {
                if !self.was_blocked(tracee, call, args) {
                    set_result(RESTART_ALWAYS)?;
                } else if matches!(stop, Stop::Signal(_)) && !is_ignored(tracee, stop) {
                    self.last_call = None;
                }
                return Ok(false);
            }
            Err(Errno::INTR) if is_trapped => {
                return set_result(RESTART_UNLESS_HANDLED).map(|()| false);
            }
            Err(Errno::INTR) => with_time_left(tracee, &registers, &mut deadline),
            Ok(done) if !is_trapped => rest_of_write(call, args, done as u64),
            _ => None,
        };
        let again = again.filter(|args| table.trapped(call.id(), args).is_none());
        let Some(args) = again.filter(|_| !self.is_wanted && is_ignored(tracee, stop)) else {
            return Ok(false);
        };
        self.retry = Some(Retry {
            registers,
            args,
            deadline,
        });
        tracee.set_registers(&registers.repeating_as(call, args))?;
        Ok(true)
    }

    fn continue_retry(&mut self, tracee: Tracee, mut retry: Retry) -> Result<bool> {
        if !tracee.is_leaving_call()? {
            // The program's code has been changed, and this is an ordinary call of its own.
            if tracee.registers()?.call() != (retry.registers.call().0, retry.args) {
                return Ok(false);
            }
            if self.is_wanted {
                tracee.interrupt()?;
            }
            self.retry = Some(retry);
            return Ok(true);
        }
        let result = match (retry.registers.result(), tracee.registers()?.result()) {
            (before @ 1.., more) => before + more.max(0),
            (_, result) => result,
        };
        retry.registers = retry.registers.returning(result);
        tracee.set_registers(&retry.registers)?;
        if decode(result) == Err(Errno::INTR) {
            // The stop that this forces takes the deadline over.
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
        // A `close` that fails has closed the descriptor all the same.
        "close" => return None,
        _ => return Some(args),
    };
    let mut timespec = [[0; 8]; 2];
    // A null pointer, which cannot be read, means no timeout.
    if remote_memory::read(tracee.thread(), args[index], timespec.as_flattened_mut()).is_ok()
        && let [seconds, nanoseconds] = timespec.map(u64::from_ne_bytes)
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

/// The arguments that write the rest, if the call is a write that has done only part.
fn rest_of_write(call: Sysno, mut args: [u64; 6], done: u64) -> Option<[u64; 6]> {
    if !matches!(call, Sysno::write | Sysno::sendto) || done == 0 || done >= args[2] {
        return None;
    }
    args[1] = args[1].wrapping_add(done);
    args[2] -= done;
    Some(args)
}

/// Whether the kernel can sleep in this call until a signal makes it return `ERESTARTSYS`.
fn can_block(thread: i32, call: Sysno, args: [u64; 6]) -> bool {
    let lacks = |index: usize, flag: i32| args[index] as i32 & flag == 0;
    let on_stream = || is_blocking_stream(thread, args[0] as i32);
    match call.name() {
        "recvfrom" | "recvmmsg" | "sendto" | "sendmmsg" => {
            lacks(3, libc::MSG_DONTWAIT) && on_stream()
        }
        "recvmsg" | "sendmsg" => lacks(2, libc::MSG_DONTWAIT) && on_stream(),
        "read" | "readv" | "preadv2" | "write" | "writev" | "pwritev2" | "accept" | "accept4"
        | "connect" | "ioctl" | "sendfile" | "vmsplice" => on_stream(),
        "flock" => lacks(1, libc::LOCK_NB),
        "fcntl" => matches!(args[1] as i32, libc::F_SETLKW | libc::F_OFD_SETLKW),
        "wait4" => lacks(2, libc::WNOHANG),
        "waitid" => lacks(3, libc::WNOHANG),
        "open" | "openat" | "openat2" | "creat" | "splice" | "tee" | "futex" | "futex_wait"
        | "futex_waitv" => true,
        _ => false,
    }
}

fn is_blocking_stream(thread: i32, fd: i32) -> bool {
    let flags = || {
        let facts = std::fs::read_to_string(format!("/proc/{thread}/fdinfo/{fd}")).ok()?;
        i32::from_str_radix(facts.split_once("flags:\t")?.1.lines().next()?, 8).ok()
    };
    // The tracer must not wait for a file server.
    let link = format!("/proc/{thread}/fd/{fd}");
    let stat = rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
    !stat.is_ok_and(|stat| FileType::from_raw_mode(stat.stx_mode.into()).is_file())
        && flags().is_none_or(|flags| flags & libc::O_NONBLOCK == 0)
}
