//! `socket`, `bind`, `listen` and `connect`.

use std::os::fd::{AsFd, OwnedFd};

use ancho_policy::{NetworkAccess, Rights};
use ancho_sys::Errno;

use super::address::Address;
use super::internet::Route;
use super::socket::{Kind, Socket};
use crate::Result;
use crate::call::{Call, Reply};

/// `socket` for IPv4 or IPv6, where nothing on the network is granted.
pub(crate) fn refuse_socket(call: &Call) -> Result<Reply> {
    Err(call.refuse_network(NetworkAccess::Socket))
}

/// `socket` for TCP or UDP, where the policy has a filter, or grants nothing and is watched.
pub(crate) fn filtered_socket(call: &Call) -> Result<Reply> {
    let asked = Kind::from(call.int(1));
    let Socket { fd, .. } = Socket::new(call.int(0), asked.kind)?;
    let lock = |filter: &[_]| ancho_sys::socket::lock_filter(fd.as_fd(), filter);
    match &call.network().filter {
        Some(filter) => lock(filter.instructions())?,
        // Any attempt to send gives a UDP socket a port, at which anyone could reach it.
        None if asked.kind == libc::SOCK_DGRAM => lock(&from_resolver_alone(call))?,
        None => {}
    }
    asked.hand_over(fd)
}

/// A filter for UDP that drops all but the answers of the sandbox's own name server.
fn from_resolver_alone(call: &Call) -> [ancho_policy::Instruction; 8] {
    const IP_HEADER: u32 = libc::SKF_NET_OFF as u32;
    let (load_word, load_half, load_byte, is_equal, keep) = (0x20, 0x28, 0x30, 0x15, 0x06);
    let resolver = call.agent.setup.network.resolver.as_ref();
    let port = resolver.map(|resolver| resolver.address(ancho_policy::Protocol::Udp).port());
    [
        (load_byte, 0, 0, IP_HEADER),
        (is_equal, 0, 5, 0x45),
        (load_word, 0, 0, IP_HEADER + 12),
        (is_equal, 0, 3, std::net::Ipv4Addr::LOCALHOST.to_bits()),
        (load_half, 0, 0, 0),
        (is_equal, 0, 1, port.map_or(u32::MAX, u32::from)),
        (keep, 0, 0, u32::MAX),
        (keep, 0, 0, 0),
    ]
}

pub(crate) fn bind(call: &Call) -> Result<Reply> {
    let address = call.read_address(call.args[1], call.args[2])?;
    let socket = call.socket()?;
    let address = match address {
        Address::Unspecified(Some(any))
            if socket.family == libc::AF_INET && any.ip().is_unspecified() =>
        {
            Address::Internet(any.into())
        }
        address => address,
    };
    // Rules are asked about a path once it has been resolved.
    if !matches!(address, Address::Path(_)) {
        call.consult_on_address(|| call.described(&socket, &address, None))?;
    }
    match address {
        Address::Internet(address) => call.bind_internet(&socket, address)?,
        Address::Netlink { port, groups } => call.bind_stand_in(&socket, port, groups)?,
        address if socket.is_unix() => call.bind_unix(&socket, address)?,
        _ => return Err(Errno::AFNOSUPPORT),
    }
    Ok(Reply::DONE)
}

pub(crate) fn listen(call: &Call) -> Result<Reply> {
    let socket = call.socket()?;
    match socket.is_unix() {
        true => rustix::net::listen(&socket.fd, call.int(1))?,
        false => call.listen_internet(&socket, call.int(1))?,
    }
    Ok(Reply::DONE)
}

pub(crate) fn connect(call: &Call) -> Result<Reply> {
    let address = call.read_address(call.args[1], call.args[2])?;
    if call.leaves_to_kernel(&address) {
        return Ok(Reply::Continue);
    }
    // Most paths lead nowhere, which is cheaper to find out than the socket is to fetch.
    let file = call.find_socket_file(&address)?;
    let socket = call.socket()?;
    call.consult_on_address(|| call.described(&socket, &address, file.as_ref()))?;
    match address {
        Address::Unspecified(_) => call.disconnect(&socket)?,
        Address::Netlink { port, groups } => call.address_stand_in(&socket, port, groups)?,
        Address::Internet(address) => {
            match call.route(&socket, address, Rights::CONNECT)? {
                Route::Direct(address) => call.connect_to(&socket, &address)?,
                Route::Proxied(address) => call.connect_by_proxy(&socket, address)?,
            }
            call.expect_replies(&socket);
        }
        address => {
            let peer = call.unix_peer(&socket, address, file, Rights::CONNECT)?;
            call.connect_to(&socket, &peer.address)?;
        }
    }
    Ok(Reply::DONE)
}

/// An address that has been decided on.
pub(super) struct Peer {
    pub(super) address: Address,
    /// The descriptor through which the address leads to a socket's file.
    pub(super) _file: Option<OwnedFd>,
}

impl From<Address> for Peer {
    fn from(address: Address) -> Peer {
        Peer {
            address,
            _file: None,
        }
    }
}
