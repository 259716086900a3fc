//! Asking a SOCKS5 server for a connection (RFC 1928).

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Instant;

use ancho_agent::{Caller, Socket};
use ancho_sys::Errno;
use rustix::event::PollFlags;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{RecvFlags, SendFlags};

use crate::{Result, STEP_TIMEOUT};

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;

/// A connection to `target`, through the first address of `server` that answers.
pub(crate) fn connect(
    caller: &Caller,
    server: &[SocketAddr],
    target: SocketAddr,
) -> Result<TcpStream> {
    let mut failure = Errno::HOSTUNREACH;
    for address in server {
        match reach(caller, *address) {
            Ok(socket) => {
                request(caller, &socket, target)?;
                return Ok(socket.fd.into());
            }
            Err(Errno::INPROGRESS) => failure = Errno::TIMEDOUT,
            Err(errno) => failure = errno,
        }
    }
    Err(failure)
}

fn reach(caller: &Caller, address: SocketAddr) -> Result<Socket> {
    let family = match address {
        SocketAddr::V4(_) => libc::AF_INET,
        SocketAddr::V6(_) => libc::AF_INET6,
    };
    let socket = Socket::new(family, libc::SOCK_STREAM, 0)?;
    sockopt::set_socket_timeout(&socket.fd, Timeout::Send, Some(STEP_TIMEOUT))?;
    socket.connect(caller, address)?;
    sockopt::set_socket_timeout(&socket.fd, Timeout::Send, None)?;
    Ok(socket)
}

fn request(caller: &Caller, server: &Socket, target: SocketAddr) -> Result<()> {
    let send = |bytes: &[u8]| rustix::net::send(&server.fd, bytes, SendFlags::NOSIGNAL);
    send(&[VERSION, 1, NO_AUTHENTICATION])?;
    if receive_exactly(caller, server, 2)? != [VERSION, NO_AUTHENTICATION] {
        return Err(Errno::CONNREFUSED);
    }
    let host = match target.ip() {
        IpAddr::V4(address) => [&[1], &address.octets()[..]].concat(),
        IpAddr::V6(address) => [&[4], &address.octets()[..]].concat(),
    };
    let port = target.port().to_be_bytes();
    send(&[&[VERSION, CONNECT, 0], &host[..], &port].concat())?;
    // The reply ends with an address, whose first byte is read here, and a port.
    let left = match receive_exactly(caller, server, 5)?[..] {
        [VERSION, 0, _, 1, _] => 3,
        [VERSION, 0, _, 3, length] => length.into(),
        [VERSION, 0, _, 4, _] => 15,
        [VERSION, 3, ..] => return Err(Errno::NETUNREACH),
        [VERSION, 4, ..] => return Err(Errno::HOSTUNREACH),
        [VERSION, 6, ..] => return Err(Errno::TIMEDOUT),
        _ => return Err(Errno::CONNREFUSED),
    };
    receive_exactly(caller, server, left + 2).map(drop)
}

fn receive_exactly(caller: &Caller, server: &Socket, length: usize) -> Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; length], 0);
    let deadline = Some(Instant::now() + STEP_TIMEOUT);
    while filled < length {
        let attempt = || rustix::net::recv(&server.fd, &mut bytes[filled..], RecvFlags::DONTWAIT);
        filled += match server.wait_for(caller, Some(PollFlags::IN), deadline, attempt) {
            Ok((0, _)) => return Err(Errno::CONNREFUSED),
            Err(Errno::AGAIN) => return Err(Errno::TIMEDOUT),
            result => result?.0,
        };
    }
    Ok(bytes)
}
