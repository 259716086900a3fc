//! Typed messages between the launcher and its own processes.

use std::os::fd::{BorrowedFd, OwnedFd};

use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) fn send(
    channel: &Channel,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> Result<(), Errno> {
    let bytes = postcard::to_allocvec(message).map_err(|_| Errno::BADMSG)?;
    channel.send(&bytes, descriptors)
}

pub(super) fn receive<T: DeserializeOwned>(channel: &Channel) -> Result<(T, Vec<OwnedFd>), Errno> {
    let message = channel.receive()?;
    let value = postcard::from_bytes(&message.bytes).map_err(|_| Errno::BADMSG)?;
    Ok((value, message.descriptors))
}
