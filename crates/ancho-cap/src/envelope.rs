//! How a limited descriptor crosses a socket.
//!
//! The kernel would deliver it with every right, so it is sent inside an envelope: a marked socket
//! whose queue holds the descriptor and its limit. The receiver's monitor, or else its copy of this
//! library, takes the descriptor out and limits it. Any other receiver holds a socket to nowhere.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::socket::send_descriptors;
use rustix::net::SocketFlags;

use crate::sys::{file, message};
use crate::{Errno, Limit};

const MARK: i32 = i32::from_be_bytes(*b"aenv");
/// An envelope that is forwarded by a monitor is wrapped again only if it was limited itself.
const DEEPEST: usize = 4;

pub(crate) fn is_envelope(fd: BorrowedFd<'_>) -> bool {
    file::low_water_mark(fd) == Ok(MARK)
}

/// An envelope that holds `fd`, unless there is no limit and `fd` itself can be sent.
pub(crate) fn seal(fd: BorrowedFd<'_>, limit: &Limit) -> Result<Option<OwnedFd>, Errno> {
    if *limit == Limit::NONE {
        return Ok(None);
    }
    let (envelope, slot) = message::pair(SocketFlags::CLOEXEC)?;
    let label = postcard::to_stdvec(limit).map_err(|_| Errno::INVAL)?;
    send_descriptors(slot, None, &label, &[fd])?;
    file::set_low_water_mark(envelope.as_fd(), MARK)?;
    Ok(Some(envelope))
}

/// The descriptor inside `fd` with its limit, or `fd` itself if it is no envelope.
pub(crate) fn open(mut fd: OwnedFd) -> Result<(OwnedFd, Limit), Errno> {
    let mut limit = Limit::NONE;
    for _ in 0..DEEPEST {
        if !is_envelope(fd.as_fd()) {
            return Ok((fd, limit));
        }
        let mut label = [0; 2048];
        // Peeking leaves it whole for a receiver that only peeked at the outer message.
        let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
        let (length, inside) = message::receive_one(fd.as_fd(), &mut label, flags)?;
        let stated = postcard::from_bytes(&label[..length]).map_err(|_| Errno::BADMSG)?;
        limit = limit.intersection(&stated);
        fd = inside.ok_or(Errno::BADMSG)?;
    }
    Err(Errno::BADMSG)
}
