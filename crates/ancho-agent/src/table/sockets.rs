//! Calls that make a socket or name its peer.

use ancho_sys::Errno;
use ancho_sys::Sysno::*;
use ancho_sys::seccomp::Condition;

use super::{Needs as N, Row, allow, refuse};

const fn of_family(family: i32) -> [Condition; 1] {
    [Condition::is(0, family as u32)]
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    allow(socket).only(&of_family(libc::AF_UNIX)),
    refuse(socket, Errno::ACCESS).only(&of_family(libc::AF_INET)),
    refuse(socket, Errno::ACCESS).only(&of_family(libc::AF_INET6)),
    refuse(socket, Errno::AFNOSUPPORT),
    allow(socketpair).only(&of_family(libc::AF_UNIX)),
    refuse(socketpair, Errno::AFNOSUPPORT),

    refuse(bind,     Errno::ACCESS).when(N::SOCKETS),
    refuse(listen,   Errno::ACCESS).when(N::SOCKETS),
    refuse(connect,  Errno::ACCESS).when(N::SOCKETS),
    refuse(sendto,   Errno::ACCESS).when(N::SOCKETS).only(&[Condition::not_null(4)]),
    crate::table::delegate(sendmsg, N::SOCKETS, |_| Err(Errno::ACCESS)),
    refuse(sendmmsg, Errno::ACCESS).when(N::SOCKETS),

    allow(accept), allow(accept4), allow(recvfrom), allow(recvmsg), allow(recvmmsg), allow(shutdown),
    allow(getsockname), allow(getpeername), allow(getsockopt), allow(setsockopt),
];
