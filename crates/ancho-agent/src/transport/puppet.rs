//! Making a stopped thread run system calls.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ancho_sys::file::AGENT_COMMAND;
use ancho_sys::notify::{Listener, Notification, Placement};
use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno, memory};

use super::RESTART;
use crate::{Agent, Result, lock};

/// The calls that a traced thread is made to run all the time. Its filter must not refuse them,
/// so where the table would, it stops the thread and the agent refuses.
pub(crate) const INJECTED: &[Sysno] = &[
    Sysno::socket,
    Sysno::bind,
    Sysno::recvmsg,
    Sysno::sendmsg,
    Sysno::dup3,
    Sysno::close,
    Sysno::clone,
    Sysno::exit,
    Sysno::fchdir,
    Sysno::execveat,
    Sysno::mmap,
    Sysno::munmap,
];

/// What to do with the next trapped call of a held thread, which is one that the agent injected.
#[derive(Debug)]
enum Injected {
    Continue,
    Give(OwnedFd, bool),
    Given(Result<RawFd>),
}

/// The injected calls that other workers are about to receive: by thread, with its holder.
#[derive(Debug, Default)]
pub(crate) struct Injections {
    expected: Mutex<BTreeMap<i32, (i32, Injected)>>,
    count: AtomicUsize,
}

impl Injections {
    /// Answers `notification` if the agent injected it.
    pub(super) fn serve(&self, listener: &Listener, notification: &Notification) -> bool {
        if self.count.load(SeqCst) == 0 {
            return false;
        }
        let mut expected = lock(&self.expected);
        let Some((holder, injected)) = expected.get_mut(&notification.thread) else {
            return false;
        };
        // A thread that executes a program takes over its leader's number, and is not held.
        let status = crate::Status::of(notification.thread);
        if status.ok().and_then(|status| status.number("TracerPid")) != Some(*holder) {
            return false;
        }
        let id = notification.id;
        let _ = match injected {
            Injected::Continue => listener.resume(id),
            Injected::Give(fd, close_on_exec) => {
                let given =
                    listener.add_descriptor(id, fd.as_fd(), Placement::Anywhere, *close_on_exec);
                *injected = Injected::Given(given);
                listener.answer(id, Ok(0))
            }
            Injected::Given(_) => listener.answer(id, Ok(0)),
        };
        true
    }

    fn during<T>(
        &self,
        thread: i32,
        injected: Injected,
        run: impl FnOnce() -> T,
    ) -> (T, Option<Injected>) {
        self.count.fetch_add(1, SeqCst);
        let holder = rustix::thread::gettid().as_raw_pid();
        lock(&self.expected).insert(thread, (holder, injected));
        let result = run();
        let mut expected = lock(&self.expected);
        let is_own = expected
            .get(&thread)
            .is_some_and(|(other, _)| *other == holder);
        let left = is_own
            .then(|| expected.remove(&thread))
            .flatten()
            .map(|(_, left)| left);
        self.count.fetch_sub(1, SeqCst);
        (result, left)
    }
}

/// A stopped thread with all signals blocked.
pub(super) struct Puppet<'a> {
    pub(super) agent: &'a Agent,
    pub(super) tracee: Tracee,
    pub(super) registers: Registers,
    /// The thread that the last call made.
    pub(super) made: Option<Tracee>,
    pub(super) executed: bool,
    /// Whether it was run past a stop that was not for a call.
    pub(super) was_paused: bool,
}

