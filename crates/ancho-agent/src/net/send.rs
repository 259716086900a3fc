//! `sendto`, `sendmsg` and `sendmmsg`.

use std::os::fd::AsFd;
use std::sync::LazyLock;

use ancho_policy::Rights;
use ancho_sys::Errno;
use ancho_sys::signal::Signal;
use rustix::event::PollFlags;
use rustix::net::sockopt::Timeout;

use super::address::{Address, Peer, field};
use super::calls::check_address;
use super::control::Control;
use super::internet::Route;
use super::{Network, Socket};
use crate::fs::Files;
use crate::reply::{Continue, Reply};
use crate::{Audit, Caller, Result};

/// How much of a stream is copied at a time.
const CHUNK: usize = 128 * 1024;
const LONGEST_DATAGRAM: usize = 4 << 20;

/// Where something is in the caller's memory, and its length.
type Span = (u64, usize);

/// A `struct msghdr`.
pub struct MessageHeader {
    /// The address.
    pub name: Span,
    vector: Span,
    /// The control messages.
    pub control: Span,
}

impl MessageHeader {
    /// The kernel's `UIO_MAXIOV`, which bounds a message's pieces and a call's messages.
    pub const MOST: usize = 1024;

    /// Where the `mmsghdr` with this index has its `msghdr` and its `msg_len`.
    pub fn in_vector(caller: &Caller, index: usize) -> (u64, u64) {
        let start = caller.args[1].wrapping_add((index * size_of::<libc::mmsghdr>()) as u64);
        (start, start.wrapping_add(size_of::<libc::msghdr>() as u64))
    }

    /// Copies a header from the caller.
    pub fn read(caller: &Caller, pointer: u64) -> Result<MessageHeader> {
        let [name, name_length, vector, count, control, control_length] =
            caller.read_words(pointer)?;
        let name_length = match usize::try_from(name_length as i32) {
            Ok(length) => length.min(size_of::<libc::sockaddr_storage>()),
            Err(_) if name == 0 => 0,
            Err(_) => return Err(Errno::INVAL),
        };
        Ok(MessageHeader {
            name: (name, name_length),
            vector: (vector, count as usize),
            control: (control, control_length as usize),
        })
    }

    fn has_address(&self) -> bool {
        self.name.0 != 0 && self.name.1 != 0
    }

    /// Where the data is.
    pub fn pieces(&self, caller: &Caller) -> Result<Vec<Span>> {
        if self.vector.1 > MessageHeader::MOST {
            return Err(Errno::MSGSIZE);
        }
        let mut vector = vec![0; self.vector.1 * size_of::<libc::iovec>()];
        caller.read_into(self.vector.0, &mut vector)?;
        let piece = |bytes| {
            let length = usize::try_from(isize::from_ne_bytes(field(bytes, 8)?));
            Ok((
                u64::from_ne_bytes(field(bytes, 0)?),
                length.or(Err(Errno::INVAL))?,
            ))
        };
        vector.chunks(size_of::<libc::iovec>()).map(piece).collect()
    }
}

pub(super) struct Message {
    address: Option<Result<Address>>,
    pieces: Vec<Span>,
    control: Control,
}

impl Message {
    pub(super) fn read(caller: &Caller, header: &MessageHeader) -> Result<Message> {
        let address = header
            .has_address()
            .then(|| Address::read(caller, header.name.0, header.name.1 as u64));
        Ok(Message {
            address: address.transpose()?,
            pieces: header.pieces(caller)?,
            control: Control::read(caller, header.control)?,
        })
    }

    fn length(&self) -> usize {
        let lengths = self.pieces.iter().map(|piece| piece.1);
        lengths.fold(0, usize::saturating_add)
    }

    /// Copies up to `limit` bytes of the data, after the first `skip`.
    pub(super) fn data(&self, caller: &Caller, mut skip: usize, limit: usize) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        for &(pointer, length) in &self.pieces {
            let (skipped, start) = (skip.min(length), data.len());
            skip -= skipped;
            data.resize(start + (length - skipped).min(limit - start), 0);
            if data.len() > start {
                caller.read_into(pointer.wrapping_add(skipped as u64), &mut data[start..])?;
            }
        }
        Ok(data)
    }
}

impl Network {
    /// Whether the kernel refuses every address and source route that a message may turn out to
    /// hold, so that one which seems to have no address can go on.
    fn kernel_guards_messages(&self, audit: &Audit) -> bool {
        static NO_ROUTES: LazyLock<bool> = LazyLock::new(ancho_sys::socket::refuses_source_routes);
        !audit.is_ruled && self.setup.is_guarded && *NO_ROUTES
    }

    pub(crate) fn sendto(&self, files: &Files) -> Result<Reply> {
        let caller = files.caller;
        let address = match caller.flags(5) {
            0 => None,
            _ => Some(Address::read(caller, caller.args[4], caller.args[5])?),
        };
        if matches!(&address, Some(Ok(address)) if self.leaves_to_kernel(files.audit, address)) {
            return Ok(Reply::Continue(Continue::LandlockDecides));
        }
        let message = Message {
            address,
            pieces: vec![(caller.args[1], caller.args[2] as usize)],
            control: Control::default(),
        };
        let sent = self.send(files, &Socket::fetch(caller)?, message, caller.int(3))?;
        Ok(Reply::Value(sent as i64))
    }

    pub(crate) fn sendmsg(&self, files: &Files) -> Result<Reply> {
        let caller = files.caller;
        let header = MessageHeader::read(caller, caller.args[1])?;
        if !header.has_address() && self.kernel_guards_messages(files.audit) {
            return Ok(Reply::Continue(Continue::LandlockDecides));
        }
        let socket = Socket::fetch(caller)?;
        let message = Message::read(caller, &header)?;
        let sent = self.send(files, &socket, message, caller.int(2))?;
        Ok(Reply::Value(sent as i64))
    }

