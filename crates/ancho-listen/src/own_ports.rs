//! The ports on which the sandbox itself receives.
//!
//! A copy of a socket would keep its port open after the sandbox closed it. An epoll registration
//! does not, and vanishes with the socket, so it tells whether the port is still the sandbox's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use ancho_agent::{BoundedMap, Socket};
use ancho_policy::Protocol;
use ancho_sys::Errno;
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::net::sockopt;

use crate::Result;

#[derive(Debug, Default)]
pub(crate) struct OwnPorts {
    /// The cookies of the sockets that were bound under a grant, and the address that each asked for.
    granted: BoundedMap<u64, IpAddr>,
    /// By inode.
    open: BTreeMap<u64, Listener>,
    epoll: Option<OwnedFd>,
}

#[derive(Debug, PartialEq, Eq)]
struct Listener {
    protocol: Protocol,
    address: SocketAddr,
    /// Whether it asked for `0.0.0.0` or `::`, whatever it got.
    wildcard: Option<IpAddr>,
    is_dual_stack: bool,
}

impl Listener {
    fn is_at(&self, protocol: Protocol, port: u16) -> bool {
        self.protocol == protocol && self.address.port() == port
    }

    fn receives(&self, address: IpAddr) -> bool {
        let own = self.address.ip();
        let has_family = own.is_ipv4() == address.is_ipv4() || self.is_dual_stack;
        // Any other address can be bound without being this machine's, as with `IP_FREEBIND`.
        address.is_loopback() && (own == address || own.is_unspecified() && has_family)
    }

    /// Whether it would receive at `address`, had its wildcard not been narrowed to loopback.
    fn stands_for(&self, address: IpAddr) -> bool {
        let own = self.address.ip();
        let has_family = |wildcard: IpAddr| wildcard.is_ipv6() || address.is_ipv4();
        address.is_loopback()
            && own.is_loopback()
            && (own.is_ipv4() || address.is_ipv6())
            && self.wildcard.is_some_and(has_family)
    }
}

impl OwnPorts {
    /// Binds `socket` to a granted address.
    pub(crate) fn bind(
        &mut self,
        socket: &Socket,
        protocol: Protocol,
        asked: IpAddr,
        address: SocketAddr,
    ) -> Result<()> {
        let target = socket.internet(address);
        // `SO_REUSEPORT` and `SO_REUSEADDR` would let this socket share an outsider's port.
        if address.port() != 0 && !self.any(protocol, address.port(), |own| own.address == address)
        {
            let probe = Socket::new(socket.family, socket.kind, 0)?;
            sockopt::set_socket_reuseaddr(&probe.fd, protocol == Protocol::Tcp)?;
            if socket.family == libc::AF_INET6 {
                sockopt::set_ipv6_v6only(&probe.fd, !socket.is_dual_stack())?;
            }
            probe.bind(&target)?;
        }
        socket.bind(&target)?;
        self.granted
            .insert(sockopt::socket_cookie(&socket.fd)?, asked);
        Ok(())
    }

    pub(crate) fn may_listen(&self, socket: &Socket) -> Result<bool> {
        let cookie = sockopt::socket_cookie(&socket.fd)?;
        Ok(self.granted.get(&cookie).is_some())
    }

    /// Notes that `socket` receives at its address.
    pub(crate) fn add(&mut self, socket: &Socket, protocol: Protocol) -> Result<()> {
        let (inode, address) = (socket.inode()?, socket.local_address()?);
        let asked = self.granted.get(&sockopt::socket_cookie(&socket.fd)?);
        let listener = Listener {
            protocol,
            address,
            wildcard: asked.copied().filter(IpAddr::is_unspecified),
            is_dual_stack: socket.is_dual_stack(),
        };
        if self.open.get(&inode) == Some(&listener) {
            return Ok(());
        }
        self.prune()?;
        let epoll = match &mut self.epoll {
            Some(epoll) => epoll,
            none => none.insert(epoll::create(epoll::CreateFlags::CLOEXEC)?),
        };
        let data = epoll::EventData::new_u64(inode);
        match epoll::add(epoll, &socket.fd, data, epoll::EventFlags::empty()) {
            Ok(()) | Err(Errno::EXIST) => self.open.insert(inode, listener),
            Err(errno) => return Err(errno),
        };
        Ok(())
    }

    pub(crate) fn forget(&mut self, inode: u64) {
        self.open.remove(&inode);
    }

    /// The address of the socket of the sandbox that is to get what is sent to `address`.
    pub(crate) fn receiver(
        &mut self,
        protocol: Protocol,
        address: SocketAddr,
    ) -> Option<SocketAddr> {
        let (ip, port) = (address.ip(), address.port());
        if self.any(protocol, port, |own| own.receives(ip)) {
            return Some(address);
        }
        let fits = |own: &&Listener| own.is_at(protocol, port) && own.stands_for(ip);
        self.open.values().find(fits)?;
        self.prune().ok()?;
        self.open.values().find(fits).map(|own| own.address)
    }

    /// Whether a TCP socket that is not the sandbox's listens on this port, at any address. If the
    /// kernel's lists cannot be read, one may.
    pub(crate) fn has_outside_listener(&self, address: SocketAddr) -> bool {
        const LISTEN: &str = "0A";
        let Ok(mut sockets) = std::fs::read_to_string("/proc/thread-self/net/tcp") else {
            return true;
        };
        // A kernel without IPv6 has no such list.
        sockets += &std::fs::read_to_string("/proc/thread-self/net/tcp6").unwrap_or_default();
        let port = format!(":{:04X}", address.port());
        sockets.lines().any(|line| {
            let words: Vec<&str> = line.split_whitespace().collect();
            let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = words[..] else {
                return false;
            };
            local.ends_with(&port) && !inode.parse().is_ok_and(|it| self.open.contains_key(&it))
        })
    }

    fn any(&mut self, protocol: Protocol, port: u16, test: impl Fn(&Listener) -> bool) -> bool {
        let fits = |own: &Listener| own.is_at(protocol, port) && test(own);
        self.open.values().any(fits) && self.prune().is_ok() && self.open.values().any(fits)
    }

    /// Drops the sockets that have been closed or shut down.
    fn prune(&mut self) -> Result<()> {
        let Some(epoll) = &self.epoll else {
            return Ok(());
        };
        let listing =
            std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", epoll.as_raw_fd()));
        let listing = listing.map_err(|_| Errno::IO)?;
        let inode = |line: &str| {
            let data = line.split_once("data:")?.1.split_whitespace().next()?;
            u64::from_str_radix(data, 16).ok()
        };
        let mut live: BTreeSet<u64> = listing.lines().filter_map(inode).collect();
        let mut events = Vec::<epoll::Event>::with_capacity(listing.lines().count() + 1);
        let at_once = Some(&Timespec::default());
        epoll::wait(epoll, spare_capacity(&mut events), at_once)?;
        for epoll::Event { flags, data, .. } in events {
            if flags.contains(epoll::EventFlags::HUP) {
                live.remove(&data.u64());
            }
        }
        self.open.retain(|inode, _| live.contains(inode));
        Ok(())
    }
}
