//! What a handler can decide.

use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};

use ancho_sys::Sysno;

use super::remote::Remote;
use super::table::{Entry, Table};
use super::waiting::Wait;
use crate::Errno;

/// `EINTR`, as the kernel returns it.
pub(super) const INTERRUPTED: i64 = -(libc::EINTR as i64);
/// The kernel's `ERESTARTSYS`: the call starts again unless a handler without `SA_RESTART` runs.
pub(super) const RESTART: i64 = -512;
/// `ERESTARTNOINTR`: the call starts again.
pub(super) const RESTART_ALWAYS: i64 = -513;
/// `ERESTARTNOHAND`: the call starts again unless a handler runs.
pub(super) const RESTART_UNLESS_HANDLED: i64 = -514;
/// `ERESTART_RESTARTBLOCK`: the call goes on as `restart_syscall` unless a handler runs.
pub(super) const RESTART_BLOCK: i64 = -516;

pub(crate) enum Verdict {
    /// The kernel makes the call.
    Proceed,
    /// The call is over, with this result.
    Return(i64),
    /// The kernel makes this call in its place.
    Rewrite(Sysno, [u64; 6]),
    /// The caller sleeps until the monitor can finish the call.
    Park(Wait),
    /// The call changes what the monitor knows, and no other thread's call is decided meanwhile.
    Change(Change),
}

pub(crate) enum Change {
    /// The kernel makes a call that must not overlap another's verdict: it forks, protects memory,
    /// or adds a filter, which could fake a result.
    Alone,
    /// The kernel closes these limited descriptors.
    Close(Vec<RawFd>),
    /// The kernel makes the call with these arguments. It returns a descriptor, which gets this entry.
    Arrive(Option<Entry>, [u64; 6]),
    /// A descriptor gets this entry.
    Narrow(RawFd, Entry),
    /// The kernel makes these addresses executable, if no mapping there forbids it.
    Protect(Range<u64>),
    /// The kernel makes this descriptor send signals, if it is no terminal.
    Signalling(RawFd),
    /// The process enters capability mode.
    Enter { compartment: bool },
    /// The monitor adds descriptors.
    Deliver(Delivery),
    /// The monitor adds a socket of its own, which stays.
    KeepSocket,
}

/// Given the new numbers, which are fewer than the files if the caller has no room, ends the call.
pub(crate) type Finish = Box<dyn FnOnce(&Remote<'_>, &[RawFd]) -> Result<i64, Errno>>;

pub(crate) struct Delivery {
    pub files: Vec<(OwnedFd, Option<Entry>)>,
    pub close_on_exec: bool,
    pub finish: Finish,
}

impl Verdict {
    /// The call returns `file`.
    pub fn descriptor(file: OwnedFd, entry: Option<Entry>, close_on_exec: bool) -> Verdict {
        Verdict::Change(Change::Deliver(Delivery {
            files: vec![(file, entry)],
            close_on_exec,
            finish: Box::new(|_, numbers| Ok((*numbers.first().ok_or(Errno::MFILE)?).into())),
        }))
    }
}

impl Change {
    /// Prepares the table of a process that has other threads. Tells whether those must be stopped
    /// at every call while the change is made.
    pub fn prepare_siblings(&self, table: &mut Table) -> bool {
        let mut stepping = match self {
            Change::Narrow(number, entry) => !table.unguarded_at(*number, entry).is_empty(),
            _ => matches!(self, Change::Protect(_) | Change::KeepSocket),
        };
        for entry in self.arrivals() {
            stepping |= table.expect_arrival(entry);
        }
        stepping
    }

    /// Whether it must wait for the other threads' calls that have been allowed.
    pub fn outdates_verdicts(&self) -> bool {
        match self {
            Change::Narrow(..)
            | Change::KeepSocket
            | Change::Protect(_)
            | Change::Signalling(_) => true,
            _ => !self.arrivals().is_empty(),
        }
    }

    /// The limited descriptors that the change puts at new numbers.
    fn arrivals(&self) -> Vec<&Entry> {
        match self {
            Change::Arrive(entry, _) => entry.iter().collect(),
            Change::Deliver(delivery) => {
                delivery.files.iter().flat_map(|(_, entry)| entry).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// A result as the kernel returns it.
pub(crate) fn encode(result: Result<i64, Errno>) -> i64 {
    result.unwrap_or_else(|errno| (-errno.raw_os_error()).into())
}
