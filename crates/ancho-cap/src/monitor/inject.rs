//! Has a stopped thread make system calls for the monitor, and puts it back as it was.
//!
//! The monitor serves no other stop meanwhile, so no call that it decides can begin.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use ancho_sys::Sysno;
use ancho_sys::notify::{Listener, Placement};
use ancho_sys::ptrace::{Registers, Stop, Tracee};

use super::stops::Stops;
use super::verdict::RESTART;
use crate::Errno;
use crate::request::Request;
use crate::sys::process::REQUEST;

/// Where in its call a thread is stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum At {
    /// At the entry, before the filters have seen the call.
    Entry,
    /// At the entry, because a filter returned `SECCOMP_RET_TRACE`.
    Seccomp,
    Exit,
}

/// The descriptors that a thread is being given, and then their numbers there.
struct Adding<'a> {
    listener: &'a Listener,
    files: &'a [BorrowedFd<'a>],
    close_on_exec: bool,
    numbers: Option<Vec<RawFd>>,
}

pub(crate) struct Injector<'a> {
    pub thread: Tracee,
    stops: &'a Stops,
    original: Registers,
    /// Where it is to be left.
    at: Cell<At>,
    /// Its own signal mask, once it has left that place and blocks every signal.
    mask: Cell<Option<u64>>,
    /// Whether it has passed a stop of job control, which it must come back to.
    passed_a_stop: Cell<bool>,
    /// Whether it has ended or been killed.
    lost: Cell<bool>,
}

