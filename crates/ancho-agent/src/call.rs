//! One intercepted call: its arguments, its caller, and what a handler may answer.

use std::cell::RefCell;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;

use ancho_policy::Rights;
use ancho_sys::signal::{self, Signal};
use ancho_sys::{Errno, Sysno, remote_memory};
use rustix::fs::Mode;

use crate::intercept::{Execution, Wait};
use crate::{Agent, Event, Result, Status, Tree};

/// A call that waits for the agent.
pub struct Call<'a> {
    pub(crate) agent: &'a Agent,
    /// The calling thread, as the host numbers it.
    pub thread: i32,
    /// Which call it is.
    pub number: Sysno,
    /// The argument registers.
    pub args: [u64; 6],
    /// What decides the call from start to end. The names of one tree with the rights of another
    /// could allow what neither does.
    pub tree: Arc<Tree>,
    pub(crate) wait: RefCell<Wait<'a>>,
    /// Whether a rule has trapped the call, so that hooks must be shown its operand.
    pub(crate) is_ruled: bool,
    pub(crate) events: RefCell<Vec<Event>>,
}

/// How a call ends, unless it fails.
pub(crate) enum Reply {
    /// With this result.
    Value(i64),
    /// With a new descriptor.
    Descriptor { fd: OwnedFd, close_on_exec: bool },
    /// With a new descriptor of a pty, which becomes the caller's controlling terminal if it can.
    Terminal { fd: OwnedFd, close_on_exec: bool },
    /// With the caller in this directory.
    Enter(OwnedFd),
    /// With the caller running a new program.
    Execute(Execution),
    /// The kernel makes the call, and must itself refuse all that the policy refuses.
    Continue,
}

impl Reply {
    pub(crate) const DONE: Reply = Reply::Value(0);
}

impl<'a> Call<'a> {
    pub(crate) fn new(
        agent: &'a Agent,
        thread: i32,
        number: Sysno,
        args: [u64; 6],
        wait: Wait<'a>,
    ) -> Call<'a> {
        Call {
            agent,
            thread,
            number,
            args,
            tree: agent.tree(),
            wait: RefCell::new(wait),
            is_ruled: false,
            events: RefCell::default(),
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
        Mode::from_raw_mode(self.flags(index) & 0o7777)
    }

    /// Copies the caller's memory into `buffer`.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        remote_memory::read(self.thread, address, buffer)?;
        self.confirm()
    }

    /// Copies `N` words from the caller.
    pub fn read_words<const N: usize>(&self, address: u64) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read_into(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }

    /// Copies a string shorter than `limit` from the caller.
    pub fn read_string(&self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let string = remote_memory::read_string(self.thread, address, limit)?;
        self.confirm().map(|()| string)
    }

    /// The caller's `/proc` status.
    pub(crate) fn status(&self) -> Result<Status> {
        let status = Status::of(self.thread)?;
        self.confirm().map(|()| status)
    }

    /// Gives the caller a signal that goes with its call's error.
    pub(crate) fn raise(&self, signal: Signal) -> Result<()> {
        signal::send_to_thread(self.process()?, self.thread, signal)
    }

    /// The caller's umask.
    pub(crate) fn umask(&self) -> Result<Mode> {
        self.status()?.umask()
    }

    /// The number of the caller's process.
    pub fn process(&self) -> Result<i32> {
        self.status()?.number("Tgid").ok_or(Errno::SRCH)
    }

    /// Every refusal of a right on a file passes through here, and gets its error.
    pub(crate) fn refuse(&self, path: &Path, missing: Rights, errno: Errno) -> Errno {
        self.note(|| Event::Refused(path.to_owned(), missing));
        errno
    }

    /// Checks that `held`, the rights at `path`, include `wanted`.
    pub(crate) fn require(&self, path: &Path, held: Rights, wanted: Rights) -> Result<()> {
        match wanted - held {
            missing if missing.is_empty() => {
                self.note(|| Event::Allowed(path.to_owned(), wanted));
                Ok(())
            }
            missing => Err(self.refuse(path, missing, Errno::ACCESS)),
        }
    }
}
