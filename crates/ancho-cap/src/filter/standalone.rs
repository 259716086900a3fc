//! Filters for a process that can have no monitor. Whatever needs one is refused.

use std::os::fd::RawFd;

use ancho_sys::Sysno;
use ancho_sys::seccomp::{Action, Condition, Filter, Rule};

use super::mode::{self, CLOSED};
use super::{EVASIONS, EXECUTABLE, NOT_CAPABLE, always, rule};
use crate::calls::{self, FCNTLS, FLAG_IOCTLS, Kind, LOCKS};
use crate::{Errno, Limit, Rights};

/// Capability mode for the process `pid`, which can make threads but no process.
pub(crate) fn mode(pid: i32) -> Filter {
    #[rustfmt::skip]
    const CASES: &[Rule<'static>] = &[
        rule!(clone, [Condition::has_any(0, super::THREAD).negated()], CLOSED),
        rule!(fork, [], CLOSED),
        rule!(vfork, [], CLOSED),
        rule!(fcntl, [Condition::is(1, libc::F_SETOWN as u32)], CLOSED),
        rule!(fcntl, [Condition::is(1, libc::F_SETFL as u32), Condition::has_any(2, libc::O_ASYNC as u32)], CLOSED),
        rule!(ioctl, [Condition::is(1, libc::FIOASYNC as u32)], CLOSED),
        rule!(socket, [Condition::is(0, libc::AF_UNIX as u32).negated(), Condition::masked(1, 0xf, libc::SOCK_DGRAM as u32)], CLOSED),
        rule!(utimensat, [Condition::not_null(1).negated()], Action::Allow),
    ];
    let conditions = &[Condition::is(0, pid as u32)];
    let mut first = CASES.to_vec();
    for call in [Sysno::kill, Sysno::tgkill] {
        first.push(Rule {
            call,
            conditions,
            action: Action::Allow,
        });
    }
    for call in calls::known() {
        if matches!(calls::kind(call), Kind::Mediated(_)) {
            first.push(always(call, CLOSED));
        }
    }
    mode::compile(&first, Action::Trace, CLOSED)
}

/// Rules about one descriptor number. The first that matches a call decides.
struct Cases {
    number: u32,
    rights: Rights,
    list: Vec<(Sysno, Vec<Condition>, Action)>,
}

impl Cases {
    /// Decides `call` when the number is in argument `index` and `when` holds.
    fn decide(&mut self, call: Sysno, index: usize, when: &[Condition], allowed: bool) {
        let conditions = [&[Condition::is(index, self.number)], when].concat();
        let action = if allowed { Action::Allow } else { NOT_CAPABLE };
        self.list.push((call, conditions, action));
    }

    /// Refuses that case unless the descriptor has `needed`. Otherwise later rules decide.
    fn need(&mut self, call: Sysno, index: usize, when: &[Condition], needed: Rights) {
        if !self.rights.contains(needed) {
            self.decide(call, index, when, false);
        }
    }

    fn commands(&mut self, limit: &Limit) {
        let rights = self.rights;
        let mut command = |call, command: u32, allowed| {
            self.decide(call, 0, &[Condition::is(1, command)], allowed);
        };
        for flags in [libc::F_GETFD, libc::F_SETFD] {
            command(Sysno::fcntl, flags as u32, true);
        }
        for lock in LOCKS {
            command(Sysno::fcntl, lock as u32, rights.contains(Rights::FLOCK));
        }
        for (fcntl, needed) in FCNTLS {
            command(Sysno::fcntl, fcntl as u32, limit.fcntls().contains(needed));
        }
        for ioctl in FLAG_IOCTLS {
            command(Sysno::ioctl, ioctl, rights.contains(Rights::FCHFLAGS));
        }
        if let Some(ioctls) = limit.ioctls() {
            for ioctl in ioctls {
                command(Sysno::ioctl, *ioctl, true);
            }
            self.decide(Sysno::ioctl, 0, &[], false);
        }
    }

    /// The cases of a call that need less, or more, than its row in the table says.
    fn by_argument(&mut self) {
        let rights = self.rights;
        let no_pointer = |index| Condition::not_null(index).negated();
        let tells = [no_pointer(1), Condition::is(2, libc::SEEK_CUR as u32)];
        let maps = |flag: i32| [Condition::has_any(3, flag as u32)];
        let sctp = [Condition::is(1, libc::IPPROTO_SCTP as u32)];
        self.decide(Sysno::lseek, 0, &tells, rights.contains(Rights::SEEK_TELL));
        self.decide(
            Sysno::utimensat,
            0,
            &[no_pointer(1)],
            rights.contains(Rights::FUTIMES),
        );
        self.decide(
            Sysno::timerfd_settime,
            0,
            &[no_pointer(3)],
            rights.contains(Rights::WRITE),
        );
        self.decide(Sysno::mmap, 4, &maps(libc::MAP_ANONYMOUS), true);
        self.need(Sysno::mmap, 4, &maps(libc::MAP_SHARED), Rights::MMAP_W);
        self.need(Sysno::mmap, 4, &[EXECUTABLE], Rights::MMAP_X);
        self.need(Sysno::sendto, 0, &[Condition::not_null(4)], Rights::CONNECT);
        self.need(Sysno::getsockopt, 0, &sctp, Rights::all());
    }
}

/// Holds `number` to `limit` for the rest of the process's life, and keeps it from being copied.
pub(crate) fn limit(number: RawFd, limit: &Limit) -> Filter {
    const POLLS_SOME: &[Condition] = &[Condition::has_any(0, u32::MAX)];
    let rights = limit.rights();
    let mut cases = Cases {
        number: number as u32,
        rights,
        list: Vec::new(),
    };
    cases.commands(limit);
    cases.by_argument();
    let mut rules = EVASIONS.to_vec();
    // Nothing can see which descriptors these name.
    rules.extend([Sysno::sendmsg, Sysno::sendmmsg].map(|call| always(call, NOT_CAPABLE)));
    // Nothing can see which file a mapping is of.
    if rights.contains(Rights::MMAP_R) && !rights.contains(Rights::MMAP_X) {
        rules.push(rule!(mprotect, [EXECUTABLE], NOT_CAPABLE));
        rules.push(rule!(pkey_mprotect, [EXECUTABLE], NOT_CAPABLE));
    }
    for call in calls::known() {
        match calls::kind(call) {
            // With a first argument of zero these only sleep.
            Kind::Polls if !rights.contains(Rights::EVENT) => rules.push(Rule {
                call,
                conditions: POLLS_SOME,
                action: NOT_CAPABLE,
            }),
            Kind::Uses(needs)
            | Kind::UsesSome(needs)
            | Kind::GlobalUsing(needs)
            | Kind::Handled(needs)
            | Kind::Mediated(needs) => {
                for (index, needed) in needs {
                    cases.need(call, *index, &[], *needed);
                }
            }
            Kind::Absent => rules.push(always(call, Action::Refuse(Errno::NOSYS))),
            Kind::Free | Kind::Polls | Kind::Personal | Kind::Global | Kind::GlobalHandled => {}
        }
    }
    for (call, conditions, action) in &cases.list {
        rules.push(Rule {
            call: *call,
            conditions,
            action: *action,
        });
    }
    Filter::compile(&rules, Action::Allow)
}
