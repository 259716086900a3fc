//! Calls that tell the sandbox an address that the agent changed. Nothing here guards anything, so
//! each goes on in the kernel unless its socket is one of the few concerned.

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

use super::address::{Address, canonical};
use super::send::{Header, MOST_PIECES, total_length};
use super::socket::Socket;
use crate::call::{Call, Reply};
use crate::{Result, lock};

/// More than any datagram holds, and more than its control messages do.
const LONGEST_DATAGRAM: usize = 65_536;

pub(crate) fn getsockname(call: &Call) -> Result<Reply> {
    let Some(address) = call.stand_in_address().or_else(|| call.unix_address()) else {
        return Ok(Reply::Continue);
    };
    call.write_address(call.args[1], call.args[2], &address)?;
    Ok(Reply::DONE)
}

pub(crate) fn getpeername(call: &Call) -> Result<Reply> {
    let Some(asked) = call.asked() else {
        return Ok(Reply::Continue);
    };
    let socket = call.socket()?;
    let peer = rustix::net::getpeername(&socket.fd)?.ok_or(Errno::NOTCONN)?;
    let peer = call.as_seen(peer.try_into().ok(), asked);
    call.write_address(call.args[1], call.args[2], &socket.internet(peer))?;
    Ok(Reply::DONE)
}

pub(crate) fn recvfrom(call: &Call) -> Result<Reply> {
    let Some(server) = call.awaited_server(call.int(3)) else {
        return Ok(Reply::Continue);
    };
    let asker = call.asker(server)?;
    let datagram = call.receive_answer(&asker, call.args[2] as usize, 0, call.int(3))?;
    call.write(call.args[1], &datagram.data)?;
    call.write_address(call.args[4], call.args[5], &datagram.sender)?;
    Ok(Reply::Value(datagram.received.length as i64))
}

pub(crate) fn recvmsg(call: &Call) -> Result<Reply> {
    let Some(server) = call.awaited_server(call.int(2)) else {
        return Ok(Reply::Continue);
    };
    if Header::read(call, call.args[1])?.name.0 == 0 {
        return Ok(Reply::Continue);
    }
    let length = receive_message(call, &call.asker(server)?, call.args[1], call.int(2))?;
    Ok(Reply::Value(length as i64))
}

/// As in the kernel, the timeout is looked at only when a datagram has come.
pub(crate) fn recvmmsg(call: &Call) -> Result<Reply> {
    let Some(server) = call.awaited_server(call.int(3)) else {
        return Ok(Reply::Continue);
    };
    let (began, timeout) = (Instant::now(), read_timeout(call, call.args[4])?);
    let asker = call.asker(server)?;
    let (mut count, mut flags) = (0, call.int(3) & !libc::MSG_WAITFORONE);
    while count < (call.flags(2) as usize).min(MOST_PIECES) {
        let start = call.args[1].wrapping_add((count * size_of::<libc::mmsghdr>()) as u64);
        let length = match receive_message(call, &asker, start, flags) {
            Err(_) if count > 0 => break,
            length => length? as u32,
        };
        let result = start.wrapping_add(size_of::<msghdr>() as u64);
        call.write(result, &length.to_ne_bytes())?;
        count += 1;
        if call.int(3) & libc::MSG_WAITFORONE != 0 {
            flags |= libc::MSG_DONTWAIT;
        }
        if let Some(left) = timeout.map(|timeout| timeout.saturating_sub(began.elapsed())) {
            let words = [left.as_secs(), left.subsec_nanos().into()];
            call.write(call.args[4], words.map(u64::to_ne_bytes).as_flattened())?;
            if left.is_zero() {
                break;
            }
        }
    }
    Ok(Reply::Value(count as i64))
}

fn read_timeout(call: &Call, address: u64) -> Result<Option<Duration>> {
    if address == 0 {
        return Ok(None);
    }
    let [tv_sec, tv_nsec] = call.read_words(address)?.map(|word| word as i64);
    let is_valid = tv_sec >= 0 && (0..1_000_000_000).contains(&tv_nsec);
    let timeout = is_valid.then(|| Duration::new(tv_sec as u64, tv_nsec as u32));
    timeout.ok_or(Errno::INVAL).map(Some)
}

