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
    /// The cookies of the sockets that were bound under a grant.
    granted: BoundedMap<u64, ()>,
    /// By inode.
    open: BTreeMap<u64, Listener>,
    epoll: Option<OwnedFd>,
}

#[derive(Debug, PartialEq, Eq)]
struct Listener {
    protocol: Protocol,
    address: SocketAddr,
    is_dual_stack: bool,
}

impl Listener {
    fn receives(&self, address: IpAddr) -> bool {
        let own = self.address.ip();
        let has_family = own.is_ipv4() == address.is_ipv4() || self.is_dual_stack;
        // Any other address can be bound without being this machine's, as with `IP_FREEBIND`.
        address.is_loopback() && (own == address || own.is_unspecified() && has_family)
    }
}

impl OwnPorts {
    /// Binds `socket` to a granted address.
    pub(crate) fn bind(
        &mut self,
        socket: &Socket,
        protocol: Protocol,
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
        self.granted.insert(sockopt::socket_cookie(&socket.fd)?, ());
        Ok(())
    }

    pub(crate) fn may_listen(&self, socket: &Socket) -> Result<bool> {
        let cookie = sockopt::socket_cookie(&socket.fd)?;
        Ok(self.granted.get(&cookie).is_some())
    }

    /// Notes that `socket` receives at its address.
    pub(crate) fn add(&mut self, socket: &Socket, protocol: Protocol) -> Result<()> {
        let (inode, address) = (socket.inode()?, socket.local_address()?);
        let listener = Listener {
            protocol,
            address,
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

    /// Whether what is sent to `address` arrives at a socket of the sandbox.
    pub(crate) fn receives(&mut self, protocol: Protocol, address: SocketAddr) -> bool {
        self.any(protocol, address.port(), |own| own.receives(address.ip()))
    }

    fn any(&mut self, protocol: Protocol, port: u16, test: impl Fn(&Listener) -> bool) -> bool {
        let fits =
            |own: &Listener| own.protocol == protocol && own.address.port() == port && test(own);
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
