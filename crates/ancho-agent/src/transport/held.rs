//! A caller that is stopped under ptrace, and made to run calls of the agent's choosing.
//!
//! That is how the agent does what no other process can do for it: change its directory, replace
//! its image, or take an `O_PATH` descriptor. The caller's other threads keep running, so nothing
//! here trusts its memory or its descriptor table. At worst it spoils its own call.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{OwnedFd, RawFd};

use ancho_sys::ptrace::{Registers, Tracee};
use ancho_sys::{Errno, Sysno, memory};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::handover::socket_pair;
use super::puppet::Puppet;
use super::{RESTART, raw_result};
use crate::{Agent, Result};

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

/// A caller that is stopped just after its call.
pub(crate) struct Held<'a> {
    puppet: Puppet<'a>,
    mask: u64,
    stays_traced: bool,
}

impl<'a> Held<'a> {
    /// Stops the caller of notification `id`, and answers that. `None` means that it has died. It
    /// fails, leaving the notification unanswered, if the caller has a tracer already.
    pub(super) fn seize(agent: &'a Agent, id: u64, thread: i32) -> Result<Option<Held<'a>>> {
        let tracee = Tracee::seize(thread)?;
        let is_caller = agent.listener.answer(id, Err(Errno::NOSYS)).is_ok();
        let Some(puppet) = Puppet::stopped(agent, tracee) else {
            return Ok(None);
        };
        match is_caller.then(|| puppet.tracee.swap_signal_mask(u64::MAX)) {
            Some(Ok(mask)) => Ok(Some(Held {
                puppet,
                mask,
                stays_traced: false,
            })),
            _ => {
                puppet.tracee.detach();
                Ok(None)
            }
        }
    }

    /// Takes a traced caller from the entry to its call, which is not made, to the exit.
    pub(super) fn skip(agent: &'a Agent, tracee: Tracee, entry: Registers) -> Result<Held<'a>> {
        let mut puppet = Puppet::new(agent, tracee, entry);
        puppet.tracee.set_registers(&entry.skipping())?;
        puppet.run(false)?;
        Ok(Held {
            mask: puppet.tracee.swap_signal_mask(u64::MAX)?,
            puppet,
            stays_traced: true,
        })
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
    /// One that stays traced is returned, still stopped.
    pub(super) fn release(self, result: Option<Result<i64>>) -> Option<Tracee> {
        let Puppet {
            tracee,
            registers,
            executed,
            was_paused,
            ..
        } = self.puppet;
        let result = result.filter(|_| !executed).map(raw_result);
        if let Some(result) = result {
            let _ = tracee.set_registers(&registers.returning(result));
        }
        let _ = tracee.swap_signal_mask(self.mask);
        if !self.stays_traced {
            tracee.detach();
            return None;
        }
        // Only a thread that looks for signals restarts its call, or joins its process's stop.
        if was_paused || result.is_some_and(|result| RESTART.contains(&result)) {
            let _ = tracee.interrupt();
        }
        Some(tracee)
    }

    /// Gives the caller any descriptor, at its lowest free number.
    pub(super) fn give(&mut self, fd: OwnedFd, close_on_exec: bool) -> Result<RawFd> {
        let number = self.puppet.give(fd, close_on_exec)?;
        Ok(number as RawFd)
    }

    /// Gives the caller a terminal. The kernel lets it take control of that just when it would
    /// have by opening it.
    pub(super) fn give_terminal(&mut self, fd: OwnedFd, close_on_exec: bool) -> Result<RawFd> {
        let number = self.give(fd, close_on_exec)?;
        let _ = self
            .puppet
            .call(Sysno::ioctl, [number as u64, libc::TIOCSCTTY, 0]);
        Ok(number)
    }

    /// Makes `directory` the caller's working directory.
    pub(super) fn enter(&mut self, directory: OwnedFd) -> Result<()> {
        let number = self.give(directory, true)? as u64;
        let entered = self.puppet.call(Sysno::fchdir, [number]);
        self.puppet.close(number);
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
        let cloned = self.puppet.call(Sysno::clone, [OWN_TABLE as u64]);
        let made = self
            .puppet
            .made
            .take()
            .ok_or(cloned.err().unwrap_or(Errno::NOSYS))?;
        let mut courier = Puppet::stopped(self.puppet.agent, made).ok_or(Errno::SRCH)?;
        let sent = courier.give(theirs, true).and_then(|socket| {
            // The socket takes a free number, so `fd` was not open.
            if socket as RawFd == fd {
                return Err(Errno::BADF);
            }
            let (message, _) = courier.write_message(fd)?;
            courier.call(Sysno::sendmsg, [socket, message, libc::MSG_NOSIGNAL as u64])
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
            Execution::AsAsked => self.puppet.call(call, args)?,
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
                executed.inspect_err(|_| self.puppet.close(image))?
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
        self.puppet.call(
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
