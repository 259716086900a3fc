//! Calls that report an address which the agent has replaced, and show the original instead.
//!
//! musl and c-ares drop a DNS answer that does not come from the server that they addressed.
//! Nothing here guards anything, so a call on any other socket goes on in the kernel.

use std::mem::offset_of;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ancho_policy::Protocol;
use ancho_sys::Errno;
use ancho_sys::socket::Received;
use libc::msghdr;
use rustix::event::PollFlags;
use rustix::net::sockopt::Timeout;

use super::Network;
use super::address::{Address, canonical};
use super::send::{Header, MOST_PIECES, message_at, total_length};
use super::socket::{Socket, socket_inode};
use crate::Caller;
use crate::reply::{Continue, Reply};
use crate::{Result, lock};

/// More than any UDP datagram holds, and more than its control messages do.
const LONGEST_DATAGRAM: usize = 65_536;

impl Network {
    pub(crate) fn getsockname(&self, caller: &Caller) -> Result<Reply> {
        let Some(inode) = socket_inode(caller) else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        let port = self.setup.interfaces.as_ref().and_then(|it| it.port(inode));
        let netlink = port.map(|port| Address::Netlink { port, groups: 0 });
        let Some(address) = netlink.or_else(|| self.unix_address(inode)) else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        address.write(caller, caller.args[1], caller.args[2])?;
        Ok(Reply::DONE)
    }

    pub(crate) fn getpeername(&self, caller: &Caller) -> Result<Reply> {
        let Some((protocol, _)) = self.redirection(caller) else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        let client = self.dns_client(caller, protocol)?.ok_or(Errno::BADF)?;
        let peer = rustix::net::getpeername(&client.socket.fd)?.ok_or(Errno::NOTCONN)?;
        let peer = client.as_seen(peer.try_into()?);
        peer.write(caller, caller.args[1], caller.args[2])?;
        Ok(Reply::DONE)
    }

    pub(crate) fn recvfrom(&self, caller: &Caller) -> Result<Reply> {
        let Some(client) = self.dns_client(caller, Protocol::Udp)? else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        let (data, sender, received) = client.receive(caller.args[2] as usize, 0, caller.int(3))?;
        caller.write(caller.args[1], &data)?;
        sender.write(caller, caller.args[4], caller.args[5])?;
        Ok(Reply::Value(received.length as i64))
    }

    pub(crate) fn recvmsg(&self, caller: &Caller) -> Result<Reply> {
        let Some(client) = self.dns_client(caller, Protocol::Udp)? else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        let length = client.receive_message(caller.args[1], caller.int(2))?;
        Ok(Reply::Value(length as i64))
    }

    /// As in the kernel, the program's own timeout is looked at only when a datagram has come.
    pub(crate) fn recvmmsg(&self, caller: &Caller) -> Result<Reply> {
        let Some(client) = self.dns_client(caller, Protocol::Udp)? else {
            return Ok(Reply::Continue(Continue::GainsNothing));
        };
        let (began, timeout) = (Instant::now(), read_timeout(caller, caller.args[4])?);
        let (mut count, mut flags) = (0, caller.int(3) & !libc::MSG_WAITFORONE);
        while count < (caller.flags(2) as usize).min(MOST_PIECES) {
            let (header, result) = message_at(caller, count);
            let length = match client.receive_message(header, flags) {
                Err(_) if count > 0 => break,
                length => length? as u32,
            };
            caller.write(result, &length.to_ne_bytes())?;
            count += 1;
            if caller.int(3) & libc::MSG_WAITFORONE != 0 {
                flags |= libc::MSG_DONTWAIT;
            }
            if let Some(left) = timeout.map(|timeout| timeout.saturating_sub(began.elapsed())) {
                let words = [left.as_secs(), left.subsec_nanos().into()];
                caller.write(caller.args[4], words.map(u64::to_ne_bytes).as_flattened())?;
                if left.is_zero() {
                    break;
                }
            }
        }
        Ok(Reply::Value(count as i64))
    }

    fn redirection(&self, caller: &Caller) -> Option<(Protocol, SocketAddr)> {
        let inode = socket_inode(caller)?;
        lock(&self.redirected).get(&inode).copied()
    }

