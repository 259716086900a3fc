//! The messages of `<libcapsicum.h>`, which a host and its sandbox send alike.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, OwnedFd};

use ancho_cap::compartment::Channel;
use ancho_cap::{Errno, Rights};
use libc::iovec;

use crate::convert::{fill, open_descriptor, release, slice};

/// # Safety
///
/// There must be `count` descriptors at `fds`.
pub unsafe fn passed<'a>(
    fds: *const c_int,
    count: c_int,
) -> Result<Vec<(BorrowedFd<'a>, Rights)>, Errno> {
    // SAFETY: the caller vouches for them.
    let numbers = unsafe { slice(fds, usize::try_from(count).map_err(|_| Errno::INVAL)?) }?;
    numbers
        .iter()
        .map(|number| Ok((open_descriptor(*number)?, Rights::all())))
        .collect()
}

/// Hands C as many descriptors as `count` has room for, closes the rest, and sets `count`.
///
/// # Safety
///
/// There must be room for `count` descriptors at `fds`.
pub unsafe fn hand_over(descriptors: Vec<OwnedFd>, fds: *mut c_int, count: Option<&mut c_int>) {
    let Some(count) = count else { return };
    let room = if fds.is_null() {
        0
    } else {
        usize::try_from(*count).unwrap_or(0)
    };
    let numbers: Vec<c_int> = descriptors
        .into_iter()
        .take(room)
        .map(|fd| release(fd, false))
        .collect();
    // SAFETY: the caller vouches for the room.
    *count = unsafe { fill(fds, room, &numbers) } as c_int;
}

/// A call's or a reply's message: its operation, its sequence number and its pieces.
///
/// # Safety
///
/// There must be `count` valid buffers at `pieces`.
pub unsafe fn gather(
    operation: u32,
    sequence: u32,
    pieces: *const iovec,
    count: c_int,
) -> Result<Vec<u8>, Errno> {
    let mut bytes = [operation.to_ne_bytes(), sequence.to_ne_bytes()].concat();
    // SAFETY: the caller vouches for them.
    unsafe {
        for piece in slice(pieces, usize::try_from(count).map_err(|_| Errno::INVAL)?)? {
            bytes.extend(slice(piece.iov_base.cast::<u8>(), piece.iov_len)?);
        }
    }
    Ok(bytes)
}

/// # Safety
///
/// The contract of `lch_send_rights`.
pub unsafe fn send(
    channel: &Channel,
    bytes: *const u8,
    length: usize,
    flags: c_int,
    fds: *const c_int,
    count: c_int,
) -> Result<isize, Errno> {
    if flags & !libc::MSG_NOSIGNAL != 0 {
        return Err(Errno::INVAL);
    }
    // SAFETY: the caller vouches for both arrays.
    unsafe { channel.send(slice(bytes, length)?, &passed(fds, count)?) }.map(|()| length as isize)
}

/// # Safety
///
/// The contract of `lch_recv_rights`.
pub unsafe fn receive(
    channel: &mut Channel,
    buffer: *mut u8,
    room: usize,
    flags: c_int,
    fds: *mut c_int,
    count: Option<&mut c_int>,
) -> Result<isize, Errno> {
    if flags & !libc::MSG_WAITALL != 0 {
        return Err(Errno::INVAL);
    }
    channel.takes_descriptors = count.is_some();
    let message = match channel.receive() {
        Err(Errno::PIPE) => Default::default(),
        Ok(message) if message.bytes.len() > room => return Err(Errno::MSGSIZE),
        message => message?,
    };
    // SAFETY: the caller vouches for both arrays.
    unsafe {
        hand_over(message.descriptors, fds, count);
        Ok(fill(buffer, room, &message.bytes) as isize)
    }
}
