//! `recvmsg` that owns the descriptors which arrive.

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use ancho_sys::socket::{self, ControlMessage, Received};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::Errno;

const SCM_PIDFD: i32 = 4;

/// Two connected sockets that keep messages apart.
pub fn pair(flags: SocketFlags) -> Result<(OwnedFd, OwnedFd), Errno> {
    rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
}

/// The descriptor numbers in a control message, or `None` if its type holds no descriptors.
pub fn numbers(message: &ControlMessage<'_>) -> Option<Vec<RawFd>> {
    if message.level != libc::SOL_SOCKET || !matches!(message.kind, libc::SCM_RIGHTS | SCM_PIDFD) {
        return None;
    }
    let words = message.data.as_chunks().0.iter();
    Some(words.map(|word| RawFd::from_ne_bytes(*word)).collect())
}

/// `recvmsg` with `room` bytes for control data. Returns the descriptors in that too, in order.
pub fn receive(
    socket: BorrowedFd<'_>,
    data: &mut [u8],
    room: usize,
    flags: i32,
) -> Result<(Received, Vec<OwnedFd>), Errno> {
    let received = socket::receive(socket, data, room, flags)?;
    let mut descriptors = Vec::new();
    for message in socket::parse_control(&received.control)? {
        // A negative number reports an error.
        for number in numbers(&message)
            .into_iter()
            .flatten()
            .filter(|fd| *fd >= 0)
        {
            // SAFETY: the kernel made this descriptor just now, and nothing else owns it.
            descriptors.push(unsafe { OwnedFd::from_raw_fd(number) });
        }
    }
    Ok((received, descriptors))
}

/// Receives a message with at most one descriptor. Returns its length and that descriptor.
pub fn receive_one(
    socket: BorrowedFd<'_>,
    data: &mut [u8],
    flags: i32,
) -> Result<(usize, Option<OwnedFd>), Errno> {
    let room = size_of::<libc::cmsghdr>() + size_of::<RawFd>();
    let (received, mut descriptors) = receive(socket, data, room, flags | libc::MSG_CMSG_CLOEXEC)?;
    Ok((received.length, descriptors.pop()))
}