    pub(crate) fn sendmmsg(&self, files: &Files) -> Result<Reply> {
        let caller = files.caller;
        let count = (caller.flags(2) as usize).min(MessageHeader::MOST);
        let header = |index| MessageHeader::read(caller, MessageHeader::in_vector(caller, index).0);
        let has_no_address = |index| header(index).is_ok_and(|header| !header.has_address());
        if self.kernel_guards_messages(files.audit) && (0..count).all(has_no_address) {
            return Ok(Reply::Continue(Continue::LandlockDecides));
        }
        let socket = Socket::fetch(caller)?;
        let send_whole = |index| {
            let message = Message::read(caller, &header(index)?)?;
            let length = message.length();
            let sent = self.send(files, &socket, message, caller.int(3))?;
            caller.write(
                MessageHeader::in_vector(caller, index).1,
                &(sent as u32).to_ne_bytes(),
            )?;
            Ok(sent == length)
        };
        for index in 0..count {
            match send_whole(index) {
                Ok(true) => {}
                Ok(false) => return Ok(Reply::Value(index as i64 + 1)),
                Err(errno) if index == 0 => return Err(errno),
                Err(_) => return Ok(Reply::Value(index as i64)),
            }
        }
        Ok(Reply::Value(count as i64))
    }

    fn send(
        &self,
        files: &Files,
        socket: &Socket,
        mut message: Message,
        flags: i32,
    ) -> Result<usize> {
        let caller = files.caller;
        let peer = self.recipient(files, socket, message.address.take())?;
        if socket.kind == libc::SOCK_STREAM {
            let result = send_stream(caller, socket, &message, flags);
            if result == Err(Errno::PIPE) && flags & libc::MSG_NOSIGNAL == 0 {
                caller.raise(Signal::PIPE)?;
            }
            return result;
        }
        let data = message.data(caller, 0, LONGEST_DATAGRAM + 1)?;
        if data.len() > LONGEST_DATAGRAM {
            return Err(Errno::MSGSIZE);
        }
        let address = peer.as_ref().map_or(Vec::new(), |it| it.address.bytes());
        let control = &message.control.bytes;
        send_once(caller, socket, &address, &data, control, flags)
    }

    /// Decides on the address of a message. `None` means the socket's peer.
    fn recipient(
        &self,
        files: &Files,
        socket: &Socket,
        address: Option<Result<Address>>,
    ) -> Result<Option<Peer>> {
        let address = match (address, socket.family, socket.kind) {
            (Some(Ok(Address::Netlink { port, groups })), ..) => {
                self.connect_netlink(files.audit, socket, port, groups)?;
                return Ok(None);
            }
            (Some(Ok(Address::Unspecified(v4))), libc::AF_INET, libc::SOCK_DGRAM) => {
                Some(Address::Internet(v4.ok_or(Errno::INVAL)?.into()))
            }
            // IPv6 takes `AF_UNSPEC` for no address at all.
            (Some(Ok(Address::Unspecified(_))), libc::AF_INET6, libc::SOCK_DGRAM) => None,
            (Some(address), _, libc::SOCK_DGRAM) => Some(address?),
            (Some(_), libc::AF_UNIX, libc::SOCK_STREAM) => {
                let peer = rustix::net::getpeername(&socket.fd);
                return Err(peer.map_or(Errno::OPNOTSUPP, |_| Errno::ISCONN));
            }
            // Other kinds of socket send to their peer, whatever the message says.
            _ => None,
        };
        match address {
            None => check_address(files.audit, None).map(|()| None),
            Some(Address::Internet(address)) => {
                let Route::Direct(address) =
                    self.route(files.audit, socket, address, Rights::SEND)?
                else {
                    return Err(Errno::OPNOTSUPP);
                };
                // The port must be on record before a server can answer to it.
                if self.setup.policy.loopback && socket.local_address()?.port() == 0 {
                    socket.bind(&socket.internet(socket.local_address()?))?;
                }
                self.expect_replies(socket);
                Ok(Some(socket.internet(address).into()))
            }
            Some(address) => self
                .unix_peer(files, socket, address, Rights::SEND)
                .map(Some),
        }
    }
}

fn send_stream(caller: &Caller, socket: &Socket, message: &Message, flags: i32) -> Result<usize> {
    let total = message.length();
    let (mut sent, mut control) = (0, &message.control.bytes[..]);
    loop {
        // Only the last byte of all is urgent.
        let is_last = total - sent <= CHUNK;
        let flags = if is_last {
            flags
        } else {
            flags & !libc::MSG_OOB
        };
        let data = message.data(caller, sent, CHUNK);
        match data.and_then(|data| send_once(caller, socket, &[], &data, control, flags)) {
            Ok(length) if length > 0 && sent + length < total => sent += length,
            Ok(length) => return Ok(sent + length),
            Err(_) if sent > 0 => return Ok(sent),
            Err(errno) => return Err(errno),
        }
        control = &[];
    }
}

fn send_once(
    caller: &Caller,
    socket: &Socket,
    address: &[u8],
    data: &[u8],
    control: &[u8],
    flags: i32,
) -> Result<usize> {
    let quiet = flags | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    let attempt = || ancho_sys::socket::send(socket.fd.as_fd(), address, data, control, quiet);
    match attempt() {
        Err(Errno::AGAIN) if flags & libc::MSG_DONTWAIT == 0 && socket.blocks()? => {
            // `poll` finds the socket ready at once if it is the named recipient that has no room.
            let events = address.is_empty().then_some(PollFlags::OUT);
            socket.wait_for(caller, events, socket.deadline(Timeout::Send)?, attempt)
        }
        result => result,
    }
}