impl<'a> Injector<'a> {
    pub fn new(thread: Tracee, stops: &'a Stops, original: Registers, at: At) -> Injector<'a> {
        Injector {
            thread,
            stops,
            original,
            at: Cell::new(at),
            mask: Cell::new(None),
            passed_a_stop: Cell::new(false),
            lost: Cell::new(false),
        }
    }

    /// Has the thread make a call, and returns its result. A filter of the program's own can
    /// replace that with an error or zero.
    pub fn call(&self, call: Sysno, args: [u64; 6]) -> Result<u64, Errno> {
        self.run(call, args, None).map(|(result, _)| result)
    }

    /// Has the thread make a call that the monitor's filter traces. It fails unless the kernel made
    /// it: a filter that fakes a result outranks the tracer, so the monitor would see no stop.
    pub fn traced_call(&self, call: Sysno, args: [u64; 6]) -> Result<u64, Errno> {
        match self.run(call, args, None)? {
            (result, true) => Ok(result),
            (_, false) => Err(Errno::PERM),
        }
    }

    /// Gives the thread copies of `files`, and returns their numbers. Those are fewer if it has no
    /// room. Only a seccomp listener can do this, so the thread makes a call that goes to one.
    pub fn add_descriptors(
        &self,
        listener: Option<&Listener>,
        files: &[BorrowedFd<'_>],
        close_on_exec: bool,
    ) -> Result<Vec<RawFd>, Errno> {
        let listener = listener.ok_or(Errno::OPNOTSUPP)?;
        let mut adding = Adding {
            listener,
            files,
            close_on_exec,
            numbers: None,
        };
        let args = [REQUEST.into(), Request::Deliver as u64, 0, 0, 0, 0];
        let _ = self.run(Sysno::prctl, args, Some(&mut adding));
        adding.numbers.ok_or(Errno::OPNOTSUPP)
    }

    /// Says that the thread's own call will not be made, so it need not enter that again.
    pub fn skip_own_call(&self) {
        if self.mask.get().is_some() {
            self.at.set(At::Exit);
        }
    }

    /// Puts the thread back in the stop that it was in. Fails if it has ended.
    pub fn restore(&self) -> Result<(), Errno> {
        if self.lost.get() {
            return Err(Errno::SRCH);
        }
        let Some(mask) = self.mask.get() else {
            return Ok(());
        };
        if let (At::Entry | At::Seccomp, Some(call)) = (self.at.get(), self.original.known_call()) {
            let args = self.original.args();
            self.thread
                .set_registers(&self.original.repeating_as(call, args))?;
            while self.step(call, args, None)? != self.at.get() {
                if self.thread.is_leaving_call()? {
                    return Err(self.kill());
                }
            }
        }
        self.thread.set_registers(&self.original)?;
        self.thread.swap_signal_mask(mask)?;
        if self.passed_a_stop.get() {
            self.thread.interrupt()?;
        }
        Ok(())
    }

    /// Makes a call. Returns its result, and whether a filter traced it.
    fn run(
        &self,
        call: Sysno,
        args: [u64; 6],
        mut adding: Option<&mut Adding<'_>>,
    ) -> Result<(u64, bool), Errno> {
        if self.lost.get() {
            return Err(Errno::SRCH);
        }
        let mut registers = self.original.repeating_as(call, args);
        if self.mask.get().is_none() {
            // A signal handler that ran now would find the call half made.
            self.mask.set(Some(self.thread.swap_signal_mask(u64::MAX)?));
            match self.at.get() {
                At::Exit => {}
                // There, filters would see the new call with the old one's first argument.
                _ if cfg!(target_arch = "aarch64") => self.leave_own_call()?,
                _ => registers = self.original.calling(call, args),
            }
        }
        self.thread.set_registers(&registers)?;
        let mut traced = false;
        loop {
            match self.step(call, args, adding.as_deref_mut())? {
                At::Entry => {}
                At::Seccomp => traced = true,
                At::Exit => match self.thread.registers()?.result() {
                    RESTART => self
                        .thread
                        .set_registers(&self.original.repeating_as(call, args))?,
                    code @ -4095..0 => return Err(Errno::from_raw_os_error(-code as i32)),
                    result => return Ok((result as u64, traced)),
                },
            }
        }
    }

    /// Takes the thread from the entry to its own call to the exit, without making the call.
    fn leave_own_call(&self) -> Result<(), Errno> {
        let call = self.original.known_call().ok_or(Errno::NOSYS)?;
        self.thread.set_registers(&self.original.skipping())?;
        while self.step(call, self.original.args(), None)? != At::Exit {}
        Ok(())
    }

    /// Lets the thread run to its next stop in this call. One that does anything else has had its
    /// code changed by another thread, and is killed.
    fn step(
        &self,
        call: Sysno,
        args: [u64; 6],
        mut adding: Option<&mut Adding<'_>>,
    ) -> Result<At, Errno> {
        let mut signal = 0;
        loop {
            self.thread.resume(true, signal)?;
            signal = 0;
            let at = match self.next_stop(adding.as_deref_mut())? {
                Stop::Syscall if self.thread.is_leaving_call()? => return Ok(At::Exit),
                Stop::Syscall => At::Entry,
                Stop::Seccomp => At::Seccomp,
                Stop::Interrupt | Stop::Group => {
                    self.passed_a_stop.set(true);
                    continue;
                }
                Stop::Signal(libc::SIGSTOP) => {
                    signal = libc::SIGSTOP;
                    continue;
                }
                _ => return Err(self.kill()),
            };
            let registers = self.thread.registers()?;
            if registers.known_call() != Some(call) || registers.args() != args {
                return Err(self.kill());
            }
            return Ok(at);
        }
    }

    fn next_stop(&self, mut adding: Option<&mut Adding<'_>>) -> Result<Stop, Errno> {
        loop {
            match self.stops.of(self.thread) {
                // The main loop serves these.
                Some(Stop::Exiting | Stop::Gone | Stop::Exec) => {
                    self.lost.set(true);
                    return Err(Errno::SRCH);
                }
                Some(stop) => {
                    self.stops.remove(self.thread);
                    return Ok(stop);
                }
                None => {}
            }
            let listener = adding.as_ref().map(|adding| adding.listener.as_fd());
            let notified = self.stops.wait(listener).map_err(|_| self.kill())?;
            if let (true, Some(adding)) = (notified, &mut adding) {
                adding.answer(self.thread);
            }
        }
    }

    fn kill(&self) -> Errno {
        self.thread.kill();
        self.lost.set(true);
        Errno::SRCH
    }

    /// Stops each of `others` that is running, and leaves its stop queued for the main loop.
    pub fn pause(&self, others: &[Tracee]) -> Result<(), Errno> {
        // Only a thread in a ptrace stop has an event message to read.
        let runs =
            |other: &Tracee| self.stops.of(*other).is_none() && other.event_thread().is_err();
        let mut running: Vec<Tracee> = others.iter().copied().filter(runs).collect();
        running.retain(|other| other.interrupt().is_ok());
        while running.iter().any(runs) {
            // A sibling's `execve` has killed this thread, and waits for it to be served.
            if self.stops.of(self.thread).is_some() {
                self.lost.set(true);
                return Err(Errno::SRCH);
            }
            self.stops.wait(None)?;
        }
        Ok(())
    }
}

impl Adding<'_> {
    /// Receives a notification, and if it is `thread`'s, adds the descriptors.
    fn answer(&mut self, thread: Tracee) {
        let Ok(notification) = self.listener.receive() else {
            return;
        };
        if notification.thread == thread.thread() && self.numbers.is_none() {
            // A single file can end the call too.
            let placement = match self.files {
                [_] => Placement::AsResult,
                _ => Placement::Anywhere,
            };
            let add = |file: &BorrowedFd<'_>| {
                self.listener
                    .add_descriptor(notification.id, *file, placement, self.close_on_exec)
                    .ok()
            };
            let numbers = self
                .numbers
                .insert(self.files.iter().map_while(add).collect());
            if placement == Placement::AsResult && !numbers.is_empty() {
                return;
            }
        }
        let _ = self.listener.answer(notification.id, Err(Errno::INVAL));
    }
}
