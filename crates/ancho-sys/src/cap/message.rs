//! Socket calls whose addresses and control data stay as the kernel's bytes.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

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

/// `recvmsg` with `room` bytes for control data.
pub fn receive(
    socket: BorrowedFd<'_>,
    data: &mut [u8],
    room: usize,
    flags: i32,
) -> Result<Received, Errno> {
    let (mut address, mut control) = (vec![0_u8; 128], vec![0_u8; room]);
    let vector = [output(data), data.len()];
    let mut header = [
        output(&mut address[..]),
        address.len(),
        input(&vector),
        1,
        output(&mut control[..]),
        room,
        0,
    ];
    let args = [
        socket.as_raw_fd() as usize,
        output(&mut header),
        flags as usize,
    ];
    // SAFETY: `header` has the layout of `struct msghdr`, and names buffers that outlive the call.
    let length = unsafe { raw::syscall(Sysno::recvmsg, args) }?;
    address.truncate(header[1] as u32 as usize);
    control.truncate(header[5]);
    // SAFETY: the kernel made these descriptors just now. A negative one reports an error.
    let own = |fd: i32| (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) });
    let control = parse(&control)?.into_iter().map(|message| Control {
        level: message.level,
        kind: message.kind,
        bytes: message.bytes,
        descriptors: message.descriptors.into_iter().filter_map(own).collect(),
    });
    Ok(Received {
        length,
        address,
        control: control.collect(),
        flags: header[6] as i32,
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
    let vector = [input(data), data.len()];
    let name = if address.is_empty() {
        0
    } else {
        input(address)
    };
    let header = [
        name,
        address.len(),
        input(&vector),
        1,
        input(&control[..]),
        control.len(),
        0,
    ];
    // The kernel would go on reading the buffer after the call.
    let flags = flags & !libc::MSG_ZEROCOPY;
    // SAFETY: `header` has the layout of `struct msghdr`, and the kernel only reads.
    unsafe {
        raw::syscall(
            Sysno::sendmsg,
            [socket.as_raw_fd() as usize, input(&header), flags as usize],
        )
    }
}

/// `bind` to a `struct sockaddr`.
pub fn bind(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the address.
    unsafe {
        raw::syscall(
            Sysno::bind,
            [socket.as_raw_fd() as usize, input(address), address.len()],
        )
    }
    .map(drop)
}

/// `connect` to a `struct sockaddr`.
pub fn connect(socket: BorrowedFd<'_>, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the kernel only reads the address.
    unsafe {
        raw::syscall(
            Sysno::connect,
            [socket.as_raw_fd() as usize, input(address), address.len()],
        )
    }
    .map(drop)
}
