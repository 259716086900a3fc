//! The seccomp filters. A confined process has up to four kinds:
//!
//! 1. [`listener`], through which the monitor adds descriptors.
//! 2. [`watch`], which shows the monitor the calls that copy, close or look beneath a descriptor.
//! 3. [`guards`], which show it the other calls that a descriptor's limit may refuse.
//! 4. [`mode::filter`], which closes the global namespaces.
//!
//! Where no monitor can run, [`standalone`] takes the place of the first three.

pub(crate) mod mode;
pub(crate) mod standalone;

use std::os::fd::RawFd;

use ancho_sys::Sysno;
use ancho_sys::seccomp::{Action, Condition, Filter, Rule};

use crate::calls::{self, Kind};
use crate::request::Request;
use crate::sys::process::REQUEST;
use crate::{ENOTCAPABLE, Errno, Rights};

macro_rules! rule {
    ($call:ident, [$($condition:expr),*], $action:expr) => {
        Rule { call: Sysno::$call, conditions: &[$($condition),*], action: $action }
    };
}
use rule;

/// Rules that are made at run time. The first that matches a call decides.
#[derive(Default)]
struct Rules(Vec<(Sysno, Vec<Condition>, Action)>);

impl Rules {
    fn of(fixed: &[Rule<'_>]) -> Rules {
        let owned = |rule: &Rule<'_>| (rule.call, rule.conditions.to_vec(), rule.action);
        Rules(fixed.iter().map(owned).collect())
    }

    fn add(&mut self, call: Sysno, conditions: &[Condition], action: Action) {
        self.0.push((call, conditions.to_vec(), action));
    }

    fn replace(&mut self, from: Action, to: Action) {
        for (.., action) in self.0.iter_mut().filter(|(.., action)| *action == from) {
            *action = to;
        }
    }

    fn compile(&self, otherwise: Action) -> Filter {
        let rules = self.0.iter().map(|(call, conditions, action)| Rule {
            call: *call,
            conditions,
            action: *action,
        });
        Filter::compile(&rules.collect::<Vec<_>>(), otherwise)
    }
}

/// For a call that this build does not know, or that a program must do without.
const ABSENT: Action = Action::Refuse(Errno::NOSYS);
const THREAD: u32 = libc::CLONE_THREAD as u32;
const FILES: u32 = libc::CLONE_FILES as u32;
const EXECUTABLE: Condition = Condition::has_any(2, libc::PROT_EXEC as u32);
const NOT_CAPABLE: Action = Action::Refuse(ENOTCAPABLE);

/// What would take descriptors out of anyone's sight.
#[rustfmt::skip]
const EVASIONS: &[Rule<'static>] = &[
    // One process has one table of descriptors, which all its threads share.
    rule!(clone, [Condition::masked(0, THREAD | FILES, THREAD)], NOT_CAPABLE),
    rule!(clone, [Condition::masked(0, THREAD | FILES, FILES)], NOT_CAPABLE),
    rule!(clone, [Condition::has_any(0, libc::CLONE_UNTRACED as u32)], NOT_CAPABLE),
    rule!(unshare, [Condition::has_any(0, FILES)], NOT_CAPABLE),
    rule!(close_range, [Condition::has_any(2, libc::CLOSE_RANGE_UNSHARE)], NOT_CAPABLE),
    // A listener outranks the monitor, and could let any call through.
    rule!(seccomp, [Condition::has_any(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)], Action::Refuse(Errno::BUSY)),
    // With `READ_IMPLIES_EXEC` any mapping is executable. All ones only asks.
    rule!(personality, [Condition::is(0, u32::MAX).negated(), Condition::has_any(0, 0x40_0000)], NOT_CAPABLE),
    // FICLONE, FICLONERANGE and FIDEDUPERANGE read a second file.
    rule!(ioctl, [Condition::is(1, 0x4004_9409)], Action::Refuse(Errno::OPNOTSUPP)),
    rule!(ioctl, [Condition::is(1, 0x4020_940d)], Action::Refuse(Errno::OPNOTSUPP)),
    rule!(ioctl, [Condition::is(1, 0xc018_9436)], Action::Refuse(Errno::OPNOTSUPP)),
];

/// Cases in which the monitor must see a call, or need not, against the call's kind.
#[rustfmt::skip]
const EXCEPTIONS: &[Rule<'static>] = &[
    rule!(sendto, [Condition::not_null(4)], Action::Trace),
    rule!(getsockopt, [Condition::is(1, libc::IPPROTO_SCTP as u32)], Action::Trace),
    rule!(getsockopt, [Condition::is(1, libc::IPPROTO_TCP as u32), Condition::is(2, libc::TCP_ZEROCOPY_RECEIVE as u32)], Action::Trace),
    rule!(prctl, [Condition::is(0, libc::PR_SET_SECCOMP as u32)], Action::Trace),
    rule!(mmap, [Condition::has_any(3, libc::MAP_ANONYMOUS as u32)], Action::Allow),
    rule!(mprotect, [EXECUTABLE.negated()], Action::Allow),
    rule!(pkey_mprotect, [EXECUTABLE.negated()], Action::Allow),
    rule!(fcntl, [Condition::is(1, libc::F_GETFD as u32)], Action::Allow),
    rule!(fcntl, [Condition::is(1, libc::F_SETFD as u32)], Action::Allow),
    rule!(clone, [Condition::has_any(0, THREAD)], Action::Allow),
    rule!(prctl, [Condition::is(0, REQUEST).negated()], Action::Allow),
];

fn matches(rule: &Rule<'_>, call: Sysno, args: &[u64; 6]) -> bool {
    rule.call == call && rule.conditions.iter().all(|test| test.holds(args))
}

/// Sends the monitor's [`Request::Deliver`] to the listener.
pub(crate) fn listener() -> Filter {
    #[rustfmt::skip]
    const DELIVER: Rule<'static> =
        rule!(prctl, [Condition::is(0, REQUEST), Condition::is(1, Request::Deliver as u32)], Action::Notify);
    Filter::compile(&[DELIVER], Action::Allow)
}

/// Whether the call would take descriptors out of sight, and is refused with `ENOTCAPABLE`.
pub(crate) fn is_evasion(call: Sysno, args: &[u64; 6]) -> bool {
    EVASIONS
        .iter()
        .any(|rule| rule.action == NOT_CAPABLE && matches(rule, call, args))
}

/// Shows the monitor the calls that it always decides. With `tracing`, the monitor refuses in the
/// kernel's place.
pub(crate) fn watch(tracing: bool) -> Filter {
    let mut rules = Rules::of(&[EVASIONS, EXCEPTIONS].concat());
    if tracing {
        rules.replace(NOT_CAPABLE, Action::Trace);
    }
    for call in calls::known() {
        let action = match calls::kind(call) {
            Kind::Handled(_) | Kind::Mediated(_) | Kind::GlobalUsing(_) | Kind::GlobalHandled => {
                Action::Trace
            }
            Kind::Absent => ABSENT,
            Kind::Free
            | Kind::Uses(_)
            | Kind::UsesSome(_)
            | Kind::Polls
            | Kind::Personal
            | Kind::Global => Action::Allow,
        };
        rules.add(call, &[], action);
    }
    rules.compile(ABSENT)
}

/// Shows the monitor the calls that may need one of the rights `everywhere`, and those that may need
/// one of the rights beside a number on that descriptor. Returns `None` if there is no such call.
pub(crate) fn guards(everywhere: Rights, by_number: &[(RawFd, Rights)]) -> Option<Filter> {
    let mut rules = Rules::default();
    for call in calls::known() {
        let needs = match calls::kind(call) {
            Kind::Uses(needs) | Kind::UsesSome(needs) => needs,
            Kind::Polls if everywhere.contains(Rights::EVENT) => &[(0, Rights::EVENT)],
            _ => continue,
        };
        for (index, needed) in needs {
            if needed.intersects(everywhere) {
                rules.add(call, &[], Action::Trace);
            }
            for (number, _) in by_number
                .iter()
                .filter(|(_, rights)| needed.intersects(*rights))
            {
                rules.add(
                    call,
                    &[Condition::is(*index, *number as u32)],
                    Action::Trace,
                );
            }
        }
    }
    (!rules.0.is_empty()).then(|| rules.compile(Action::Allow))
}
