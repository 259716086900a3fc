//! A [`Caller`]'s arguments, its memory and its descriptors.

mod blocking;

use std::cell::RefMut;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::PathBuf;

use ancho_sys::Errno;
use ancho_sys::notify::Placement;
use ancho_sys::remote_memory::{self, RemoteMemory};
use ancho_sys::signal::{self, Signal};
use rustix::fs::{Mode, OFlags};

use crate::intercept::{Caller, Held, Interceptor, Wait, take_by_pidfd};
use crate::{Result, Status};

/// More pointers than these exceed the kernel's limit on a program's arguments.
const MOST_POINTERS: usize = 1 << 20;

impl Caller {
    /// Ends the call with `result`. `Ok(None)` leaves the call to the kernel.
    pub(crate) fn finish(self, result: Result<Option<i64>>) {
        let (interceptor, result) = (self.interceptor, result.transpose());
        // An answer fails only if the caller has been killed.
        let _ = match self.wait.into_inner() {
            #[cfg(target_arch = "aarch64")]
            Wait::Held(mut held) => {
                held.prepare_restart(self.number, self.args, result.unwrap_or(Ok(0)));
                held.release(result)
            }
            #[cfg(target_arch = "x86_64")]
            Wait::Held(held) => held.release(result),
            Wait::Notified(id) => {
                interceptor.answer(id, self.thread, self.number, self.args, result)
            }
        };
    }

    /// Whether the call can still be left to the kernel.
    pub(crate) fn can_continue(&self) -> bool {
        match &*self.wait.borrow() {
            Wait::Notified(_) => true,
            Wait::Held(held) => held.is_at_entry,
        }
    }

    /// An argument of type `int`, whose upper half the kernel ignores.
    pub fn int(&self, index: usize) -> RawFd {
        self.args[index] as i32
    }

    /// An argument of type `unsigned int`.
    pub fn flags(&self, index: usize) -> u32 {
        self.args[index] as u32
    }

    /// An argument of type `mode_t`.
    pub(crate) fn mode(&self, index: usize) -> Mode {
        Mode::from_raw_mode(self.flags(index))
    }

    /// Checks that the caller still waits, and so that its number has not passed to a stranger.
    pub fn confirm(&self) -> Result<()> {
        match &*self.wait.borrow() {
            Wait::Notified(id) if self.interceptor.listener.is_waiting(*id) => Ok(()),
            Wait::Notified(_) => Err(Errno::SRCH),
            Wait::Held(held) => held.confirm(),
        }
    }

