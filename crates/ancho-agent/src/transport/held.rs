//! A caller that is stopped under ptrace, and made to run calls of the agent's choosing.
//!
//! That is how the agent does what no other process can do for it: change its directory, replace
//! its image, or take an `O_PATH` descriptor. The caller's other threads keep running, so nothing
//! here trusts its memory or its descriptor table. At worst it spoils its own call.

use std::collections::BTreeMap;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use ancho_sys::notify::{Listener, Notification, Placement};
use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno, memory};
use rustix::fs::OFlags;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use super::pool::Aside;
use crate::{Agent, Result, lock};

/// An `fcntl` command that Linux lacks and every filter traps: a way to call the agent.
pub(crate) const AGENT_COMMAND: u32 = u32::from_be_bytes(*b"anch");

/// A program for the caller to execute.
pub(crate) enum Execution {
    /// What the call itself names.
    AsAsked,
    /// The file `image`, with `prefix` in place of the zeroth argument unless it is empty.
    Instead {
        image: OwnedFd,
        prefix: Vec<Vec<u8>>,
        /// The caller's own arguments, as addresses, and its `argv` and `envp`.
        arguments: Vec<u64>,
        argv: u64,
        envp: u64,
    },
}

/// What to do with the next trapped call of a held thread, which is one that the agent injected.
#[derive(Debug)]
enum Injected {
    Continue,
    Give(OwnedFd, bool),
    Given(Result<RawFd>),
}

/// The injected calls that other workers are about to receive, by thread.
#[derive(Debug, Default)]
pub(crate) struct Injections {
    expected: Mutex<BTreeMap<i32, Injected>>,
    count: AtomicUsize,
}

impl Injections {
    /// Answers `notification` if the agent injected it.
    pub(super) fn serve(&self, listener: &Listener, notification: &Notification) -> bool {
        if self.count.load(SeqCst) == 0 {
            return false;
        }
        let mut expected = lock(&self.expected);
        let Some(injected) = expected.get_mut(&notification.thread) else {
            return false;
        };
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
        lock(&self.expected).insert(thread, injected);
        let result = run();
        let left = lock(&self.expected).remove(&thread);
        self.count.fetch_sub(1, SeqCst);
        (result, left)
    }
}

/// A stopped thread with all signals blocked.
struct Puppet<'a> {
    agent: &'a Agent,
    tracee: Tracee,
    registers: Registers,
    /// The thread that the last call made.
    made: Option<Tracee>,
    executed: bool,
}

impl<'a> Puppet<'a> {
    /// Waits for the first stop. `None` means that the thread died instead.
    fn stopped(agent: &'a Agent, mut tracee: Tracee) -> Option<Puppet<'a>> {
        let Ok(registers) = tracee.wait().and_then(|_| tracee.registers()) else {
            tracee.detach();
            return None;
        };
        Some(Puppet {
            agent,
            tracee,
            registers,
            made: None,
            executed: false,
        })
    }

    fn call<const N: usize>(&mut self, call: Sysno, given: [u64; N]) -> Result<u64> {
        const RESTART: std::ops::RangeInclusive<i64> = -516..=-512;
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
    fn trusted_call<const N: usize>(&mut self, call: Sysno, args: [u64; N]) -> Result<u64> {
        let (agent, thread) = (self.agent, self.tracee.thread());
        agent
            .injections
            .during(thread, Injected::Continue, || self.call(call, args))
            .0
    }

    /// Runs to the next boundary of a call.
    fn run(&mut self, may_execute: bool) -> Result<Registers> {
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
                Stop::Paused => {}
                Stop::Signal(libc::SIGSTOP) => signal = libc::SIGSTOP,
                // Only a fault gets past the mask, so the thread's code is not what it was.
                Stop::Signal(_) => return Err(self.abandon()),
            }
        }
    }

    fn abandon(&self) -> Errno {
        self.tracee.kill();
        Errno::SRCH
    }

