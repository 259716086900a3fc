//! Filters for a process that can have no monitor. Whatever needs one is refused.

use std::os::fd::RawFd;

use ancho_sys::Sysno;
use ancho_sys::seccomp::{Action, Condition, Filter, Rule};

use super::mode::{self, CLOSED};
use super::{EVASIONS, EXECUTABLE, NOT_CAPABLE, always, rule};
use crate::calls::{self, Kind};
use crate::monitor::descriptors::{FCNTLS, FLAG_IOCTLS, LOCKS};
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
    let own = [Sysno::kill, Sysno::tgkill].map(|call| Rule {
        call,
        conditions,
        action: Action::Allow,
    });
    let mediated = calls::known().filter(|call| matches!(calls::kind(*call), Kind::Mediated(_)));
    let first = CASES
        .iter()
        .copied()
        .chain(own)
        .chain(mediated.map(|call| always(call, CLOSED)));
    mode::compile(&first.collect::<Vec<_>>(), |action| {
        if action == Action::Trace {
            CLOSED
        } else {
            action
        }
    })
}

/// Calls that the monitor decides case by case: the argument, and all that any case could need.
#[rustfmt::skip]
const STRICTEST: &[(Sysno, usize, Rights)] = &[
    (Sysno::sendto, 0, Rights::WRITE),
    (Sysno::recvmsg, 0, Rights::READ),
    (Sysno::recvmmsg, 0, Rights::READ),
    (Sysno::preadv2, 0, Rights::PREAD),
    (Sysno::pwritev2, 0, Rights::PWRITE),
    (Sysno::sendfile, 0, Rights::WRITE),
    (Sysno::sendfile, 1, Rights::PREAD),
    (Sysno::splice, 0, Rights::PREAD),
    (Sysno::splice, 2, Rights::PWRITE),
    (Sysno::copy_file_range, 0, Rights::PREAD),
    (Sysno::copy_file_range, 2, Rights::PWRITE),
    (Sysno::fallocate, 0, Rights::PWRITE.union(Rights::FTRUNCATE)),
    (Sysno::fgetxattr, 0, Rights::EXTATTR_GET.union(Rights::ACL_GET).union(Rights::MAC_GET)),
    (Sysno::fsetxattr, 0, Rights::EXTATTR_SET.union(Rights::ACL_SET).union(Rights::MAC_SET)),
    (Sysno::fremovexattr, 0, Rights::EXTATTR_DELETE.union(Rights::ACL_DELETE).union(Rights::MAC_SET)),
    (Sysno::getsockopt, 0, Rights::GETSOCKOPT),
    (Sysno::listen, 0, Rights::LISTEN),
    (Sysno::ioctl, 0, Rights::IOCTL),
];

/// Calls that would copy the descriptor, derive another from it, or look beneath it.
#[rustfmt::skip]
const DERIVING: &[(Sysno, usize)] = {
    use Sysno::*;
    &[
        (dup, 0), (dup2, 0), (dup3, 0), (accept, 0), (accept4, 0), (openat, 0), (openat2, 0),
        (newfstatat, 0), (statx, 0), (faccessat, 0), (faccessat2, 0), (readlinkat, 0),
        (fchmodat, 0), (fchmodat2, 0), (fchownat, 0), (utimensat, 0), (futimesat, 0), (mkdirat, 0),
        (mknodat, 0), (unlinkat, 0), (symlinkat, 1), (renameat, 0), (renameat, 2), (renameat2, 0),
        (renameat2, 2), (linkat, 0), (linkat, 2), (execveat, 0),
    ]
};

/// Rules about one number, in order.
struct Cases {
    number: u32,
    rights: Rights,
    list: Vec<(Sysno, Vec<Condition>, Action)>,
}

impl Cases {
    fn add(&mut self, call: Sysno, index: usize, when: &[Condition], allowed: bool) {
        let conditions = [&[Condition::is(index, self.number)], when].concat();
        self.list.push((
            call,
            conditions,
            if allowed { Action::Allow } else { NOT_CAPABLE },
        ));
    }

    fn need(&mut self, call: Sysno, index: usize, when: &[Condition], needed: Rights) {
        if !self.rights.contains(needed) {
            self.add(call, index, when, false);
        }
    }

