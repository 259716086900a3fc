//! The caller's own socket, while the agent holds it.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use ancho_policy::{Protocol, Rights};
use ancho_sys::Errno;
use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto};

use super::address::{Address, canonical, in_family};
use crate::Result;
use crate::call::{Call, Reply};
use crate::transport::INTERRUPTED;

/// The second argument of `socket`.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub(super) kind: i32,
    flags: i32,
}

impl From<i32> for Kind {
    fn from(argument: i32) -> Kind {
        let flags = argument & (libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        Kind {
            kind: argument & !flags,
            flags,
        }
    }
}

impl Kind {
    /// Ends the call with the new socket `fd`, which gets the flags.
    pub(super) fn hand_over(self, fd: OwnedFd) -> Result<Reply> {
        rustix::io::ioctl_fionbio(&fd, self.flags & libc::SOCK_NONBLOCK != 0)?;
        Ok(Reply::Descriptor {
            fd,
            close_on_exec: self.flags & libc::SOCK_CLOEXEC != 0,
        })
    }
}

pub(super) struct Socket {
    pub(super) fd: OwnedFd,
    pub(super) family: i32,
    pub(super) kind: i32,
}

impl Socket {
    /// A socket of the agent's own.
    pub(super) fn new(family: i32, kind: i32) -> Result<Socket> {
        let domain = AddressFamily::from_raw(family as u16);
        let fd = rustix::net::socket_with(
            domain,
            SocketType::from_raw(kind as u32),
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok(Socket { fd, family, kind })
    }

    pub(super) fn is_unix(&self) -> bool {
        self.family == libc::AF_UNIX
    }

    /// No policy speaks of any other protocol, which only a socket from outside can have.
    pub(super) fn protocol(&self) -> Result<Protocol> {
        let is_internet = matches!(self.family, libc::AF_INET | libc::AF_INET6);
        match (is_internet, self.kind, sockopt::socket_protocol(&self.fd)?) {
            (true, libc::SOCK_STREAM, Some(ipproto::TCP)) => Ok(Protocol::Tcp),
            (true, libc::SOCK_DGRAM, Some(ipproto::UDP)) => Ok(Protocol::Udp),
            _ if self.is_unix() => Err(Errno::INVAL),
            _ => Err(Errno::ACCESS),
        }
    }

    /// Whether this is an IPv6 socket that takes IPv4 as well.
    pub(super) fn is_dual_stack(&self) -> bool {
        self.family == libc::AF_INET6 && sockopt::ipv6_v6only(&self.fd) == Ok(false)
    }

    pub(super) fn inode(&self) -> Result<u64> {
        Ok(rustix::fs::fstat(&self.fd)?.st_ino)
    }

    pub(super) fn local_address(&self) -> Result<SocketAddr> {
        rustix::net::getsockname(&self.fd)?
            .try_into()
            .map(canonical)
    }

    pub(super) fn internet(&self, address: SocketAddr) -> Address {
        in_family(self.family, address)
    }

    pub(super) fn bind(&self, address: &Address) -> Result<()> {
        ancho_sys::socket::bind(self.fd.as_fd(), &address.bytes())
    }

    pub(super) fn blocks(&self) -> Result<bool> {
        Ok(!rustix::fs::fcntl_getfl(&self.fd)?.contains(OFlags::NONBLOCK))
    }

    /// When a call that starts now is to give up.
    pub(super) fn deadline(&self, direction: Timeout) -> Result<Option<Instant>> {
        let limit = sockopt::socket_timeout(&self.fd, direction)?;
        Ok(limit.and_then(|limit| Instant::now().checked_add(limit)))
    }
}

impl Call<'_> {
    /// The socket in argument 0.
    pub(super) fn socket(&self) -> Result<Socket> {
        let fd = self.fetch(self.int(0))?;
        Ok(Socket {
            family: sockopt::socket_domain(&fd)?.as_raw().into(),
            kind: sockopt::socket_type(&fd)?.as_raw() as i32,
            fd,
        })
    }

    pub(super) fn factory_allows(&self, socket: &Socket, wanted: Rights) -> bool {
        self.network()
            .factory_allows(socket.family, socket.kind, wanted)
    }

    /// Repeats `attempt` while it gives `EAGAIN`, which is also the result at the deadline.
    pub(super) fn wait_for<T>(
        &self,
        socket: &Socket,
        events: Option<PollFlags>,
        deadline: Option<Instant>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let watched = events.map(|events| (socket.fd.as_fd(), events));
        let result = self.block_on(watched, || match attempt() {
            Err(Errno::AGAIN) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                Ok(None)
            }
            result => result.map(Some),
        });
        match result {
            // A call with a time limit is never restarted, whatever the handler asks.
            Err(INTERRUPTED) if deadline.is_some() => Err(Errno::INTR),
            result => result?.ok_or(Errno::AGAIN),
        }
    }

    /// Connects as the kernel would for the caller: a socket that blocks is waited for.
    pub(super) fn connect_to(&self, socket: &Socket, address: &Address) -> Result<()> {
        let (fd, address) = (socket.fd.as_fd(), address.bytes());
        if socket.kind == libc::SOCK_DGRAM || !socket.blocks()? {
            return ancho_sys::socket::connect(fd, &address);
        }
        // A Unix socket that waits for room in a backlog has no event to announce it.
        let events = (!socket.is_unix()).then_some(PollFlags::OUT);
        let connected = self.wait_for(socket, events, socket.deadline(Timeout::Send)?, || {
            rustix::io::ioctl_fionbio(fd, true)?;
            let result = ancho_sys::socket::connect(fd, &address);
            rustix::io::ioctl_fionbio(fd, false)?;
            match result {
                Err(Errno::INPROGRESS | Errno::ALREADY) => Err(Errno::AGAIN),
                result => result,
            }
        });
        match connected {
            Err(Errno::AGAIN) if !socket.is_unix() => Err(Errno::INPROGRESS),
            result => result,
        }
    }
}
