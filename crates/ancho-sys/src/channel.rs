//! Framed messages with descriptors, over a Unix stream socket whose peer need not be trusted.
//!
//! A frame is two `u32`s, the number of bytes and the number of descriptors, and then the bytes.
//! The descriptors follow in batches, each on one byte of its own, so a message without any takes
//! no `sendmsg` or `recvmsg`. Nothing here raises `SIGPIPE` or fails with `EINTR`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::Errno;
use crate::socket::{MOST_DESCRIPTORS, receive_descriptors, send_descriptors};

/// One message.
#[derive(Debug, Default)]
pub struct Message {
    /// Its content.
    pub bytes: Vec<u8>,
    /// The descriptors that came with it, each with `FD_CLOEXEC`.
    pub descriptors: Vec<OwnedFd>,
}

/// One end of a connection. After any error the two ends are out of step, so drop it.
#[derive(Debug)]
pub struct Channel<Socket = OwnedFd> {
    socket: Socket,
    /// When sending and receiving fail with `ETIMEDOUT`. By default they never do.
    pub deadline: Option<Instant>,
    /// Receiving a longer message fails with `EMSGSIZE`. The default is 64 MiB.
    pub longest: usize,
    /// Receiving more descriptors fails with `EBADMSG`. The default is [`MOST_DESCRIPTORS`].
    pub most_descriptors: usize,
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Channel {
        Channel::over(socket)
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> OwnedFd {
        channel.socket
    }
}

impl<Socket: AsFd> AsFd for Channel<Socket> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Channel {
    /// Two connected ends, each with `FD_CLOEXEC`.
    pub fn pair() -> Result<(Channel, Channel), Errno> {
        let (kind, flags) = (SocketType::STREAM, SocketFlags::CLOEXEC);
        let (one, other) = net::socketpair(AddressFamily::UNIX, kind, flags, None)?;
        Ok((one.into(), other.into()))
    }
}

impl<Socket: AsFd> Channel<Socket> {
    /// One end, over a socket that is owned or borrowed.
    pub fn over(socket: Socket) -> Channel<Socket> {
        Channel {
            socket,
            deadline: None,
            longest: 64 << 20,
            most_descriptors: MOST_DESCRIPTORS,
        }
    }

    /// Sends one message.
    pub fn send(&self, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut frame = Vec::with_capacity(8 + bytes.len());
        for count in [bytes.len(), descriptors.len()] {
            let count = u32::try_from(count).map_err(|_| Errno::MSGSIZE)?;
            frame.extend(count.to_ne_bytes());
        }
        frame.extend(bytes);
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let sent = self.retry(PollFlags::OUT, || net::send(self, rest, flags))?;
            rest = &rest[sent..];
        }
        for batch in descriptors.chunks(MOST_DESCRIPTORS) {
            self.wait(PollFlags::OUT)?;
            self.retry(PollFlags::OUT, || send_descriptors(self, None, &[0], batch))?;
        }
        Ok(())
    }

    /// Receives one message. Fails with `EPIPE` if the other end has gone.
    pub fn receive(&self) -> Result<Message, Errno> {
        let mut header = [[0; 4]; 2];
        self.fill(header.as_flattened_mut())?;
        let [length, count] = header.map(|word| u32::from_ne_bytes(word) as usize);
        if length > self.longest {
            return Err(Errno::MSGSIZE);
        }
        if count > self.most_descriptors {
            return Err(Errno::BADMSG);
        }
        let mut bytes = vec![0; length];
        self.fill(&mut bytes)?;
        let mut descriptors = Vec::new();
        while descriptors.len() < count {
            let flags = self.receive_flags();
            let batch = self.retry(PollFlags::IN, || receive_descriptors(self, flags))?;
            if batch.len() != (count - descriptors.len()).min(MOST_DESCRIPTORS) {
                return Err(Errno::BADMSG);
            }
            descriptors.extend(batch);
        }
        Ok(Message { bytes, descriptors })
    }

    fn fill(&self, mut buffer: &mut [u8]) -> Result<(), Errno> {
        let flags = self.receive_flags();
        while !buffer.is_empty() {
            match self.retry(PollFlags::IN, || net::recv(self, &mut *buffer, flags)) {
                Ok((0, _)) | Err(Errno::CONNRESET) => return Err(Errno::PIPE),
                received => buffer = &mut buffer[received?.0..],
            }
        }
        Ok(())
    }

    /// With a deadline, all waiting is done by `poll`.
    fn receive_flags(&self) -> RecvFlags {
        match self.deadline {
            Some(_) => RecvFlags::DONTWAIT,
            None => RecvFlags::empty(),
        }
    }

    fn retry<T>(
        &self,
        events: PollFlags,
        mut call: impl FnMut() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        loop {
            match call() {
                Err(Errno::AGAIN | Errno::INTR) => self.wait(events)?,
                result => return result,
            }
        }
    }

    fn wait(&self, events: PollFlags) -> Result<(), Errno> {
        let ready = rustix::io::retry_on_intr(|| {
            let left = (self.deadline).map(|end| end.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            rustix::event::poll(&mut [PollFd::new(self, events)], timeout.as_ref())
        })?;
        if ready == 0 {
            return Err(Errno::TIMEDOUT);
        }
        Ok(())
    }
}
