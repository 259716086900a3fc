//! Messages whose descriptors keep their limits, between processes that need not trust each other.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use ancho_sys::channel::Channel as Framed;
pub use ancho_sys::channel::Message;

use crate::{Errno, Limit, Rights, confine, envelope};

/// The most descriptors in one message.
pub const MOST_DESCRIPTORS: usize = 253;
/// The longest message that a new channel accepts.
pub const LONGEST: usize = 64 << 20;

/// One end of a connection. After an error in a message, nothing more can be trusted to arrive.
#[derive(Debug)]
pub struct Channel {
    socket: OwnedFd,
    /// When sending and receiving fail with `ETIMEDOUT`.
    pub deadline: Option<Instant>,
    /// A longer message fails with `EMSGSIZE`.
    pub longest: usize,
    /// Unless this is set, a message with descriptors fails with `EBADMSG`. Taking one that its
    /// sender has limited starts this process's monitor, as limiting it here would.
    pub takes_descriptors: bool,
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Channel {
        Channel {
            socket,
            deadline: None,
            longest: LONGEST,
            takes_descriptors: true,
        }
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> OwnedFd {
        channel.socket
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Channel {
    /// Two connected ends.
    pub fn pair() -> Result<(Channel, Channel), Errno> {
        let (one, other) = Framed::pair()?;
        Ok((OwnedFd::from(one).into(), OwnedFd::from(other).into()))
    }

    fn framed(&self) -> Framed<BorrowedFd<'_>> {
        let mut framed = Framed::over(self.as_fd());
        framed.deadline = self.deadline;
        framed.longest = self.longest;
        if !self.takes_descriptors {
            framed.most_descriptors = 0;
        }
        framed
    }

    /// Sends a message. The receiver gets each descriptor with at most the rights beside it, and
    /// the sender's own stay as they are.
    pub fn send(
        &self,
        bytes: &[u8],
        descriptors: &[(BorrowedFd<'_>, Rights)],
    ) -> Result<(), Errno> {
        if descriptors.len() > MOST_DESCRIPTORS {
            return Err(Errno::MSGSIZE);
        }
        let mut envelopes = Vec::new();
        for (fd, rights) in descriptors {
            envelopes.push((*fd, envelope::seal(*fd, &Limit::from(*rights))?));
        }
        let sealed: Vec<_> = envelopes
            .iter()
            .map(|(fd, envelope)| envelope.as_ref().map_or(*fd, AsFd::as_fd))
            .collect();
        self.framed().send(bytes, &sealed)
    }

    /// Receives a message, each of whose descriptors has the rights that its sender left it. Fails
    /// with `EPIPE` if the other end has gone.
    pub fn receive(&self) -> Result<Message, Errno> {
        let mut message = self.receive_sealed()?;
        for fd in &mut message.descriptors {
            confine::adopt(fd)?;
        }
        Ok(message)
    }

    /// Receives a message, and leaves its limited descriptors in their envelopes.
    pub(crate) fn receive_sealed(&self) -> Result<Message, Errno> {
        self.framed().receive()
    }
}
