//! Calls that would report this name server's address, and show the one that was asked for.
//!
//! musl and c-ares drop a DNS answer that does not come from the server that they addressed.

use std::mem::offset_of;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use ancho_agent::{Address, Caller, MessageHeader, Socket};
use ancho_policy::Protocol;
use ancho_sys::socket::Received;
use ancho_sys::{Errno, Sysno};
use libc::msghdr;
use rustix::event::PollFlags;
use rustix::net::sockopt::Timeout;

use crate::Result;

/// More than any UDP datagram holds, and more than its control messages do.
const LONGEST_DATAGRAM: usize = 65_536;

/// Makes the call on a socket that `asked` for one name server and was sent to the `real` one.
/// `None` means that the call reports no address.
pub(crate) fn make_call(
    caller: &Caller,
    protocol: Protocol,
    asked: SocketAddr,
    real: SocketAddr,
) -> Result<Option<i64>> {
    if protocol == Protocol::Tcp && caller.number != Sysno::getpeername {
        return Ok(None);
    }
    let socket = Socket::fetch(caller)?;
    // A Unix socket that was swapped in could fill the agent with descriptors.
    if socket.protocol() != Ok(protocol) {
        return Err(Errno::BADF);
    }
    let client = DnsClient {
        caller,
        socket,
        asked,
        real,
    };
    let result = match caller.number {
        Sysno::getpeername => client.getpeername()?,
        Sysno::recvfrom => client.recvfrom()?,
        Sysno::recvmsg => client.receive_message(caller.args[1], caller.int(2))?,
        Sysno::recvmmsg => client.recvmmsg()?,
        _ => return Err(Errno::NOSYS),
    };
    Ok(Some(result as i64))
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
    fn getpeername(&self) -> Result<usize> {
        let peer = rustix::net::getpeername(&self.socket.fd)?.ok_or(Errno::NOTCONN)?;
        let (caller, peer) = (self.caller, self.as_seen(peer.try_into()?));
        peer.write(caller, caller.args[1], caller.args[2])?;
        Ok(0)
    }

    fn recvfrom(&self) -> Result<usize> {
        let caller = self.caller;
        let (data, sender, received) = self.receive(caller.args[2] as usize, 0, caller.int(3))?;
        caller.write(caller.args[1], &data)?;
        sender.write(caller, caller.args[4], caller.args[5])?;
        Ok(received.length)
    }

    /// As in the kernel, the program's own timeout is looked at only when a datagram has come.
    fn recvmmsg(&self) -> Result<usize> {
        let caller = self.caller;
        let (began, timeout) = (Instant::now(), read_timeout(caller, caller.args[4])?);
        let (mut count, mut flags) = (0, caller.int(3) & !libc::MSG_WAITFORONE);
        while count < (caller.flags(2) as usize).min(MessageHeader::MOST) {
            let (header, result) = MessageHeader::in_vector(caller, count);
            let length = match self.receive_message(header, flags) {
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
        Ok(count)
    }

    fn as_seen(&self, peer: SocketAddr) -> Address {
        if (peer.ip().to_canonical(), peer.port()) == (self.real.ip(), self.real.port()) {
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
        let (caller, header) = (self.caller, MessageHeader::read(self.caller, start)?);
        let pieces = header.pieces(caller)?;
        let room = pieces
            .iter()
            .map(|piece| piece.1)
            .fold(0, usize::saturating_add);
        let (control, control_room) = header.control;
        let control_room = if control == 0 { 0 } else { control_room };
        let (data, sender, received) = self.receive(room, control_room, flags)?;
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
