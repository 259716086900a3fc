//! `sendto`, `sendmsg` and `sendmmsg`.

use std::os::fd::AsFd;
use std::sync::LazyLock;

use ancho_policy::Rights;
use ancho_sys::Errno;
use ancho_sys::signal::Signal;
use rustix::event::PollFlags;
use rustix::net::sockopt::Timeout;

use super::address::{Address, field};
use super::calls::Peer;
use super::control::Control;
use super::internet::Route;
use super::socket::Socket;
use crate::Result;
use crate::call::{Call, Reply};

/// How much of a stream is copied at a time.
const CHUNK: usize = 128 * 1024;
const LONGEST_DATAGRAM: usize = 4 << 20;
/// The kernel's `UIO_MAXIOV`, which bounds the messages of one call too.
pub(super) const MOST_PIECES: usize = 1024;

/// Where something is in the caller's memory, and its length.
type Span = (u64, usize);

pub(super) fn total_length(pieces: &[Span]) -> usize {
    pieces
        .iter()
        .map(|piece| piece.1)
        .fold(0, usize::saturating_add)
}

/// A `struct msghdr`.
pub(super) struct Header {
    pub(super) name: Span,
    vector: Span,
    pub(super) control: Span,
}

impl Header {
    pub(super) fn read(call: &Call, pointer: u64) -> Result<Header> {
        let [name, name_length, vector, count, control, control_length] =
            call.read_words(pointer)?;
        let name_length = match usize::try_from(name_length as i32) {
            Ok(length) => length.min(size_of::<libc::sockaddr_storage>()),
            Err(_) if name == 0 => 0,
            Err(_) => return Err(Errno::INVAL),
        };
        Ok(Header {
            name: (name, name_length),
            vector: (vector, count as usize),
            control: (control, control_length as usize),
        })
    }

    fn has_address(&self) -> bool {
        self.name.0 != 0 && self.name.1 != 0
    }

    pub(super) fn pieces(&self, call: &Call) -> Result<Vec<Span>> {
        if self.vector.1 > MOST_PIECES {
            return Err(Errno::MSGSIZE);
        }
        let mut vector = vec![0; self.vector.1 * size_of::<libc::iovec>()];
        call.read_into(self.vector.0, &mut vector)?;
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
    pub(super) fn read(call: &Call, header: &Header) -> Result<Message> {
        let address = header
            .has_address()
            .then(|| call.read_recipient(header.name.0, header.name.1 as u64));
        Ok(Message {
            address: address.transpose()?,
            pieces: header.pieces(call)?,
            control: Control::read(call, header.control)?,
        })
    }

    /// Copies up to `limit` bytes of the data, after the first `skip`.
    pub(super) fn data(&self, call: &Call, mut skip: usize, limit: usize) -> Result<Vec<u8>> {
        let mut data = Vec::new();
        for &(pointer, length) in &self.pieces {
            let (skipped, start) = (skip.min(length), data.len());
            skip -= skipped;
            data.resize(start + (length - skipped).min(limit - start), 0);
            if data.len() > start {
                call.read_into(pointer.wrapping_add(skipped as u64), &mut data[start..])?;
            }
        }
        Ok(data)
    }
}

/// Whether the kernel refuses every address, and every detour, that a message may turn out to hold.
fn kernel_guards_messages(call: &Call) -> bool {
    static HAS_NO_DETOURS: LazyLock<bool> = LazyLock::new(ancho_sys::socket::refuses_source_routes);
    !call.ruling.is_on_addresses() && call.agent.setup.network.is_guarded && *HAS_NO_DETOURS
}

pub(crate) fn sendto(call: &Call) -> Result<Reply> {
    let address = (call.flags(5) != 0)
        .then(|| call.read_recipient(call.args[4], call.args[5]))
        .transpose()?;
    if matches!(&address, Some(Ok(address)) if call.leaves_to_kernel(address)) {
        return Ok(Reply::Continue);
    }
    let message = Message {
        address,
        pieces: vec![(call.args[1], call.args[2] as usize)],
        control: Control::default(),
    };
    Ok(Reply::Value(
        call.send(&call.socket()?, message, call.int(3))? as i64,
    ))
}

pub(crate) fn sendmsg(call: &Call) -> Result<Reply> {
    let header = Header::read(call, call.args[1])?;
    if !header.has_address() && kernel_guards_messages(call) {
        return Ok(Reply::Continue);
    }
    let socket = call.socket()?;
    Ok(Reply::Value(
        call.send(&socket, Message::read(call, &header)?, call.int(2))? as i64,
    ))
}

pub(crate) fn sendmmsg(call: &Call) -> Result<Reply> {
    let count = (call.flags(2) as usize).min(MOST_PIECES);
    let start =
        |index: usize| call.args[1].wrapping_add((index * size_of::<libc::mmsghdr>()) as u64);
    let is_plain =
        |index| Header::read(call, start(index)).is_ok_and(|header| !header.has_address());
    if kernel_guards_messages(call) && (0..count).all(is_plain) {
        return Ok(Reply::Continue);
    }
    let socket = call.socket()?;
    let send = |index| {
        let message = Message::read(call, &Header::read(call, start(index))?)?;
        let length = total_length(&message.pieces);
        let sent = call.send(&socket, message, call.int(3))?;
        let result = start(index).wrapping_add(size_of::<libc::msghdr>() as u64);
        call.write(result, &(sent as u32).to_ne_bytes())
            .map(|()| sent == length)
    };
    for index in 0..count {
        match send(index) {
            Ok(true) => {}
            Ok(false) => return Ok(Reply::Value(index as i64 + 1)),
            Err(errno) if index == 0 => return Err(errno),
            Err(_) => return Ok(Reply::Value(index as i64)),
        }
    }
    Ok(Reply::Value(count as i64))
}

impl Call<'_> {
    /// Decides on the address of a message. `None` means the socket's peer.
    fn addressee(&self, socket: &Socket, address: Option<Result<Address>>) -> Result<Option<Peer>> {
        let is_datagram_of = |family| (socket.family, socket.kind) == (family, libc::SOCK_DGRAM);
        Ok(match address {
            Some(Ok(Address::Netlink { port, groups })) => {
                self.address_stand_in(socket, port, groups).map(|()| None)?
            }
            Some(Ok(Address::Unspecified(v4))) if is_datagram_of(libc::AF_INET) => {
                let address = Address::Internet(v4.ok_or(Errno::INVAL)?.into());
                Some(self.recipient(socket, address)?)
            }
            // IPv6 takes it for no address at all.
            Some(Ok(Address::Unspecified(_))) if is_datagram_of(libc::AF_INET6) => {
                self.consult_on_address(|| None).map(|()| None)?
            }
            Some(address) if socket.kind == libc::SOCK_DGRAM => {
                Some(self.recipient(socket, address?)?)
            }
            Some(_) if socket.is_unix() && socket.kind == libc::SOCK_STREAM => {
                let peer = rustix::net::getpeername(&socket.fd);
                return Err(peer.map_or(Errno::OPNOTSUPP, |_| Errno::ISCONN));
            }
            // Other kinds of socket send to their peer, whatever the message says.
            _ => self.consult_on_address(|| None).map(|()| None)?,
        })
    }