    /// Gives the thread `fd`, which is not `O_PATH`. The number comes from the agent's side, since
    /// a filter of the thread's own could fake what the call returns.
    fn add(&mut self, fd: OwnedFd, close_on_exec: bool) -> Result<u64> {
        let (agent, thread) = (self.agent, self.tracee.thread());
        let ask = || self.call(Sysno::fcntl, [u64::MAX, AGENT_COMMAND.into()]);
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
    fn write_message(&self, fd: RawFd) -> Result<(u64, u64)> {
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

/// A caller that is stopped just after its call.
pub(crate) struct Held<'a> {
    puppet: Puppet<'a>,
    mask: u64,
    _aside: Aside<'a>,
}

fn socket_pair() -> Result<(OwnedFd, OwnedFd)> {
    let flags = net::SocketFlags::CLOEXEC | net::SocketFlags::NONBLOCK;
    net::socketpair(
        net::AddressFamily::UNIX,
        net::SocketType::SEQPACKET,
        flags,
        None,
    )
}

impl<'a> Held<'a> {
    /// Stops the caller of notification `id`, and answers that. `None` means that it has died. It
    /// fails, leaving the notification unanswered, if the caller has a tracer already.
    pub(super) fn seize(agent: &'a Agent, id: u64, thread: i32) -> Result<Option<Held<'a>>> {
        let aside = agent.step_aside();
        let tracee = Tracee::seize(thread)?;
        let is_caller = agent.listener.answer(id, Err(Errno::NOSYS)).is_ok();
        let Some(puppet) = Puppet::stopped(agent, tracee) else {
            return Ok(None);
        };
        match is_caller.then(|| puppet.tracee.swap_signal_mask(u64::MAX)) {
            Some(Ok(mask)) => Ok(Some(Held {
                puppet,
                mask,
                _aside: aside,
            })),
            _ => {
                puppet.tracee.detach();
                Ok(None)
            }
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.puppet.tracee.registers().is_ok()
    }

    /// The signals that the caller itself has blocked.
    pub(super) fn mask(&self) -> u64 {
        self.mask
    }

    pub(super) fn kill(&self) {
        self.puppet.tracee.kill();
    }

    /// Lets the caller go, with `result` as that of its call unless it has a new image.
    pub(super) fn release(self, result: Option<Result<i64>>) {
        let Puppet {
            tracee,
            registers,
            executed,
            ..
        } = self.puppet;
        if let Some(result) = result.filter(|_| !executed) {
            let result = result.unwrap_or_else(|errno| (-errno.raw_os_error()).into());
            let _ = tracee.set_registers(&registers.returning(result));
        }
        let _ = tracee.swap_signal_mask(self.mask);
        tracee.detach();
    }

    /// Gives the caller any descriptor, at its lowest free number.
    pub(super) fn give(&mut self, fd: OwnedFd, close_on_exec: bool) -> Result<RawFd> {
        if !rustix::fs::fcntl_getfl(&fd)?.contains(OFlags::PATH) {
            return self
                .puppet
                .add(fd, close_on_exec)
                .map(|number| number as RawFd);
        }
        let (ours, theirs) = socket_pair()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let rights = [fd.as_fd()];
        control.push(SendAncillaryMessage::ScmRights(&rights));
        net::sendmsg(ours, &[], &mut control, SendFlags::NOSIGNAL)?;
        let socket = self.puppet.add(theirs, true)?;
        self.receive_over(socket, close_on_exec)
            .inspect_err(|_| self.close(socket))?;
        Ok(socket as RawFd)
    }

    /// Has the caller receive the descriptor that waits in `socket`, and put it at that number.
    fn receive_over(&mut self, socket: u64, close_on_exec: bool) -> Result<()> {
        let (message, slot) = self.puppet.write_message(-1)?;
        self.puppet.call(
            Sysno::recvmsg,
            [socket, message, libc::MSG_CMSG_CLOEXEC as u64],
        )?;
        let mut number = [0; 4];
        memory::read(self.puppet.tracee.thread(), slot, &mut number)?;
        let received = u64::try_from(RawFd::from_ne_bytes(number)).map_err(|_| Errno::MFILE)?;
        let flags = if close_on_exec {
            libc::O_CLOEXEC as u64
        } else {
            0
        };
        let moved = self.puppet.call(Sysno::dup3, [received, socket, flags]);
        self.close(received);
        moved.map(drop)
    }

    fn close(&mut self, number: u64) {
        let _ = self.puppet.call(Sysno::close, [number]);
    }

    /// Makes `directory` the caller's working directory.
    pub(super) fn enter(&mut self, directory: OwnedFd) -> Result<()> {
        let number = self.give(directory, true)? as u64;
        let entered = self.puppet.trusted_call(Sysno::fchdir, [number]);
        self.close(number);
        entered.map(drop)
    }

    /// Copies one of the caller's descriptors without `pidfd_getfd`.
    ///
    /// The caller must send it, and a `sendmsg` that is let through could reach any address if
    /// another thread swapped the socket. So a new thread sends it, from a table of its own.
    pub(super) fn fetch(&mut self, fd: RawFd) -> Result<OwnedFd> {
        const OWN_TABLE: i32 =
            libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
        let (ours, theirs) = socket_pair()?;
        let cloned = self.puppet.trusted_call(Sysno::clone, [OWN_TABLE as u64]);
        let made = self
            .puppet
            .made
            .take()
            .ok_or(cloned.err().unwrap_or(Errno::NOSYS))?;
        let mut courier = Puppet::stopped(self.puppet.agent, made).ok_or(Errno::SRCH)?;
        let sent = courier.add(theirs, true).and_then(|socket| {
            // The socket takes a free number, so `fd` was not open.
            if socket as RawFd == fd {
                return Err(Errno::BADF);
            }
            let (message, _) = courier.write_message(fd)?;
            courier.trusted_call(Sysno::sendmsg, [socket, message, libc::MSG_NOSIGNAL as u64])
        });
        if courier.call(Sysno::exit, []) != Err(Errno::SRCH) {
            courier.abandon();
        }
        courier.tracee.detach();
        sent?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            ours,
            &mut [IoSliceMut::new(&mut [])],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut fds)) => fds.next().ok_or(Errno::BADF),
            _ => Err(Errno::BADF),
        }
    }

    /// Replaces the caller's image, and returns its process number. It has not yet run.
    pub(super) fn execute(
        &mut self,
        execution: Execution,
        (call, args): (Sysno, [u64; 6]),
    ) -> Result<i32> {
        match execution {
            Execution::AsAsked => self.puppet.trusted_call(call, args)?,
            Execution::Instead {
                image,
                prefix,
                arguments,
                argv,
                envp,
            } => {
                let image = self.give(image, true)? as u64;
                let executed = match prefix.is_empty() {
                    true => self.execute_image(image, argv, envp),
                    false => self.execute_interpreter(image, &prefix, &arguments, envp),
                };
                executed.inspect_err(|_| self.close(image))?
            }
        };
        self.puppet
            .executed
            .then(|| self.puppet.tracee.thread())
            .ok_or(Errno::NOSYS)
    }

    fn execute_image(&mut self, image: u64, argv: u64, envp: u64) -> Result<u64> {
        // The message starts with a zero, which serves as the empty path.
        let (empty, _) = self.puppet.write_message(-1)?;
        self.puppet.trusted_call(
            Sysno::execveat,
            [image, empty, argv, envp, libc::AT_EMPTY_PATH as u64],
        )
    }

    /// Builds the longer `argv` in new pages: a stack such as Go's has no room for it.
    fn execute_interpreter(
        &mut self,
        image: u64,
        prefix: &[Vec<u8>],
        arguments: &[u64],
        envp: u64,
    ) -> Result<u64> {
        let kept = arguments.get(1..).unwrap_or_default();
        let table = 8 * (prefix.len() + kept.len() + 1);
        let size = (table + prefix.iter().map(|text| text.len() + 1).sum::<usize>()) as u64;
        let (access, kind) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        let argv = self.puppet.call(
            Sysno::mmap,
            [0, size, access as u64, kind as u64, u64::MAX, 0],
        )?;
        let (mut pointers, mut strings) = (Vec::new(), Vec::new());
        for text in prefix {
            pointers.push(argv.wrapping_add((table + strings.len()) as u64));
            strings.extend(text.iter().chain(&[0]));
        }
        let pointers = pointers
            .iter()
            .chain(kept)
            .chain(&[0])
            .flat_map(|pointer| pointer.to_ne_bytes());
        let block: Vec<u8> = pointers.chain(strings).collect();
        memory::write(self.puppet.tracee.thread(), argv, &block)
            .and_then(|()| self.execute_image(image, argv, envp))
            .inspect_err(|_| _ = self.puppet.call(Sysno::munmap, [argv, size]))
    }
}