    fn commands(&mut self, limit: &Limit) {
        let is = |command: i32| [Condition::is(1, command as u32)];
        for command in [libc::F_GETFD, libc::F_SETFD] {
            self.add(Sysno::fcntl, 0, &is(command), true);
        }
        for command in LOCKS {
            self.add(
                Sysno::fcntl,
                0,
                &is(command),
                self.rights.contains(Rights::FLOCK),
            );
        }
        for (command, needed) in FCNTLS {
            self.add(
                Sysno::fcntl,
                0,
                &is(command),
                limit.fcntls().contains(needed),
            );
        }
        self.add(Sysno::fcntl, 0, &[], false);
        for command in FLAG_IOCTLS {
            self.add(
                Sysno::ioctl,
                0,
                &is(command as i32),
                self.rights.contains(Rights::FCHFLAGS),
            );
        }
        if let Some(commands) = limit.ioctls() {
            commands
                .iter()
                .for_each(|command| self.add(Sysno::ioctl, 0, &is(*command as i32), true));
            self.add(Sysno::ioctl, 0, &[], false);
        }
    }

    fn by_argument(&mut self) {
        let tell = [
            Condition::wide(1, u64::MAX, 0),
            Condition::is(2, libc::SEEK_CUR as u32),
        ];
        self.add(
            Sysno::lseek,
            0,
            &tell,
            self.rights.contains(Rights::SEEK_TELL),
        );
        self.need(Sysno::lseek, 0, &[], Rights::SEEK);
        self.add(
            Sysno::mmap,
            4,
            &[Condition::has_any(3, libc::MAP_ANONYMOUS as u32)],
            true,
        );
        self.need(Sysno::mmap, 4, &[], Rights::MMAP_R);
        self.need(
            Sysno::mmap,
            4,
            &[Condition::has_any(3, libc::MAP_SHARED as u32)],
            Rights::MMAP_W,
        );
        self.need(
            Sysno::mmap,
            4,
            &[Condition::has_any(2, libc::PROT_EXEC as u32)],
            Rights::MMAP_X,
        );
        self.need(Sysno::sendto, 0, &[Condition::not_null(4)], Rights::CONNECT);
        self.need(
            Sysno::getsockopt,
            0,
            &[Condition::is(1, libc::IPPROTO_SCTP as u32)],
            Rights::all(),
        );
        self.add(
            Sysno::utimensat,
            0,
            &[Condition::not_null(1).negated()],
            self.rights.contains(Rights::FUTIMES),
        );
    }
}

/// Holds `number` to `limit` for the rest of the process's life, and keeps it from being copied.
pub(crate) fn limit(number: RawFd, limit: &Limit) -> Filter {
    let mut cases = Cases {
        number: number as u32,
        rights: limit.rights(),
        list: Vec::new(),
    };
    cases.commands(limit);
    cases.by_argument();
    STRICTEST
        .iter()
        .for_each(|(call, index, needed)| cases.need(*call, *index, &[], *needed));
    DERIVING
        .iter()
        .for_each(|(call, index)| cases.add(*call, *index, &[], false));
    let mut rules = EVASIONS.to_vec();
    // Nothing can see which descriptors these name.
    rules.extend([Sysno::sendmsg, Sysno::sendmmsg].map(|call| always(call, NOT_CAPABLE)));
    // With a first argument of zero these only sleep.
    let conditions = &[Condition::has_any(0, u32::MAX)];
    if !limit.rights().contains(Rights::EVENT) {
        let polls = [Sysno::poll, Sysno::ppoll, Sysno::select, Sysno::pselect6];
        rules.extend(polls.map(|call| Rule {
            call,
            conditions,
            action: NOT_CAPABLE,
        }));
    }
    // Nothing can see which file a mapping is of.
    if limit.rights().contains(Rights::MMAP_R) && !limit.rights().contains(Rights::MMAP_X) {
        rules.extend([
            rule!(mprotect, [EXECUTABLE], NOT_CAPABLE),
            rule!(pkey_mprotect, [EXECUTABLE], NOT_CAPABLE),
        ]);
    }
    for call in calls::known() {
        match calls::kind(call) {
            Kind::Guarded(needed) => cases.need(call, 0, &[], needed),
            Kind::Uses(uses) | Kind::GlobalUsing(uses) => {
                uses.iter()
                    .for_each(|(index, needed)| cases.need(call, *index, &[], *needed));
            }
            Kind::Absent => rules.push(always(call, Action::Refuse(Errno::NOSYS))),
            _ => {}
        }
    }
    rules.extend(cases.list.iter().map(|(call, conditions, action)| Rule {
        call: *call,
        conditions,
        action: *action,
    }));
    Filter::compile(&rules, Action::Allow)
}
