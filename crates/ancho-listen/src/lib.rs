//! The ports at which a sandbox may be reached, under `--listen`, `--loopback`, `--ask` or a socket
//! factory. A run with none of these depends on nothing here, and its agent lets nothing listen.
//!
//! This crate is internal. It is public only so that `ancho-sandbox` can call it.

mod address;
mod own_ports;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ancho_agent::{Listeners, Socket};
use ancho_policy::{Network, Protocol, Rights};
use ancho_sys::Errno;
use rustix::net::sockopt;

pub use crate::address::listening_address;
use crate::own_ports::OwnPorts;

type Result<T> = std::result::Result<T, Errno>;

/// One sandbox's servers.
#[derive(Debug)]
pub struct Servers {
    policy: Network,
    ports: Mutex<OwnPorts>,
    /// Gets each TCP port before the sandbox listens there. The proxy sends no secret to one.
    listened: Arc<Mutex<BTreeSet<u16>>>,
}

impl Servers {
    /// The servers of a sandbox that has this policy, and no socket yet.
    pub fn new(policy: Network, listened: Arc<Mutex<BTreeSet<u16>>>) -> Servers {
        let ports = Mutex::default();
        Servers {
            policy,
            listened,
            ports,
        }
    }

    fn ports(&self) -> MutexGuard<'_, OwnPorts> {
        self.ports.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Listeners for Servers {
    fn granted(&self, socket: &Socket, asked: SocketAddr) -> Option<SocketAddr> {
        let wanted = match socket.protocol().ok()? {
            Protocol::Tcp => Rights::BIND | Rights::LISTEN | Rights::ACCEPT,
            Protocol::Udp => Rights::BIND,
        };
        if self
            .policy
            .factory_allows(socket.family, socket.kind, wanted)
        {
            return Some(asked);
        }
        narrowed(&self.policy, socket, asked)
    }

    fn approved(&self, socket: &Socket, asked: SocketAddr) -> Option<SocketAddr> {
        if asked.port() != 0 {
            return Some(asked);
        }
        // For port 0, the question was whether to grant `--loopback`.
        let mut approved = Network::default();
        approved.loopback = true;
        narrowed(&approved, socket, asked)
    }

    fn bind(&self, socket: &Socket, asked: SocketAddr, address: SocketAddr) -> Result<()> {
        let (protocol, mut ports) = (socket.protocol()?, self.ports());
        ports.bind(socket, protocol, asked.ip(), address)?;
        match protocol {
            Protocol::Tcp => Ok(()),
            Protocol::Udp => ports.add(socket, protocol),
        }
    }

    /// Only a socket that was bound under a grant may listen. The address of any other can change
    /// before the kernel acts, as when a connection that it began fails.
    fn listen(&self, socket: &Socket, backlog: i32) -> Result<bool> {
        let local = socket.local_address()?;
        let mut ports = self.ports();
        if local.port() == 0
            && let Some(address) = self.granted(socket, local)
        {
            ports.bind(socket, Protocol::Tcp, local.ip(), address)?;
        }
        if !ports.may_listen(socket)? {
            return Ok(false);
        }
        let port = socket.local_address()?.port();
        (self.listened.lock().unwrap_or_else(PoisonError::into_inner)).insert(port);
        rustix::net::listen(&socket.fd, backlog)?;
        ports.add(socket, Protocol::Tcp)?;
        Ok(true)
    }

    fn expect_replies(&self, socket: &Socket) {
        if self.policy.loopback && socket.kind == libc::SOCK_DGRAM {
            // Without the record, the answers are refused.
            let _ = self.ports().add(socket, Protocol::Udp);
        }
    }

    fn forget(&self, inode: u64) {
        self.ports().forget(inode);
    }

    fn receiver(&self, client: &Socket, address: SocketAddr) -> Option<SocketAddr> {
        let own = self.ports().receiver(client.protocol().ok()?, address)?;
        if own.is_ipv4() != address.is_ipv4() {
            // This fails for a socket that is bound already, which keeps the setting that it chose.
            let _ = sockopt::set_ipv6_v6only(&client.fd, false);
        }
        Some(own)
    }

    fn is_vacant(&self, address: SocketAddr) -> bool {
        address.ip().is_loopback()
            && listening_address(&self.policy, Protocol::Tcp, address, false).is_some()
            && !self.ports().has_outside_listener(address)
    }
}

/// `asked`, with a wildcard narrowed to what `policy` grants. `None` means that it grants nothing.
fn narrowed(policy: &Network, socket: &Socket, mut asked: SocketAddr) -> Option<SocketAddr> {
    let protocol = socket.protocol().ok()?;
    asked.set_ip(listening_address(
        policy,
        protocol,
        asked,
        socket.is_dual_stack(),
    )?);
    Some(asked)
}
