//! What capability mode refuses by a call's number and registers alone.

use ancho_sys::Sysno;
use ancho_sys::seccomp::{Action, Condition, Filter, Rule};

use super::{ABSENT, Rules, matches, rule};
use crate::calls::{self, F_SETOWN_EX, Kind};
use crate::request::Request;
use crate::sys::process::REQUEST;
use crate::{ECAPMODE, Errno};

pub(super) const CLOSED: Action = Action::Refuse(ECAPMODE);
const OPEN: Action = Action::Allow;

const NAMESPACES: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET;

const SOL_SCTP: i32 = 132;

const fn is(index: usize, value: i32) -> Condition {
    Condition::is(index, value as u32)
}

const fn isnt(index: usize, value: i32) -> Condition {
    is(index, value).negated()
}

const fn socket_type(value: i32) -> Condition {
    Condition::masked(1, 0xf, value as u32)
}

/// The clock of another process or thread, which has its id in the upper bits.
const FOREIGN_CLOCK: [Condition; 2] = [
    Condition::has_any(0, 1 << 31),
    Condition::masked(0, !7, !7).negated(),
];

/// Answers [`Request::Mode`].
#[rustfmt::skip]
const QUERY: Rule<'static> =
    rule!(prctl, [Condition::is(0, REQUEST), Condition::is(1, Request::Mode as u32)], CLOSED);

/// Cases that differ from their call's kind. The first that matches decides.
#[rustfmt::skip]
const CASES: &[Rule<'static>] = &[
    rule!(clone, [Condition::has_any(0, (NAMESPACES | libc::CLONE_PARENT) as u32)], CLOSED),
    rule!(sendto, [Condition::not_null(4)], CLOSED),
    // A new socket reaches nothing until it is given an address, if it is one of these.
    rule!(socket, [is(0, libc::AF_UNIX)], OPEN),
    rule!(socket, [isnt(0, libc::AF_INET), isnt(0, libc::AF_INET6)], CLOSED),
    rule!(socket, [socket_type(libc::SOCK_STREAM).negated(), socket_type(libc::SOCK_DGRAM).negated()], CLOSED),
    rule!(socket, [isnt(2, 0), isnt(2, libc::IPPROTO_TCP), isnt(2, libc::IPPROTO_UDP)], CLOSED),
    rule!(socketpair, [isnt(0, libc::AF_UNIX)], CLOSED),
    // Options that bind or connect, manage the firewall, or would let a new UDP socket hear.
    rule!(setsockopt, [is(1, SOL_SCTP)], CLOSED),
    rule!(getsockopt, [is(1, SOL_SCTP), is(2, 111)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IP), Condition::has_any(2, !63)], CLOSED),
    rule!(getsockopt, [is(1, libc::SOL_IP), Condition::has_any(2, !63)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IPV6), Condition::masked(2, !1, 64)], CLOSED),
    rule!(getsockopt, [is(1, libc::SOL_IPV6), Condition::masked(2, !1, 64)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IP), is(2, libc::IP_ADD_MEMBERSHIP)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IP), is(2, libc::IP_ADD_SOURCE_MEMBERSHIP)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IPV6), is(2, libc::IPV6_ADD_MEMBERSHIP)], CLOSED),
    rule!(setsockopt, [isnt(1, libc::SOL_SOCKET), isnt(1, libc::SOL_TCP), Condition::masked(2, !4, libc::MCAST_JOIN_GROUP as u32)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_SOCKET), Condition::masked(2, !1, libc::SO_ATTACH_FILTER as u32)], CLOSED),
    // Source routes send a packet to another host than the socket's peer, and IPV6_ADDRFORM changes
    // a socket's family. `ancho run` refuses these too. It also refuses TCP_FASTOPEN_CONNECT and
    // SO_ZEROCOPY, which matter only where its agent connects or sends.
    rule!(setsockopt, [is(1, libc::SOL_IP), is(2, libc::IP_OPTIONS)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IPV6), is(2, libc::IPV6_RTHDR)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IPV6), is(2, libc::IPV6_2292RTHDR)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IPV6), is(2, libc::IPV6_2292PKTOPTIONS)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IPV6), is(2, libc::IPV6_FLOWLABEL_MGR)], CLOSED),
    rule!(setsockopt, [is(1, libc::SOL_IPV6), is(2, libc::IPV6_ADDRFORM)], CLOSED),
    // Typing into a terminal, changing its line discipline, or taking the console. The last needs
    // CAP_SYS_ADMIN, which a process may keep here, but never under `ancho run`.
    rule!(ioctl, [is(1, libc::TIOCSETD as i32)], CLOSED),
    rule!(ioctl, [is(1, libc::TIOCSTI as i32)], CLOSED),
    rule!(ioctl, [is(1, libc::TIOCLINUX as i32)], CLOSED),
    rule!(ioctl, [is(1, libc::TIOCCONS as i32)], CLOSED),
    // Of the socket ioctls only SIOCATMARK, the time stamps and SIOCOUTQNSD concern the socket
    // itself. The rest, and the wireless ones, manage interfaces or name a process.
    rule!(ioctl, [Condition::masked(1, 0xfffc, 0x8904)], OPEN),
    rule!(ioctl, [is(1, 0x894b)], OPEN),
    rule!(ioctl, [Condition::masked(1, 0xfd00, 0x8900)], CLOSED),
    // A pidfd's ioctls open its process's namespaces.
    rule!(ioctl, [Condition::masked(1, 0xff00, 0xff00)], CLOSED),
    rule!(fcntl, [is(1, F_SETOWN_EX)], CLOSED),
    rule!(prctl, [is(0, libc::PR_SET_PTRACER)], CLOSED),
    rule!(prctl, [is(0, libc::PR_SCHED_CORE)], CLOSED),
    Rule { call: Sysno::clock_gettime, conditions: &FOREIGN_CLOCK, action: Action::Trace },
    Rule { call: Sysno::clock_getres, conditions: &FOREIGN_CLOCK, action: Action::Trace },
    Rule { call: Sysno::clock_nanosleep, conditions: &FOREIGN_CLOCK, action: Action::Trace },
    Rule { call: Sysno::timer_create, conditions: &FOREIGN_CLOCK, action: Action::Trace },
    // Zero names the caller.
    rule!(prlimit64, [is(0, 0)], OPEN),
    rule!(getpgid, [is(0, 0)], OPEN),
    rule!(sched_getaffinity, [is(0, 0)], OPEN),
    rule!(setpgid, [is(0, 0), is(1, 0)], OPEN),
];

