//! On arm64 the kernel decides how a call ends before it tells the tracer of the signal.
//!
//! At that stop the thread is already set to make the call again, and the kernel turns that into
//! `EINTR` as it runs a handler. So the signal is put back in its queue until the thread has left
//! the kernel, and then arrives just before the call.
//!
//! A call that has ended with `EINTR` or a short count cannot be made to go on: its first
//! argument is lost.

use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::remote_memory;

use super::super::tracer::Thread;
use super::is_ignored;
use crate::{Result, Table};

/// The instruction `svc #0`.
const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

/// A signal that waits while the thread enters its call and is taken back out.
pub(in crate::intercept) struct Retry {
    /// The registers just before the call.
    registers: Registers,
    /// The thread's own signal mask, while every signal is blocked.
    mask: Option<u64>,
}

impl Thread {
    /// Looks at the call that a stopped thread is about to repeat. If a signal must wait, this
    /// resumes the thread until it next enters or leaves a call, and returns true.
    pub(in crate::intercept) fn undo_interruption(
        &mut self,
        table: &Table,
        tracee: Tracee,
        stop: Stop,
    ) -> Result<bool> {
        if let Some(mut retry) = self.retry.take() {
            // Once the mask is back, this stop is for the signal, unless another thread took it.
            let Some(mask) = retry.mask else {
                return Ok(false);
            };
            if stop != Stop::Syscall {
                return tracee.swap_signal_mask(mask).map(|_| false);
            }
            if tracee.is_leaving_call()? {
                tracee.set_registers(&retry.registers)?;
                tracee.swap_signal_mask(mask)?;
                retry.mask = None;
            }
            if self.is_wanted {
                tracee.interrupt()?;
            }
            self.retry = Some(retry);
            return tracee.resume(true, 0).map(|()| true);
        }
        let Stop::Signal(signal) = stop else {
            return Ok(false);
        };
        let (registers, mut next) = (tracee.registers()?, [0; 4]);
        let _ = remote_memory::read(tracee.thread(), registers.instruction(), &mut next);
        let (Some(call), args) = (registers.known_call(), registers.args()) else {
            return Ok(false);
        };
        if next != SVC || !table.is_trapped(call, &args) || is_ignored(tracee, stop) {
            return Ok(false);
        }
        if self.was_blocked(tracee, call, args) {
            self.last_call = None;
            return Ok(false);
        }
        // The kernel queues again a signal that its tracee has come to block.
        let mask = Some(tracee.swap_signal_mask(u64::MAX)?);
        self.retry = Some(Retry { registers, mask });
        tracee.resume_without_call(signal).map(|()| true)
    }
}
