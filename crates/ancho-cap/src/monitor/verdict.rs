//! What a handler can decide.

use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};

use ancho_sys::Sysno;

use super::table::Entry;
use super::waiting::Wait;
use crate::Errno;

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
    /// The kernel returns a new descriptor, which gets this entry.
    Arrive(Option<Entry>),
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
    /// The monitor adds a socket, over which the caller then sends one of its descriptors.
    Borrow(Delivery),
}

/// Given the new numbers, which are fewer than the files if the caller has no room, ends the call.
pub(crate) type Finish = Box<dyn FnOnce(&[RawFd]) -> Result<i64, Errno>>;

pub(crate) struct Delivery {
    pub files: Vec<(OwnedFd, Option<Entry>)>,
    pub close_on_exec: bool,
    pub finish: Finish,
}

impl Delivery {
    /// Of one file, whose number is the result.
    pub fn of(file: OwnedFd, entry: Option<Entry>, close_on_exec: bool) -> Delivery {
        let finish = |numbers: &[RawFd]| {
            numbers
                .first()
                .map(|number| (*number).into())
                .ok_or(Errno::MFILE)
        };
        Delivery {
            files: vec![(file, entry)],
            close_on_exec,
            finish: Box::new(finish),
        }
    }
}

impl Verdict {
    /// The call returns `file`.
    pub fn descriptor(file: OwnedFd, entry: Option<Entry>, close_on_exec: bool) -> Verdict {
        Verdict::Change(Change::Deliver(Delivery::of(file, entry, close_on_exec)))
    }
}

impl Change {
    /// Whether the other threads must be stopped at every call while it is made.
    pub fn needs_stepping(&self) -> bool {
        matches!(self, Change::Protect(_))
            || self
                .entries()
                .iter()
                .any(|entry| !entry.unguarded.is_empty())
    }

    /// Whether it must wait for the other threads' calls that have been allowed.
    pub fn outdates_verdicts(&self) -> bool {
        matches!(
            self,
            Change::Borrow(_) | Change::Protect(_) | Change::Signalling(_)
        ) || !self.entries().is_empty()
    }

    /// The limited descriptors that the change puts at a number.
    fn entries(&self) -> Vec<&Entry> {
        match self {
            Change::Arrive(entry) => entry.iter().collect(),
            Change::Narrow(_, entry) => vec![entry],
            Change::Deliver(delivery) => delivery
                .files
                .iter()
                .filter_map(|(_, entry)| entry.as_ref())
                .collect(),
            Change::Alone
            | Change::Close(_)
            | Change::Protect(_)
            | Change::Signalling(_)
            | Change::Enter { .. }
            | Change::Borrow(_) => Vec::new(),
        }
    }
}

/// A result as the kernel returns it.
pub(crate) fn encode(result: Result<i64, Errno>) -> i64 {
    result.unwrap_or_else(|errno| (-errno.raw_os_error()).into())
}