impl<'a> Puppet<'a> {
    pub(super) fn new(agent: &'a Agent, tracee: Tracee, registers: Registers) -> Puppet<'a> {
        Puppet {
            agent,
            tracee,
            registers,
            made: None,
            executed: false,
            was_paused: false,
        }
    }

    /// Waits for the first stop. `None` means that the thread died instead.
    pub(super) fn stopped(agent: &'a Agent, mut tracee: Tracee) -> Option<Puppet<'a>> {
        let Ok(registers) = tracee.wait().and_then(|_| tracee.registers()) else {
            tracee.detach();
            return None;
        };
        Some(Puppet::new(agent, tracee, registers))
    }

    fn inject<const N: usize>(&mut self, call: Sysno, given: [u64; N]) -> Result<u64> {
        let mut args = [0; 6];
        args[..N].copy_from_slice(&given);
        loop {
            self.tracee
                .set_registers(&self.registers.repeating_as(call, args))?;
            if self.run(false)?.call() != (call.id().into(), args) {
                return Err(self.abandon());
            }
            match self
                .run(matches!(call, Sysno::execve | Sysno::execveat))?
                .result()
            {
                _ if self.executed => return Ok(0),
                result if RESTART.contains(&result) => {}
                error @ -4095..0 => return Err(Errno::from_raw_os_error(-error as i32)),
                result => return Ok(result as u64),
            }
        }
    }

    /// Makes a call that the filter may trap, and has the kernel go on with it.
    pub(super) fn call<const N: usize>(&mut self, call: Sysno, args: [u64; N]) -> Result<u64> {
        let (agent, thread) = (self.agent, self.tracee.thread());
        agent
            .injections
            .during(thread, Injected::Continue, || self.inject(call, args))
            .0
    }

    pub(super) fn close(&mut self, number: u64) {
        let _ = self.call(Sysno::close, [number]);
    }

    /// Runs to the next boundary of a call.
    pub(super) fn run(&mut self, may_execute: bool) -> Result<Registers> {
        let mut signal = 0;
        loop {
            self.tracee.run_to_syscall(std::mem::take(&mut signal))?;
            match if may_execute {
                self.tracee.wait_across_exec()
            } else {
                self.tracee.wait()
            }? {
                Stop::Syscall => return self.tracee.registers(),
                Stop::Executed => {
                    self.executed = true;
                    return self.tracee.registers();
                }
                Stop::Cloned => self.made = Some(self.tracee.clone_made()?),
                Stop::Filtered => {}
                Stop::Paused | Stop::Suspended => self.was_paused = true,
                Stop::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
                // Only a fault gets past the mask, so the thread's code is not what it was.
                Stop::Signal(_) => return Err(self.abandon()),
            }
        }
    }

    pub(super) fn abandon(&self) -> Errno {
        self.tracee.kill();
        Errno::SRCH
    }

    /// Gives the thread `fd`, which is not `O_PATH`. The number comes from the agent's side, since
    /// a filter of the thread's own could fake what the call returns.
    pub(super) fn add(&mut self, fd: OwnedFd, close_on_exec: bool) -> Result<u64> {
        let (agent, thread) = (self.agent, self.tracee.thread());
        let ask = || self.inject(Sysno::fcntl, [u64::MAX, AGENT_COMMAND.into()]);
        match agent
            .injections
            .during(thread, Injected::Give(fd, close_on_exec), ask)
        {
            (_, Some(Injected::Given(number))) => number.map(|number| number as u64),
            (result, _) => result.and(Err(Errno::NOSYS)),
        }
    }

    /// Writes, below the stack, a `msghdr` with no data and the rights to one descriptor. Returns
    /// its address, and that of the descriptor's number.
    pub(super) fn write_message(&self, fd: RawFd) -> Result<(u64, u64)> {
        const HEADER: u64 = size_of::<libc::msghdr>() as u64;
        const CONTROL: u64 = size_of::<libc::cmsghdr>() as u64;
        const RIGHTS: u64 = libc::SOL_SOCKET as u64 | (libc::SCM_RIGHTS as u64) << 32;
        let address = self
            .registers
            .stack_end()
            .wrapping_sub(HEADER + CONTROL + 8)
            & !15;
        let control = address.wrapping_add(HEADER);
        let words = [
            0,
            0,
            0,
            0,
            control,
            CONTROL + 8,
            0,
            CONTROL + 4,
            RIGHTS,
            fd as u32 as u64,
        ];
        memory::write(
            self.tracee.thread(),
            address,
            words.map(u64::to_ne_bytes).as_flattened(),
        )?;
        Ok((address, control + CONTROL))
    }
}
