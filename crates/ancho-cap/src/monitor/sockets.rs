//! Making, listening on and accepting from sockets.

use std::os::fd::AsFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::descriptors::when;
use super::table::Entry;
use super::verdict::Change;
use super::waiting::{self, Wait};
use super::{Caller, Verdict};
use crate::sys::file;
use crate::{ECAPMODE, Errno, Rights};

/// Even a failed send gives a UDP socket a port, where it could then receive from anyone. So one
/// made in capability mode drops all packets until Casper binds or connects it.
pub(crate) fn create(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let (family, kind) = (caller.int(0), caller.int(1));
    if !caller.process.sandboxed || family == libc::AF_UNIX || kind & 0xf != libc::SOCK_DGRAM {
        return Ok(Verdict::Proceed);
    }
    let flags = SocketFlags::from_bits_retain((kind & libc::SOCK_NONBLOCK) as u32);
    let identity = caller.impersonate()?;
    let family = AddressFamily::from_raw(family as u16);
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
    drop(identity);
    file::drop_all_packets(socket.as_fd())?;
    let close_on_exec = kind & libc::SOCK_CLOEXEC != 0;
    Ok(Verdict::descriptor(socket, None, close_on_exec))
}

pub(crate) fn listen(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    caller.require(0, Rights::LISTEN)?;
    if !caller.process.sandboxed {
        return Ok(Verdict::Proceed);
    }
    let socket = caller.copy(caller.int(0))?;
    let address = rustix::net::getsockname(&socket)?;
    let has_port =
        std::net::SocketAddr::try_from(address.clone()).is_ok_and(|address| address.port() != 0);
    if !has_port && address.address_family() != AddressFamily::UNIX {
        return Err(ECAPMODE);
    }
    let _identity = caller.impersonate()?;
    rustix::net::listen(&socket, caller.int(1))?;
    Ok(Verdict::Return(0))
}

/// The new socket has the listener's limit.
pub(crate) fn accept(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    caller.require(0, Rights::ACCEPT)?;
    if !caller.is_limited(0) {
        return Ok(Verdict::Proceed);
    }
    // Its siblings would wait for as long as it did.
    if caller.threaded {
        let socket = caller.copy(caller.int(0))?;
        if waiting::blocks(&socket, 0)
            && !waiting::is_readable(&socket)
            && rustix::net::sockopt::socket_acceptconn(&socket)?
        {
            return Ok(Verdict::Park(Wait::readable(socket)));
        }
    }
    let entry = Entry::new(caller.limit(0).clone(), Rights::READ | Rights::WRITE);
    Ok(Verdict::Change(Change::Arrive(entry, caller.args)))
}

pub(crate) fn option(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    // Both return a socket in memory, where no limit can follow it.
    const PEEL_OFF: [i32; 2] = [102, 122];
    let peels = caller.int(1) == libc::IPPROTO_SCTP && PEEL_OFF.contains(&caller.int(2));
    // This one maps what the socket has received.
    let receives =
        caller.int(1) == libc::IPPROTO_TCP && caller.int(2) == libc::TCP_ZEROCOPY_RECEIVE;
    let more = when(peels, Rights::all()) | when(receives, Rights::READ);
    caller.allow(&[(0, Rights::GETSOCKOPT | more)])
}

pub(crate) fn send_to(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    caller.allow(&[(0, Rights::SEND | when(caller.args[4] != 0, Rights::CONNECT))])
}
