//! Filters for a process that can have no monitor. Whatever needs one is refused.

use std::os::fd::RawFd;

use ancho_sys::Sysno;
use ancho_sys::seccomp::{Action, Condition, Filter, Rule};

use super::mode::{self, CLOSED};
use super::{ABSENT, EVASIONS, EXECUTABLE, NOT_CAPABLE, Rules, rule};
use crate::calls::{self, FCNTLS, FLAG_IOCTLS, Kind, LOCKS};
use crate::{Limit, Rights};

/// Capability mode for the process `pid`, which can make threads but no process.
pub(crate) fn mode(pid: i32) -> Filter {
    #[rustfmt::skip]
    const CASES: &[Rule<'static>] = &[
        rule!(clone, [Condition::has_any(0, super::THREAD).negated()], CLOSED),
        #[cfg(target_arch = "x86_64")]
        rule!(fork, [], CLOSED),
        #[cfg(target_arch = "x86_64")]
        rule!(vfork, [], CLOSED),
        rule!(fcntl, [Condition::is(1, libc::F_SETOWN as u32)], CLOSED),
        rule!(fcntl, [Condition::is(1, libc::F_SETFL as u32), Condition::has_any(2, libc::O_ASYNC as u32)], CLOSED),
        rule!(ioctl, [Condition::is(1, libc::FIOASYNC as u32)], CLOSED),
        rule!(socket, [Condition::is(0, libc::AF_UNIX as u32).negated(), Condition::masked(1, 0xf, libc::SOCK_DGRAM as u32)], CLOSED),
        rule!(utimensat, [Condition::not_null(1).negated()], Action::Allow),
    ];
    let mut first = Rules::of(CASES);
    for call in [Sysno::kill, Sysno::tgkill] {
        first.add(call, &[Condition::is(0, pid as u32)], Action::Allow);
    }
    for call in calls::known() {
        if matches!(calls::kind(call), Kind::Mediated(_)) {
            first.add(call, &[], CLOSED);
        }
    }
    mode::compile(first, Action::Trace, CLOSED)
}

/// Rules about one descriptor number. The first that matches a call decides.
struct Cases {
    number: u32,
    rights: Rights,
    list: Rules,
}

impl Cases {
    /// Decides `call` when the number is in argument `index` and `when` holds.
    fn decide(&mut self, call: Sysno, index: usize, when: &[Condition], allowed: bool) {
        let conditions = [&[Condition::is(index, self.number)], when].concat();
        let action = if allowed { Action::Allow } else { NOT_CAPABLE };
        self.list.add(call, &conditions, action);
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
        list: Rules::default(),
    };
    cases.commands(limit);
    cases.by_argument();
    let mut rules = Rules::of(EVASIONS);
    // Nothing can see which descriptors these name.
    rules.add(Sysno::sendmsg, &[], NOT_CAPABLE);
    rules.add(Sysno::sendmmsg, &[], NOT_CAPABLE);
    // Nothing can see which file a mapping is of.
    if rights.contains(Rights::MMAP_R) && !rights.contains(Rights::MMAP_X) {
        rules.add(Sysno::mprotect, &[EXECUTABLE], NOT_CAPABLE);
        rules.add(Sysno::pkey_mprotect, &[EXECUTABLE], NOT_CAPABLE);
    }
    for call in calls::known() {
        match calls::kind(call) {
            // With a first argument of zero these only sleep.
            Kind::Polls if !rights.contains(Rights::EVENT) => {
                rules.add(call, POLLS_SOME, NOT_CAPABLE)
            }
            Kind::Uses(needs)
            | Kind::UsesSome(needs)
            | Kind::GlobalUsing(needs)
            | Kind::Handled(needs)
            | Kind::Mediated(needs) => {
                for (index, needed) in needs {
                    cases.need(call, *index, &[], *needed);
                }
            }
            Kind::Absent => rules.add(call, &[], ABSENT),
            Kind::Free | Kind::Polls | Kind::Personal | Kind::Global | Kind::GlobalHandled => {}
        }
    }
    rules.0.extend(cases.list.0);
    rules.compile(Action::Allow)
}
