//! Calls that make a socket or name an address.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;
use ancho_sys::seccomp::Condition;
use libc::{
    AF_INET, AF_INET6, AF_UNIX, IPPROTO_TCP, IPPROTO_UDP, SOCK_DGRAM, SOCK_STREAM, SOL_IP, SOL_IPV6,
};

use super::Operation::*;
use super::{ALWAYS, Row, Traps as T, allow, delegate, refuse};

/// The sandbox may hold a socket whose addresses the agent decides on.
const DECIDED: T = T::SOCKETS.union(T::INTERNET);
/// The agent gives Unix sockets their names. It must where `bind` makes a file that it decides on,
/// and where the sandbox may hold an unbound socket of the host's network namespace.
const NAMED: T = DECIDED
    .union(T::UNIX_NAMES)
    .union(T::CHANGE)
    .union(T::NESTING);

const fn of_family(family: i32) -> [Condition; 1] {
    [Condition::is(0, family as u32)]
}

/// IPv4 and IPv6, whose numbers differ in one bit.
const INTERNET: Condition = Condition::masked(0, !((AF_INET ^ AF_INET6) as u32), AF_INET as u32);

const fn internet(kind: i32, protocol: i32) -> [Condition; 3] {
    [
        INTERNET,
        Condition::masked(1, 0xf, kind as u32),
        Condition::is(2, protocol as u32),
    ]
}

const fn option(level: i32, name: i32) -> [Condition; 2] {
    [
        Condition::is(1, level as u32),
        Condition::is(2, name as u32),
    ]
}

const NETLINK_LENGTH: u32 = size_of::<libc::sockaddr_nl>() as u32;
const OF_NETLINK: &[Condition] = &[Condition::is(1, libc::SOL_NETLINK as u32)];

const fn fast_open(flags: usize) -> [Condition; 1] {
    [Condition::has_any(flags, libc::MSG_FASTOPEN as u32)]
}

const fn refuse_option(conditions: &'static [Condition]) -> Row {
    refuse(&[setsockopt], Errno::NOPROTOOPT)
        .only(conditions)
        .when(DECIDED)
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    // A socket stays in the network namespace that it was made in, and a view has its own.
    delegate(&[socket], T::ABSTRACT, Socket).only(&of_family(AF_UNIX)),
    allow(&[socket]).only(&of_family(AF_UNIX)),
    delegate(&[socket], T::INTERNET, Socket).only(&internet(SOCK_STREAM, 0)),
    delegate(&[socket], T::INTERNET, Socket).only(&internet(SOCK_STREAM, IPPROTO_TCP)),
    delegate(&[socket], T::INTERNET, Socket).only(&internet(SOCK_DGRAM, 0)),
    delegate(&[socket], T::INTERNET, Socket).only(&internet(SOCK_DGRAM, IPPROTO_UDP)),
    // Multipath TCP and SCTP add addresses of their own accord. Their users fall back to TCP.
    refuse(&[socket], Errno::PROTONOSUPPORT).when(T::INTERNET).only(&[INTERNET]),
    delegate(&[socket], ALWAYS, RefuseSocket).only(&[INTERNET]),
    delegate(&[socket], ALWAYS, NetlinkSocket)
        .only(&[Condition::is(0, libc::AF_NETLINK as u32), Condition::is(2, libc::NETLINK_ROUTE as u32)]),
    refuse(&[socket], Errno::AFNOSUPPORT),
    allow(&[socketpair]).only(&of_family(AF_UNIX)),
    refuse(&[socketpair], Errno::AFNOSUPPORT),

    // A send that connects.
    refuse(&[sendto], Errno::OPNOTSUPP).when(DECIDED).only(&fast_open(3)),
    refuse(&[sendmsg], Errno::OPNOTSUPP).when(DECIDED).only(&fast_open(2)),
    refuse(&[sendmmsg], Errno::OPNOTSUPP).when(DECIDED).only(&fast_open(3)),

    // Landlock lets a sandbox take any abstract name, so each is replaced by a private one.
    delegate(&[bind, connect], NAMED, Socket),
    delegate(&[sendto], NAMED, Socket).only(&[Condition::not_null(4)]),
    delegate(&[getsockname], ALWAYS, Socket),
    delegate(&[listen, sendmsg, sendmmsg], DECIDED, Socket),
    delegate(&[recvfrom], T::NAMES, Socket).only(&[Condition::not_null(4)]),
    delegate(&[recvmsg, recvmmsg, getpeername], T::NAMES, Socket),

    // The filter knows a netlink address by its length.
    delegate(&[bind, connect], ALWAYS, NetlinkAddress).only(&[Condition::is(2, NETLINK_LENGTH)]),
    delegate(&[sendto], ALWAYS, NetlinkAddress).only(&[Condition::is(5, NETLINK_LENGTH)]),
    delegate(&[setsockopt, getsockopt], ALWAYS, NetlinkOption).only(OF_NETLINK),

    // Source routes, which send a packet to another host first.
    refuse_option(&option(SOL_IP, libc::IP_OPTIONS)),
    refuse_option(&option(SOL_IPV6, libc::IPV6_RTHDR)),
    refuse_option(&option(SOL_IPV6, libc::IPV6_2292RTHDR)),
    refuse_option(&option(SOL_IPV6, libc::IPV6_2292PKTOPTIONS)),
    refuse_option(&option(SOL_IPV6, libc::IPV6_FLOWLABEL_MGR)),
    // Joining a group is announced to the network.
    refuse_option(&option(SOL_IP, libc::IP_ADD_MEMBERSHIP)),
    refuse_option(&option(SOL_IP, libc::IP_ADD_SOURCE_MEMBERSHIP)),
    refuse_option(&option(SOL_IP, libc::MCAST_JOIN_GROUP)),
    refuse_option(&option(SOL_IP, libc::MCAST_JOIN_SOURCE_GROUP)),
    refuse_option(&option(SOL_IPV6, libc::IPV6_ADD_MEMBERSHIP)),
    refuse_option(&option(SOL_IPV6, libc::MCAST_JOIN_GROUP)),
    refuse_option(&option(SOL_IPV6, libc::MCAST_JOIN_SOURCE_GROUP)),
    // These change a socket's family, put off its connection, and promise notices of sends that
    // the agent makes from a copy.
    refuse_option(&option(SOL_IPV6, libc::IPV6_ADDRFORM)),
    refuse_option(&option(IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT)),
    refuse_option(&option(libc::SOL_SOCKET, 60)), // SO_ZEROCOPY

    allow(&[accept, accept4, shutdown]),
];