    /// The socket in argument 0, if it was redirected to the name server over `protocol`.
    fn dns_client<'a>(
        &self,
        caller: &'a Caller,
        protocol: Protocol,
    ) -> Result<Option<DnsClient<'a>>> {
        let redirection = self
            .redirection(caller)
            .filter(|(used, _)| *used == protocol);
        let (Some((_, asked)), Some(server)) = (redirection, &self.setup.name_server) else {
            return Ok(None);
        };
        let socket = Socket::fetch(caller)?;
        // A Unix socket that was swapped in could fill the agent with descriptors.
        if socket.protocol() != Ok(protocol) {
            return Err(Errno::BADF);
        }
        let real = server.address(protocol);
        Ok(Some(DnsClient {
            caller,
            socket,
            asked,
            real,
        }))
    }
}

fn read_timeout(caller: &Caller, address: u64) -> Result<Option<Duration>> {
    if address == 0 {
        return Ok(None);
    }
    let [seconds, nanoseconds] = caller.read_words(address)?;
    if seconds > i64::MAX as u64 || nanoseconds >= 1_000_000_000 {
        return Err(Errno::INVAL);
    }
    Ok(Some(Duration::new(seconds, nanoseconds as u32)))
}

/// A socket that `asked` for one name server, and was sent to the `real` one.
struct DnsClient<'a> {
    caller: &'a Caller,
    socket: Socket,
    asked: SocketAddr,
    real: SocketAddr,
}

impl DnsClient<'_> {
    fn as_seen(&self, peer: SocketAddr) -> Address {
        if canonical(peer) == self.real {
            return self.socket.internet(self.asked);
        }
        self.socket.internet(peer)
    }

    /// Receives a datagram, and gives its data and its sender as the sandbox is to see it.
    fn receive(
        &self,
        room: usize,
        control_room: usize,
        flags: i32,
    ) -> Result<(Vec<u8>, Address, Received)> {
        let (socket, mut data) = (&self.socket, vec![0; room.min(LONGEST_DATAGRAM)]);
        let control_room = control_room.min(LONGEST_DATAGRAM);
        let at_once = flags | libc::MSG_DONTWAIT;
        let mut attempt =
            || ancho_sys::socket::receive(socket.fd.as_fd(), &mut data, control_room, at_once);
        let may_wait = flags & (libc::MSG_DONTWAIT | libc::MSG_ERRQUEUE) == 0;
        let received = if may_wait && socket.blocks()? {
            let deadline = socket.deadline(Timeout::Recv)?;
            socket.wait_for(self.caller, Some(PollFlags::IN), deadline, attempt)?
        } else {
            attempt()?
        };
        data.truncate(received.length);
        let sender = match Address::parse(&received.sender) {
            Ok(Address::Internet(sender)) => sender,
            _ => self.real,
        };
        Ok((data, self.as_seen(sender), received))
    }

    /// Receives into the caller's `msghdr` at `start`, and returns the datagram's length.
    fn receive_message(&self, start: u64, flags: i32) -> Result<usize> {
        let (caller, header) = (self.caller, Header::read(self.caller, start)?);
        let pieces = header.pieces(caller)?;
        let (control, control_room) = header.control;
        let control_room = if control == 0 { 0 } else { control_room };
        let (data, sender, received) = self.receive(total_length(&pieces), control_room, flags)?;
        let mut left = &data[..];
        for (pointer, length) in pieces {
            let (piece, rest) = left.split_at(length.min(left.len()));
            caller.write(pointer, piece)?;
            left = rest;
        }
        let field = |offset: usize| start + offset as u64;
        if header.name.0 != 0 {
            sender.write(
                caller,
                header.name.0,
                field(offset_of!(msghdr, msg_namelen)),
            )?;
        }
        caller.write(control, &received.control)?;
        let length = received.control.len().to_ne_bytes();
        caller.write(field(offset_of!(msghdr, msg_controllen)), &length)?;
        let flags = received.flags.to_ne_bytes();
        caller.write(field(offset_of!(msghdr, msg_flags)), &flags)?;
        Ok(received.length)
    }
}