    fn send(&self, socket: &Socket, mut message: Message, flags: i32) -> Result<usize> {
        let peer = self.addressee(socket, message.address.take())?;
        let address = peer
            .as_ref()
            .map(|peer| peer.address.bytes())
            .unwrap_or_default();
        let result = match socket.kind {
            libc::SOCK_STREAM => self.send_stream(socket, &message, flags),
            _ => match message.data(self, 0, LONGEST_DATAGRAM + 1)? {
                data if data.len() > LONGEST_DATAGRAM => Err(Errno::MSGSIZE),
                data => self.send_once(socket, &address, &data, &message.control.bytes, flags),
            },
        };
        if result == Err(Errno::PIPE)
            && socket.kind == libc::SOCK_STREAM
            && flags & libc::MSG_NOSIGNAL == 0
        {
            self.raise(Signal::PIPE)?;
        }
        result
    }

    fn recipient(&self, socket: &Socket, address: Address) -> Result<Peer> {
        let file = self.find_socket_file(&address)?;
        self.consult_on_address(|| self.described(socket, &address, file.as_ref()))?;
        let Address::Internet(address) = address else {
            return self.unix_peer(socket, address, file, Rights::SEND);
        };
        let Route::Direct(address) = self.route(socket, address, Rights::SEND)? else {
            return Err(Errno::OPNOTSUPP);
        };
        // The port must be on record before a server can answer to it.
        if self.network().loopback && socket.local_address()?.port() == 0 {
            socket.bind(&socket.internet(socket.local_address()?))?;
        }
        self.expect_replies(socket);
        Ok(address.into())
    }

    fn send_stream(&self, socket: &Socket, message: &Message, flags: i32) -> Result<usize> {
        let total = total_length(&message.pieces);
        let mut sent = 0;
        loop {
            let control = if sent == 0 {
                &message.control.bytes[..]
            } else {
                &[]
            };
            // Only the last byte of all is urgent.
            let flags = match total - sent > CHUNK {
                true => flags & !libc::MSG_OOB,
                false => flags,
            };
            let data = message.data(self, sent, CHUNK);
            match data.and_then(|data| self.send_once(socket, &[], &data, control, flags)) {
                Ok(length) if length > 0 && sent + length < total => sent += length,
                Ok(length) => return Ok(sent + length),
                Err(_) if sent > 0 => return Ok(sent),
                Err(errno) => return Err(errno),
            }
        }
    }

    fn send_once(
        &self,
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
                // A socket is ready at once if it is the named recipient that has no room.
                let events = address.is_empty().then_some(PollFlags::OUT);
                self.wait_for(socket, events, socket.deadline(Timeout::Send)?, attempt)
            }
            result => result,
        }
    }
}
