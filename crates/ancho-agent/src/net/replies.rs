//! Calls that tell the sandbox an address that the agent changed. Nothing here guards anything, so
//! each goes on in the kernel unless its socket is one of the few concerned.

use std::mem::offset_of;
use std::os::fd::AsFd;

use ancho_policy::Protocol;
use ancho_sys::Errno;
use ancho_sys::socket::Received;
use libc::msghdr;
use rustix::event::PollFlags;
use rustix::net::sockopt::Timeout;

use super::address::{Address, canonical};
use super::send::{Header, total_length};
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

pub(crate) fn recvfrom(call: &Call) -> Result<Reply> {
    let Some(datagram) = call.receive_answer(call.args[2] as usize, 0, call.int(3))? else {
        return Ok(Reply::Continue);
    };
    call.write(call.args[1], &datagram.data)?;
    call.write_address(call.args[4], call.args[5], &datagram.sender)?;
    Ok(Reply::Value(datagram.received.length as i64))
}

pub(crate) fn recvmsg(call: &Call) -> Result<Reply> {
    if lock(&call.agent.sockets.asked).is_empty() {
        return Ok(Reply::Continue);
    }
    let start = call.args[1];
    let header = Header::read(call, start)?;
    if header.name.0 == 0 {
        return Ok(Reply::Continue);
    }
    let pieces = header.pieces(call)?;
    let (control, control_room) = header.control;
    let control_room = if control == 0 { 0 } else { control_room };
    let answer = call.receive_answer(total_length(&pieces), control_room, call.int(2))?;
    let Some(Datagram {
        data,
        sender,
        received,
    }) = answer
    else {
        return Ok(Reply::Continue);
    };
    let mut left = &data[..];
    for (pointer, length) in pieces {
        let (piece, rest) = left.split_at(length.min(left.len()));
        call.write(pointer, piece)?;
        left = rest;
    }
    let field = |offset: usize| start + offset as u64;
    call.write_address(
        header.name.0,
        field(offset_of!(msghdr, msg_namelen)),
        &sender,
    )?;
    call.write(control, &received.control)?;
    let length = received.control.len().to_ne_bytes();
    call.write(field(offset_of!(msghdr, msg_controllen)), &length)?;
    let flags = received.flags.to_ne_bytes();
    call.write(field(offset_of!(msghdr, msg_flags)), &flags)?;
    Ok(Reply::Value(received.length as i64))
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

    /// Receives on a UDP socket that has asked the resolver. musl and c-ares drop an answer that
    /// does not seem to come from the server that they addressed.
    fn receive_answer(
        &self,
        room: usize,
        control_room: usize,
        flags: i32,
    ) -> Result<Option<Datagram>> {
        let asked = |inode| lock(&self.agent.sockets.asked).get(&inode).copied();
        let server = self.socket_inode().and_then(asked);
        let (Some(server), Some(resolver)) = (server, &self.agent.setup.network.resolver) else {
            return Ok(None);
        };
        if flags & libc::MSG_ERRQUEUE != 0 {
            return Ok(None);
        }
        let socket = self.socket()?;
        // A Unix socket that was swapped in could fill the agent with descriptors.
        if socket.protocol() != Ok(Protocol::Udp) {
            return Err(Errno::BADF);
        }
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
                self.wait_for(&socket, Some(PollFlags::IN), deadline, attempt)?
            }
            false => attempt()?,
        };
        data.truncate(received.length);
        let sender = match Address::parse(&received.sender) {
            Ok(Address::Internet(sender))
                if canonical(sender) != resolver.address(Protocol::Udp) =>
            {
                sender
            }
            _ => server,
        };
        Ok(Some(Datagram {
            data,
            sender: socket.internet(sender),
            received,
        }))
    }
}