/// Receives into the caller's `msghdr` at `start`, and returns the datagram's length.
fn receive_message(call: &Call, asker: &Asker, start: u64, flags: i32) -> Result<usize> {
    let header = Header::read(call, start)?;
    let pieces = header.pieces(call)?;
    let (control, control_room) = header.control;
    let control_room = if control == 0 { 0 } else { control_room };
    let Datagram {
        data,
        sender,
        received,
    } = call.receive_answer(asker, total_length(&pieces), control_room, flags)?;
    let mut left = &data[..];
    for (pointer, length) in pieces {
        let (piece, rest) = left.split_at(length.min(left.len()));
        call.write(pointer, piece)?;
        left = rest;
    }
    let field = |offset: usize| start + offset as u64;
    if header.name.0 != 0 {
        let room = field(offset_of!(msghdr, msg_namelen));
        call.write_address(header.name.0, room, &sender)?;
    }
    call.write(control, &received.control)?;
    let length = received.control.len().to_ne_bytes();
    call.write(field(offset_of!(msghdr, msg_controllen)), &length)?;
    let flags = received.flags.to_ne_bytes();
    call.write(field(offset_of!(msghdr, msg_flags)), &flags)?;
    Ok(received.length)
}

/// A UDP socket that has asked the resolver, and the server that it took that for.
struct Asker {
    socket: Socket,
    server: SocketAddr,
}

struct Datagram {
    data: Vec<u8>,
    /// As the sandbox is to see it.
    sender: Address,
    received: Received,
}

impl Call<'_> {
    /// The inode of the socket in argument 0, which another thread may replace at any time.
    pub(super) fn socket_inode(&self) -> Option<u64> {
        let link = format!("/proc/{}/fd/{}", self.thread, self.int(0));
        let text = rustix::fs::readlink(link, Vec::new()).ok()?;
        text.to_str()
            .ok()?
            .strip_prefix("socket:[")?
            .strip_suffix(']')?
            .parse()
            .ok()
    }

    /// How the socket in argument 0 has asked the resolver, and which server it took that for.
    fn asked(&self) -> Option<(Protocol, SocketAddr)> {
        let asked = &self.agent.sockets.asked;
        if lock(asked).is_empty() {
            return None;
        }
        let inode = self.socket_inode()?;
        lock(asked).get(&inode).copied()
    }

    /// The server from which a receipt with `flags` is to seem to come, if it is the resolver's.
    fn awaited_server(&self, flags: i32) -> Option<SocketAddr> {
        let (protocol, server) = self.asked()?;
        (protocol == Protocol::Udp && flags & libc::MSG_ERRQUEUE == 0).then_some(server)
    }

    /// The `real` peer of a socket that has `asked` the resolver, as the sandbox is to see it.
    fn as_seen(&self, real: Option<SocketAddr>, asked: (Protocol, SocketAddr)) -> SocketAddr {
        let (protocol, server) = asked;
        let resolver = self.agent.setup.network.resolver.as_ref();
        let own = resolver.map(|resolver| resolver.address(protocol));
        real.filter(|real| Some(canonical(*real)) != own)
            .unwrap_or(server)
    }

    /// Takes the socket in argument 0, which awaits an answer from `server`.
    fn asker(&self, server: SocketAddr) -> Result<Asker> {
        let socket = self.socket()?;
        // A Unix socket that was swapped in could fill the agent with descriptors.
        match socket.protocol() {
            Ok(Protocol::Udp) => Ok(Asker { socket, server }),
            _ => Err(Errno::BADF),
        }
    }

    /// Receives a datagram. musl and c-ares drop an answer that does not seem to come from the
    /// server that they addressed.
    fn receive_answer(
        &self,
        Asker { socket, server }: &Asker,
        room: usize,
        control_room: usize,
        flags: i32,
    ) -> Result<Datagram> {
        let mut data = vec![0; room.min(LONGEST_DATAGRAM)];
        let (control_room, quiet) = (
            control_room.min(LONGEST_DATAGRAM),
            flags | libc::MSG_DONTWAIT,
        );
        let mut attempt =
            || ancho_sys::socket::receive(socket.fd.as_fd(), &mut data, control_room, quiet);
        let received = match socket.blocks()? && flags != quiet {
            true => {
                let deadline = socket.deadline(Timeout::Recv)?;
                self.wait_for(socket, Some(PollFlags::IN), deadline, attempt)?
            }
            false => attempt()?,
        };
        data.truncate(received.length);
        let real = match Address::parse(&received.sender) {
            Ok(Address::Internet(sender)) => Some(sender),
            _ => None,
        };
        Ok(Datagram {
            data,
            sender: socket.internet(self.as_seen(real, (Protocol::Udp, *server))),
            received,
        })
    }
}