fn ordinarily(call: Sysno) -> Action {
    match calls::kind(call) {
        Kind::Global | Kind::GlobalUsing(_) | Kind::GlobalHandled => CLOSED,
        Kind::Absent if call == Sysno::pidfd_getfd => CLOSED,
        Kind::Absent => ABSENT,
        Kind::Personal => Action::Trace,
        _ => OPEN,
    }
}

/// Whether capability mode refuses this call outright.
pub(crate) fn refuses(call: Sysno, args: &[u64; 6]) -> bool {
    let case = CASES.iter().find(|rule| matches(rule, call, args));
    case.map_or(ordinarily(call), |rule| rule.action) == CLOSED
}

/// The filter of capability mode, with `first` before its own rules. In those, the action `from`
/// becomes `to`.
pub(super) fn compile(first: Rules, from: Action, to: Action) -> Filter {
    let mut own = Rules::of(CASES);
    for call in calls::known() {
        own.add(call, &[], ordinarily(call));
    }
    own.replace(from, to);
    Rules([Rules::of(&[QUERY]).0, first.0, own.0].concat()).compile(ABSENT)
}

/// The ways around `RLIMIT_AS`: raising it, starting another process, and a file in memory.
#[rustfmt::skip]
const MORE_MEMORY: &[Rule<'static>] = &[
    rule!(setrlimit, [is(0, libc::RLIMIT_AS as i32)], Action::Refuse(Errno::PERM)),
    rule!(prlimit64, [is(1, libc::RLIMIT_AS as i32), Condition::not_null(2)], Action::Refuse(Errno::PERM)),
    rule!(clone, [Condition::has_any(0, super::THREAD).negated()], Action::Refuse(Errno::NOMEM)),
    #[cfg(target_arch = "x86_64")]
    rule!(fork, [], Action::Refuse(Errno::NOMEM)),
    #[cfg(target_arch = "x86_64")]
    rule!(vfork, [], Action::Refuse(Errno::NOMEM)),
    rule!(memfd_create, [], Action::Refuse(Errno::NOMEM)),
];

/// The filter for a monitored process. With `tracing`, the monitor refuses in the kernel's place.
/// With `bounded`, the process is held to its `RLIMIT_AS`.
pub(crate) fn filter(tracing: bool, bounded: bool) -> Filter {
    let first = Rules::of(if bounded { MORE_MEMORY } else { &[] });
    compile(first, CLOSED, if tracing { Action::Trace } else { CLOSED })
}
