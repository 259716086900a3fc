//! Messages with descriptors, between processes that need not trust each other.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use ancho_sys::cap::message::{self, Control};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::{Errno, Limit, Rights, confine, envelope};

/// The most descriptors in one message.
pub const MOST_DESCRIPTORS: usize = 253;
/// The longest message that a new channel accepts.
pub const LONGEST: usize = 64 << 20;

/// One message.
#[derive(Debug, Default)]
pub struct Message {
    /// Its content.
    pub bytes: Vec<u8>,
    /// The descriptors that came with it, each with the rights that its sender left it.
    pub descriptors: Vec<OwnedFd>,
}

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
        let (one, other) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((one.into(), other.into()))
    }

    /// Sends a message. The receiver gets each descriptor with at most the rights beside it, and
    /// the sender's own stay as they are.
    pub fn send(
        &self,
        bytes: &[u8],
        descriptors: &[(BorrowedFd<'_>, Rights)],
    ) -> Result<(), Errno> {
        let length = u32::try_from(bytes.len()).map_err(|_| Errno::MSGSIZE)?;
        if descriptors.len() > MOST_DESCRIPTORS {
            return Err(Errno::MSGSIZE);
        }
        let seal = |(fd, rights): &(BorrowedFd<'_>, Rights)| {
            envelope::seal(
                rustix::io::fcntl_dupfd_cloexec(fd, 0)?,
                &Limit::from(*rights),
            )
        };
        let control = [Control::passing(
            descriptors.iter().map(seal).collect::<Result<_, _>>()?,
        )];
        let frame = [&length.to_ne_bytes()[..], &[descriptors.len() as u8], bytes].concat();
        let flags = SendFlags::NOSIGNAL | SendFlags::from_bits_retain(self.waiting_flag());
        let mut rest = &frame[..];
        while !rest.is_empty() {
            rest = &rest
                [self.when_ready(PollFlags::OUT, || rustix::net::send(self, rest, flags))?..];
        }
        // On a byte of their own, so that a plain message needs no call that the monitor makes.
        if !descriptors.is_empty() {
            self.when_ready(PollFlags::OUT, || {
                message::send(self.as_fd(), &[], &[0], &control, flags.bits() as i32)
            })?;
        }
        Ok(())
    }

    /// Receives a message. Fails with `EPIPE` if the other end has gone.
    pub fn receive(&self) -> Result<Message, Errno> {
        let mut message = self.receive_sealed()?;
        message
            .descriptors
            .iter_mut()
            .try_for_each(confine::adopt)?;
        Ok(message)
    }

    /// The same, leaving limited descriptors in their envelopes.
    pub(crate) fn receive_sealed(&self) -> Result<Message, Errno> {
        let mut header = [0; 5];
        self.fill(&mut header)?;
        let [a, b, c, d, count] = header;
        let length = u32::from_ne_bytes([a, b, c, d]) as usize;
        if length > self.longest {
            return Err(Errno::MSGSIZE);
        }
        if count > 0 && !self.takes_descriptors {
            return Err(Errno::BADMSG);
        }
        let mut bytes = vec![0; length];
        self.fill(&mut bytes)?;
        let descriptors = if count == 0 {
            Vec::new()
        } else {
            self.descriptors(count.into())?
        };
        Ok(Message { bytes, descriptors })
    }

    fn descriptors(&self, count: usize) -> Result<Vec<OwnedFd>, Errno> {
        let flags = libc::MSG_CMSG_CLOEXEC | self.waiting_flag() as i32;
        let received = self.when_ready(PollFlags::IN, || {
            message::receive(self.as_fd(), &mut [0], message::room_for(count), flags)
        })?;
        let descriptors: Vec<OwnedFd> = received.descriptors().collect();
        if descriptors.len() != count {
            return Err(Errno::BADMSG);
        }
        Ok(descriptors)
    }

    fn fill(&self, mut buffer: &mut [u8]) -> Result<(), Errno> {
        let flags = RecvFlags::from_bits_retain(self.waiting_flag());
        while !buffer.is_empty() {
            match self.when_ready(PollFlags::IN, || {
                rustix::net::recv(self, &mut *buffer, flags).map(|(length, _)| length)
            }) {
                Ok(0) | Err(Errno::CONNRESET) => return Err(Errno::PIPE),
                length => buffer = &mut buffer[length?..],
            }
        }
        Ok(())
    }

    fn waiting_flag(&self) -> u32 {
        self.deadline.map_or(0, |_| libc::MSG_DONTWAIT as u32)
    }

    fn when_ready<T>(
        &self,
        events: PollFlags,
        mut call: impl FnMut() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        loop {
            match call() {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => return result,
            }
            let left = self
                .deadline
                .map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            match rustix::event::poll(&mut [PollFd::new(self, events)], timeout.as_ref()) {
                Ok(0) => return Err(Errno::TIMEDOUT),
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno),
            }
        }
    }
}