    /// Copies the caller's memory into `buffer`.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        remote_memory::read(self.thread, address, buffer)?;
        self.confirm()
    }

    /// Copies an `int` from the caller.
    pub(crate) fn read_int(&self, address: u64) -> Result<i32> {
        let mut bytes = [0; 4];
        self.read_into(address, &mut bytes)?;
        Ok(i32::from_ne_bytes(bytes))
    }

    /// Copies `N` words from the caller.
    pub fn read_words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let words = remote_memory::read_words(self.thread, address)?;
        self.confirm().map(|()| words)
    }

    /// Copies a string shorter than `limit` from the caller.
    pub fn read_string(&self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let string = remote_memory::read_string(self.thread, address, limit)?;
        self.confirm().map(|()| string)
    }

    /// Copies an array of pointers, such as `argv`, without the null that ends it.
    pub fn read_pointers(&self, address: u64) -> Result<Vec<u64>> {
        let mut pointers = Vec::new();
        if address == 0 {
            return Ok(pointers);
        }
        for offset in (0..).step_by(8).take(MOST_POINTERS) {
            match self.read_words(address.wrapping_add(offset))? {
                [0] => return Ok(pointers),
                [pointer] => pointers.push(pointer),
            }
        }
        Err(Errno::TOOBIG)
    }

    /// Copies a result to the caller, through a handle that no other task can come to stand behind.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        match RemoteMemory::open(self.thread) {
            Ok(memory) => self.confirm().and_then(|()| memory.write(address, bytes)),
            // The memory of a process that is not dumpable is open only to its tracer.
            Err(_) => self.hold()?.write(address, bytes),
        }
    }

    /// The caller's `/proc` status.
    pub(crate) fn status(&self) -> Result<Status> {
        let status = Status::of(self.thread)?;
        self.confirm().map(|()| status)
    }

    /// The number of the caller's process.
    pub fn process(&self) -> Result<i32> {
        self.status()?.number("Tgid").ok_or(Errno::SRCH)
    }

    /// Gives the caller a signal that goes with its call's error.
    pub(crate) fn raise(&self, signal: Signal) -> Result<()> {
        signal::send_to_thread(self.process()?, self.thread, signal)
    }

    /// The magic link to the caller's descriptor `fd`, or to its working directory.
    pub(crate) fn link_to(&self, fd: RawFd) -> PathBuf {
        match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread).into(),
            _ => format!("/proc/{}/fd/{fd}", self.thread).into(),
        }
    }

    /// What the caller holds as `fd`, or its working directory, for use as `O_PATH`.
    pub(crate) fn pin(&self, fd: RawFd) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        match rustix::fs::open(self.link_to(fd), flags, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // The descriptors of a process that is not dumpable are listed for root alone.
            Err(Errno::ACCESS) if fd >= 0 => self.fetch(fd),
            result => self.confirm().and(result),
        }
    }

    /// The caller's own open file, with its offset, flags and locks. Where `pidfd_getfd` is
    /// refused this stops the caller, and the call can then no longer be continued.
    pub(crate) fn fetch(&self, fd: RawFd) -> Result<OwnedFd> {
        if fd < 0 {
            return Err(Errno::BADF);
        }
        match take_by_pidfd(self.thread, fd) {
            Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS | Errno::SRCH) => self.hold()?.fetch(fd),
            result => self.confirm().and(result),
        }
    }

    /// Gives the caller `fd` at its lowest free number, and closes the agent's copy before the
    /// caller goes on. A copy would keep a lock alive, a new program from being executed, and a
    /// pipe's other end from seeing the last `close`.
    pub(crate) fn give(&self, fd: OwnedFd, close_on_exec: bool) -> Result<i64> {
        if let Wait::Notified(id) = *self.wait.borrow() {
            let listener = &self.interceptor.listener;
            match listener.add_descriptor(id, fd.as_fd(), Placement::Anywhere, close_on_exec) {
                // A listener cannot add an `O_PATH` descriptor.
                Err(Errno::BADF) => {}
                added => return added.map(i64::from),
            }
        }
        Ok(self.hold()?.give(fd, close_on_exec)? as i64)
    }

    /// Whether the caller can be made to receive an `O_PATH` descriptor. It cannot if it has a
    /// tracer of its own, and a rule or a filter of its own may refuse the calls that this takes.
    pub(crate) fn can_take_path_descriptor(&self) -> Result<bool> {
        let Interceptor { table, tracer, .. } = &*self.interceptor;
        let filters = |status: Status| status.number::<u32>("Seccomp_filters").unwrap_or(0);
        Ok(table.is_traced()
            || !table.has_rules()
                && tracer.traces(self.thread)
                && filters(self.status()?) == filters(Status::own()?) + 1)
    }

    /// Turns the wait for an answer into a ptrace stop. It fails if the caller has another tracer.
    pub(crate) fn hold(&self) -> Result<RefMut<'_, Held>> {
        let mut wait = self.wait.borrow_mut();
        if let Wait::Notified(id) = *wait {
            let held = Held::after_call(&self.interceptor, id, self.thread);
            self.is_debugged.set(matches!(held, Err(Errno::PERM)));
            *wait = Wait::Held(Box::new(held?));
        }
        let held = RefMut::filter_map(wait, |wait| match wait {
            Wait::Held(held) => Some(&mut **held),
            Wait::Notified(_) => None,
        });
        held.or(Err(Errno::SRCH))
    }
}
