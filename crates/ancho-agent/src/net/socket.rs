//! A socket that the agent holds: the caller's own, or a new one.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use ancho_policy::Protocol;
use ancho_sys::Errno;
use rustix::event::PollFlags;
use rustix::fs::OFlags;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, ipproto};

use super::address::{Address, canonical};
use crate::intercept::INTERRUPTED;
use crate::{Caller, Result};

/// A socket, with what never changes about it.
#[derive(Debug)]
pub struct Socket {
    /// The agent's descriptor for it.
    pub fd: OwnedFd,
    /// Its `SO_DOMAIN`.
    pub family: i32,
    /// Its `SO_TYPE`.
    pub kind: i32,
}

impl Socket {
    /// Makes a socket in the host's network namespace.
    pub fn new(family: i32, kind: i32, protocol: u32) -> Result<Socket> {
        let fd = net::socket_with(
            AddressFamily::from_raw(family as u16),
            SocketType::from_raw(kind as u32),
            SocketFlags::CLOEXEC,
            NonZeroU32::new(protocol).map(net::Protocol::from_raw),
        )?;
        Ok(Socket { fd, family, kind })
    }

    /// The caller's socket in argument 0.
    pub fn fetch(caller: &Caller) -> Result<Socket> {
        let fd = caller.fetch(caller.int(0))?;
        Ok(Socket {
            family: sockopt::socket_domain(&fd)?.as_raw().into(),
            kind: sockopt::socket_type(&fd)?.as_raw() as i32,
            fd,
        })
    }

    /// The inode of the socket in argument 0, without fetching it. Another thread may replace that
    /// descriptor at any time, so nothing may be granted on the strength of this.
    pub fn peek_inode(caller: &Caller) -> Option<u64> {
        let link = format!("/proc/{}/fd/{}", caller.thread, caller.int(0));
        let text = rustix::fs::readlink(link, Vec::new()).ok()?;
        let number = text.to_str().ok()?.strip_prefix("socket:[")?;
        number.strip_suffix(']')?.parse().ok()
    }

    pub(super) fn is_unix(&self) -> bool {
        self.family == libc::AF_UNIX
    }

    /// TCP or UDP. No policy grants another protocol, which only a socket from outside can have.
    pub fn protocol(&self) -> Result<Protocol> {
        let is_internet = matches!(self.family, libc::AF_INET | libc::AF_INET6);
        match (is_internet, self.kind, sockopt::socket_protocol(&self.fd)?) {
            (true, libc::SOCK_STREAM, Some(ipproto::TCP)) => Ok(Protocol::Tcp),
            (true, libc::SOCK_DGRAM, Some(ipproto::UDP)) => Ok(Protocol::Udp),
            _ if self.is_unix() => Err(Errno::INVAL),
            _ => Err(Errno::ACCESS),
        }
    }

    /// Whether this is an IPv6 socket that takes IPv4 as well.
    pub fn is_dual_stack(&self) -> bool {
        self.family == libc::AF_INET6 && sockopt::ipv6_v6only(&self.fd) == Ok(false)
    }

    /// Its inode number.
    pub fn inode(&self) -> Result<u64> {
        Ok(rustix::fs::fstat(&self.fd)?.st_ino)
    }

    /// The result of `getsockname`, as IPv4 if it is IPv4-mapped.
    pub fn local_address(&self) -> Result<SocketAddr> {
        net::getsockname(&self.fd)?.try_into().map(canonical)
    }

    /// `address` as this socket's family writes it.
    pub fn internet(&self, mut address: SocketAddr) -> Address {
        if let (IpAddr::V4(v4), libc::AF_INET6) = (address.ip(), self.family) {
            address.set_ip(v4.to_ipv6_mapped().into());
        }
        Address::Internet(address)
    }

    /// Binds it, with no check.
    pub fn bind(&self, address: &Address) -> Result<()> {
        ancho_sys::socket::bind(self.fd.as_fd(), &address.bytes())
    }

    /// Whether `O_NONBLOCK` is clear.
    pub fn blocks(&self) -> Result<bool> {
        Ok(!rustix::fs::fcntl_getfl(&self.fd)?.contains(OFlags::NONBLOCK))
    }

    /// When the program's own timeout, `SO_SNDTIMEO` or `SO_RCVTIMEO`, ends a call that starts now.
    pub fn deadline(&self, direction: Timeout) -> Result<Option<Instant>> {
        let limit = sockopt::socket_timeout(&self.fd, direction)?;
        Ok(limit.and_then(|limit| Instant::now().checked_add(limit)))
    }

    /// Repeats `attempt` while it gives `EAGAIN`, which is also the result at the deadline of the
    /// program's own timeout. A signal for the caller ends the wait.
    pub fn wait_for<T>(
        &self,
        caller: &Caller,
        events: Option<PollFlags>,
        deadline: Option<Instant>,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let watched = events.map(|events| (self.fd.as_fd(), events));
        let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let result = caller.block_on(watched, || match attempt() {
            Err(Errno::AGAIN) if is_late() => Ok(None),
            result => result.map(Some),
        });
        match result {
            // A call with a time limit is never restarted, even under `SA_RESTART`.
            Err(INTERRUPTED) if deadline.is_some() => Err(Errno::INTR),
            result => result?.ok_or(Errno::AGAIN),
        }
    }

    /// Connects as the kernel would for the caller: a socket that blocks is waited for.
    pub fn connect(&self, caller: &Caller, address: SocketAddr) -> Result<()> {
        self.connect_to(caller, &self.internet(address))
    }

    pub(super) fn connect_to(&self, caller: &Caller, address: &Address) -> Result<()> {
        let (fd, address) = (self.fd.as_fd(), address.bytes());
        if self.kind == libc::SOCK_DGRAM || !self.blocks()? {
            return ancho_sys::socket::connect(fd, &address);
        }
        // `poll` does not tell a Unix socket of room in a listener's backlog.
        let events = (!self.is_unix()).then_some(PollFlags::OUT);
        let connected = self.wait_for(caller, events, self.deadline(Timeout::Send)?, || {
            rustix::io::ioctl_fionbio(fd, true)?;
            let result = ancho_sys::socket::connect(fd, &address);
            rustix::io::ioctl_fionbio(fd, false)?;
            match result {
                Err(Errno::INPROGRESS | Errno::ALREADY) => Err(Errno::AGAIN),
                result => result,
            }
        });
        match connected {
            Err(Errno::AGAIN) if !self.is_unix() => Err(Errno::INPROGRESS),
            result => result,
        }
    }
}
