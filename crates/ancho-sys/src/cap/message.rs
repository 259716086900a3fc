//! Messages whose control data may hold descriptors.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::{Errno, socket};

const HEADER: usize = size_of::<libc::cmsghdr>();
const SCM_PIDFD: i32 = 4;

/// One control message.
#[derive(Debug)]
pub struct Control<T> {
    /// Its `cmsg_level`.
    pub level: i32,
    /// Its `cmsg_type`.
    pub kind: i32,
    /// Its data, unless that is descriptors.
    pub bytes: Vec<u8>,
    /// Its descriptors.
    pub descriptors: Vec<T>,
}

impl<T> Control<T> {
    /// The message that passes `descriptors`.
    pub fn passing(descriptors: Vec<T>) -> Control<T> {
        Control {
            level: libc::SOL_SOCKET,
            kind: libc::SCM_RIGHTS,
            bytes: Vec::new(),
            descriptors,
        }
    }
}

/// Two connected sockets that keep messages apart.
pub fn pair(flags: SocketFlags) -> Result<(OwnedFd, OwnedFd), Errno> {
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
}

/// Splits control data into messages, with descriptors as their numbers.
pub fn parse(mut control: &[u8]) -> Result<Vec<Control<i32>>, Errno> {
    let int = |bytes: &[u8]| i32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    let mut messages = Vec::new();
    while let Some((header, _)) = control.split_first_chunk::<HEADER>() {
        let length = usize::from_ne_bytes(std::array::from_fn(|index| header[index]));
        let data = control.get(HEADER..length).ok_or(Errno::INVAL)?;
        let (level, kind) = (int(&header[8..]), int(&header[12..]));
        let holds_descriptors =
            level == libc::SOL_SOCKET && matches!(kind, libc::SCM_RIGHTS | SCM_PIDFD);
        let (bytes, descriptors) = if holds_descriptors {
            (Vec::new(), data.chunks_exact(4).map(int).collect())
        } else {
            (data.to_vec(), Vec::new())
        };
        messages.push(Control {
            level,
            kind,
            bytes,
            descriptors,
        });
        control = control
            .get(length.next_multiple_of(8)..)
            .unwrap_or_default();
    }
    Ok(messages)
}

/// Joins messages into control data. The last is not padded.
pub fn encode<T>(messages: &[Control<T>], number: impl Fn(&T) -> i32) -> Vec<u8> {
    let mut control = Vec::new();
    for message in messages {
        control.resize(control.len().next_multiple_of(8), 0);
        let length = HEADER + message.bytes.len() + 4 * message.descriptors.len();
        control.extend(length.to_ne_bytes());
        control.extend(message.level.to_ne_bytes());
        control.extend(message.kind.to_ne_bytes());
        control.extend(&message.bytes);
        control.extend(
            message
                .descriptors
                .iter()
                .flat_map(|fd| number(fd).to_ne_bytes()),
        );
    }
    control
}

/// What [`receive`] got besides the data.
#[derive(Debug)]
pub struct Received {
    /// The call's result, which `MSG_TRUNC` can make larger than the buffer.
    pub length: usize,
    /// The sender's address.
    pub address: Vec<u8>,
    /// The control messages.
    pub control: Vec<Control<OwnedFd>>,
    /// The `msg_flags`.
    pub flags: i32,
}

impl Received {
    /// All the descriptors that came.
    pub fn descriptors(self) -> impl Iterator<Item = OwnedFd> {
        self.control
            .into_iter()
            .flat_map(|control| control.descriptors)
    }
}

/// Room for the control message of `count` descriptors.
pub const fn room_for(count: usize) -> usize {
    HEADER + 4 * count
}

/// `recvmsg` with `room` bytes for control data.
pub fn receive(
    socket: BorrowedFd<'_>,
    data: &mut [u8],
    room: usize,
    flags: i32,
) -> Result<Received, Errno> {
    let received = socket::receive(socket, data, room, flags)?;
    // SAFETY: the kernel made these descriptors just now. A negative one reports an error.
    let own = |fd: i32| (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) });
    let control = parse(&received.control)?
        .into_iter()
        .map(|message| Control {
            level: message.level,
            kind: message.kind,
            bytes: message.bytes,
            descriptors: message.descriptors.into_iter().filter_map(own).collect(),
        });
    Ok(Received {
        length: received.length,
        address: received.sender,
        control: control.collect(),
        flags: received.flags,
    })
}

/// `sendmsg`. An empty address is none.
pub fn send(
    socket: BorrowedFd<'_>,
    address: &[u8],
    data: &[u8],
    control: &[Control<OwnedFd>],
    flags: i32,
) -> Result<usize, Errno> {
    let control = encode(control, AsRawFd::as_raw_fd);
    socket::send(socket, address, data, &control, flags)
}
