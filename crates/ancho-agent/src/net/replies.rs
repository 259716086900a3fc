//! Calls that tell the sandbox an address that the agent changed. Nothing here guards anything, so
//! each goes on in the kernel unless its socket is one of the few concerned.

use ancho_policy::Protocol;
use rustix::event::PollFlags;
use rustix::net::RecvFlags;
use rustix::net::sockopt::Timeout;

use super::address::{Address, canonical};
use super::send::{Header, total_length};
use crate::call::{Call, Reply};
use crate::{Result, lock};

const LONGEST_DATAGRAM: usize = 65_536;

pub(crate) fn getsockname(call: &Call) -> Result<Reply> {
    let Some(address) = call.stand_in_address().or_else(|| call.unix_address()) else {
        return Ok(Reply::Continue);
    };
    call.write_address(call.args[1], call.args[2], &address)?;
    Ok(Reply::DONE)
}

pub(crate) fn recvfrom(call: &Call) -> Result<Reply> {
    let Some(datagram) = call.receive_answer(call.args[2] as usize, call.flags(3))? else {
        return Ok(Reply::Continue);
    };
    call.write(call.args[1], &datagram.data)?;
    call.write_address(call.args[4], call.args[5], &datagram.sender)?;
    Ok(Reply::Value(datagram.result))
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
    let room = total_length(&pieces);
    let Some(datagram) = call.receive_answer(room, call.flags(2))? else {
        return Ok(Reply::Continue);
    };
    let mut left = &datagram.data[..];
    for (pointer, length) in pieces {
        let (piece, rest) = left.split_at(length.min(left.len()));
        call.write(pointer, piece)?;
        left = rest;
    }
    let field = |offset: usize| start + offset as u64;
    call.write_address(
        header.name.0,
        field(std::mem::offset_of!(libc::msghdr, msg_namelen)),
        &datagram.sender,
    )?;
    call.write(
        field(std::mem::offset_of!(libc::msghdr, msg_controllen)),
        &[0; 8],
    )?;
    let flags = if datagram.is_cut { libc::MSG_TRUNC } else { 0 };
    call.write(
        field(std::mem::offset_of!(libc::msghdr, msg_flags)),
        &flags.to_ne_bytes(),
    )?;
    Ok(Reply::Value(datagram.result))
}

struct Datagram {
    data: Vec<u8>,
    sender: Address,
    is_cut: bool,
    result: i64,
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
    fn receive_answer(&self, room: usize, flags: u32) -> Result<Option<Datagram>> {
        let (sockets, flags) = (&self.agent.sockets, RecvFlags::from_bits_retain(flags));
        let server = self
            .socket_inode()
            .and_then(|inode| lock(&sockets.asked).get(&inode).copied());
        let (Some(server), Some(resolver)) = (server, &self.agent.setup.network.resolver) else {
            return Ok(None);
        };
        if flags.contains(RecvFlags::ERRQUEUE) {
            return Ok(None);
        }
        let socket = self.socket()?;
        let mut data = vec![0; room.min(LONGEST_DATAGRAM)];
        let mut attempt = || {
            rustix::net::recvfrom(
                &socket.fd,
                &mut data[..],
                flags | RecvFlags::DONTWAIT | RecvFlags::TRUNC,
            )
        };
        let (copied, length, sender) =
            match socket.blocks()? && !flags.contains(RecvFlags::DONTWAIT) {
                true => self.wait_for(
                    &socket,
                    Some(PollFlags::IN),
                    socket.deadline(Timeout::Recv)?,
                    attempt,
                )?,
                false => attempt()?,
            };
        data.truncate(copied);
        let sender = sender
            .and_then(|sender| sender.try_into().ok())
            .map(canonical);
        let sender = sender.filter(|sender| *sender != resolver.address(Protocol::Udp));
        Ok(Some(Datagram {
            data,
            sender: socket.internet(sender.unwrap_or(server)),
            is_cut: length > copied,
            result: if flags.contains(RecvFlags::TRUNC) {
                length
            } else {
                copied
            } as i64,
        }))
    }
}
