//! The loader's lane: one number on which a new program loads its libraries almost unwatched.
//!
//! A loader has one file open at a time, always at the lowest free number. On that number the
//! filter lets through the calls that every library's limit allows. That is sound while nothing with
//! a narrower limit can be there, so the monitor closes the lane before it decides any other call.

use std::os::fd::RawFd;

use ancho_sys::Sysno;
use ancho_sys::seccomp::{Action, Condition, Filter, Rule};

use super::{DELIVERY, always, rule};

const BY_PATH: &[Condition] = &[Condition::is(0, libc::AT_FDCWD as u32)];
/// The calls that the lane lets through on its number, besides `mmap`.
const UNWATCHED: [Sysno; 3] = [Sysno::pread64, Sysno::fstat, Sysno::close];

/// What would keep the monitor from closing the lane later, and so must close it first: another
/// thread, a filter that could fake the result, and memory that the monitor may not write.
#[rustfmt::skip]
const OBSTACLES: [Rule<'static>; 4] = [
    always(Sysno::clone, Action::Trace),
    always(Sysno::seccomp, Action::Trace),
    rule!(prctl, [Condition::is(0, libc::PR_SET_SECCOMP as u32)], Action::Trace),
    rule!(prctl, [Condition::is(0, libc::PR_SET_DUMPABLE as u32)], Action::Trace),
];

/// Calls that are rare, or mostly traced anyway. The monitor applies their cases, which would make
/// the filter longer to install.
const LEFT_TO_MONITOR: [Sysno; 7] = {
    use Sysno::*;
    [
        ioctl,
        close_range,
        socketpair,
        setpgid,
        timer_create,
        clock_getres,
        pkey_mprotect,
    ]
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lane {
    pub number: RawFd,
    first: [Condition; 1],
    private_mapping: [Condition; 2],
}

impl Lane {
    pub fn new(number: RawFd) -> Lane {
        let file = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        Lane {
            number,
            first: [Condition::is(0, number as u32)],
            private_mapping: [
                Condition::masked(3, file as u32, 0),
                Condition::is(4, number as u32),
            ],
        }
    }

    fn unwatched(&self, action: Action) -> impl Iterator<Item = Rule<'_>> {
        let calls = UNWATCHED.map(|call| (call, &self.first[..])).into_iter();
        let calls = calls.chain([(Sysno::mmap, &self.private_mapping[..])]);
        calls.map(move |(call, conditions)| Rule {
            call,
            conditions,
            action,
        })
    }

    /// The loader's other calls go to the listener, which can give a descriptor without a stop.
    fn notified(&self) -> [Rule<'_>; 3] {
        let cases = [
            (Sysno::openat, BY_PATH),
            (Sysno::newfstatat, &self.first),
            (Sysno::newfstatat, BY_PATH),
        ];
        cases.map(|(call, conditions)| Rule {
            call,
            conditions,
            action: Action::Notify,
        })
    }

    /// What a filter with a listener needs, before its other rules, to have the lane.
    pub(super) fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        let own = self.unwatched(Action::Allow).chain(self.notified());
        let traced = LEFT_TO_MONITOR.map(|call| always(call, Action::Trace));
        own.chain([DELIVERY]).chain(OBSTACLES).chain(traced)
    }

    /// Whether this call goes to the listener, as it does after the lane is closed too.
    pub fn notifies(&self, call: Sysno, args: &[u64; 6]) -> bool {
        self.notified()
            .iter()
            .any(|rule| super::matches(rule, call, args))
    }

    /// The filter that makes the number like any other.
    pub fn barrier(&self) -> Filter {
        Filter::compile(
            &Vec::from_iter(self.unwatched(Action::Trace)),
            Action::Allow,
        )
    }
}
