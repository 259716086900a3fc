//! Decisions on TCP and UDP addresses.

use std::net::SocketAddr;

use ancho_policy::{Host, Listen, NetworkAccess, Protocol, Rights, Target};
use ancho_sys::Errno;
use rustix::net::sockopt;

use super::address::{canonical, destination};
use super::calls::check_address;
use super::{Network, Proxy, Socket};
use crate::{Audit, Caller, Result, lock};

const DNS_PORT: u16 = 53;

/// How an allowed address is reached.
pub(super) enum Route<'a> {
    Direct(SocketAddr),
    Proxied(&'a dyn Proxy, SocketAddr),
}

fn target(protocol: Protocol, host: impl Into<Host>, port: u16) -> Target {
    Target::Internet {
        protocol,
        host: host.into(),
        ports: port.into(),
    }
}

fn check_internet(audit: &Audit, protocol: Protocol, address: SocketAddr) -> Result<()> {
    check_address(audit, Some(&target(protocol, address.ip(), address.port())))
}

impl Network {
    /// Decides on connecting or sending to `asked`.
    pub(super) fn route(
        &self,
        audit: &Audit,
        socket: &Socket,
        asked: SocketAddr,
        wanted: Rights,
    ) -> Result<Route<'_>> {
        let (protocol, address) = (socket.protocol()?, destination(asked));
        if asked.is_ipv6() && socket.family == libc::AF_INET {
            return Err(Errno::AFNOSUPPORT);
        }
        if asked.is_ipv4() && socket.family == libc::AF_INET6 && protocol == Protocol::Tcp {
            return Err(Errno::INVAL);
        }
        check_internet(audit, protocol, address)?;
        let policy = &self.setup.policy;
        let known = lock(&self.names).of(address.ip());
        let is_granted = policy.allows_connect(protocol, address, &known.trusted);
        if address.port() == DNS_PORT
            && (!is_granted || self.grants_names())
            && let Some(server) = &self.setup.name_server
        {
            // This fails for a socket that is bound already, which keeps the setting that it chose.
            let _ = sockopt::set_ipv6_v6only(&socket.fd, false);
            lock(&self.redirected).insert(socket.inode()?, (protocol, canonical(asked)));
            server.expect_query_from(audit.caller.thread);
            return Ok(Route::Direct(server.address(protocol)));
        }
        if lock(&self.listeners).receives(protocol, address) {
            return Ok(Route::Direct(address));
        }
        let is_granted = is_granted || self.factory_allows(socket, wanted);
        let is_udp_connect = protocol == Protocol::Udp && wanted == Rights::CONNECT;
        if !is_granted && is_udp_connect && known.is_sorting(policy, address) {
            return Err(Errno::ACCESS);
        }
        let name = known.trusted.last().cloned();
        let host = name.map_or(address.ip().into(), Host::Name);
        let access = NetworkAccess::Connect(target(protocol, host, address.port()));
        if !self.permits(audit.caller.thread, &access, is_granted) {
            return Err(Errno::ACCESS);
        }
        Ok(match &self.setup.proxy {
            Some(proxy) if protocol == Protocol::Tcp => Route::Proxied(&**proxy, address),
            _ => Route::Direct(address),
        })
    }

    /// Whether some grant depends on the name server's seeing the sandbox's lookups.
    fn grants_names(&self) -> bool {
        self.setup.policy.connect.iter().any(|target| match target {
            Target::Internet { host, .. } => matches!(host, Host::Name(_) | Host::Subdomains(_)),
            _ => false,
        })
    }

    /// `connect` with `AF_UNSPEC`, after which the socket may have lost its port.
    pub(super) fn disconnect(&self, audit: &Audit, socket: &Socket) -> Result<()> {
        check_address(audit, None)?;
        lock(&self.listeners).forget(socket.inode()?);
        rustix::net::connect_unspec(&socket.fd)
    }

    /// Lets the sandbox's own servers answer a UDP client, which the kernel has given a port.
    pub(super) fn expect_replies(&self, socket: &Socket) {
        if self.setup.policy.loopback && socket.kind == libc::SOCK_DGRAM {
            // Without the record, the answers are refused.
            let _ = lock(&self.listeners).add(socket, Protocol::Udp);
        }
    }

    /// The granted address at which `socket` may be reached, if it asks for `asked`.
    fn listening_address(
        &self,
        socket: &Socket,
        protocol: Protocol,
        asked: SocketAddr,
    ) -> Option<SocketAddr> {
        let wanted = match protocol {
            Protocol::Tcp => Rights::BIND | Rights::LISTEN | Rights::ACCEPT,
            Protocol::Udp => Rights::BIND,
        };
        if self.factory_allows(socket, wanted) {
            return Some(asked);
        }
        narrowed(&self.setup.policy, socket, protocol, asked)
    }

    pub(super) fn bind_internet(
        &self,
        audit: &Audit,
        socket: &Socket,
        asked: SocketAddr,
    ) -> Result<()> {
        let protocol = socket.protocol()?;
        if asked.is_ipv6() != (socket.family == libc::AF_INET6) {
            return Err(Errno::AFNOSUPPORT);
        }
        let asked = canonical(asked);
        check_internet(audit, protocol, asked)?;
        let granted = self.listening_address(socket, protocol, asked);
        // A client may say where it sends from. That does not let it listen.
        let is_client = asked.port() == 0 && self.setup.policy.uses_internet();
        let only_sends = match granted {
            Some(_) => is_client && protocol == Protocol::Udp,
            None => is_client || self.factory_allows(socket, Rights::BIND),
        };
        if only_sends {
            socket.bind(&socket.internet(asked))?;
            self.expect_replies(socket);
            return Ok(());
        }
        let access = NetworkAccess::Listen(Listen::at(protocol, asked));
        if !self.permits(audit.caller.thread, &access, granted.is_some()) {
            return Err(Errno::ACCESS);
        }
        let address = match granted {
            Some(address) => address,
            // For port 0, what a hook has approved is `--loopback`.
            None if asked.port() == 0 => {
                let mut approved = ancho_policy::Network::default();
                approved.loopback = true;
                narrowed(&approved, socket, protocol, asked).ok_or(Errno::ACCESS)?
            }
            None => asked,
        };
        if address != asked {
            check_internet(audit, protocol, address)?;
        }
        let mut listeners = lock(&self.listeners);
        listeners.bind(socket, protocol, address)?;
        match protocol {
            Protocol::Tcp => Ok(()),
            Protocol::Udp => listeners.add(socket, protocol),
        }
    }

    /// Only a socket that the agent bound under a grant may listen. The address of any other can
    /// change before the kernel acts, as when a connection that it began fails.
    pub(super) fn listen_internet(
        &self,
        caller: &Caller,
        socket: &Socket,
        backlog: i32,
    ) -> Result<()> {
        if socket.protocol()? == Protocol::Udp {
            return Err(Errno::OPNOTSUPP);
        }
        let local = socket.local_address()?;
        let mut listeners = lock(&self.listeners);
        if local.port() == 0
            && let Some(address) = self.listening_address(socket, Protocol::Tcp, local)
        {
            listeners.bind(socket, Protocol::Tcp, address)?;
        }
        if listeners.may_listen(socket)? {
            rustix::net::listen(&socket.fd, backlog)?;
            return listeners.add(socket, Protocol::Tcp);
        }
        drop(listeners);
        // A listener that the sandbox was handed stays as it is.
        if sockopt::socket_acceptconn(&socket.fd)? {
            return Ok(());
        }
        if rustix::net::getpeername(&socket.fd).is_ok() {
            return Err(Errno::INVAL);
        }
        let wanted = Listen::at(Protocol::Tcp, SocketAddr::new(local.ip(), 0));
        self.report(caller.thread, &NetworkAccess::Listen(wanted), false);
        Err(Errno::ACCESS)
    }
}

/// `asked`, with a wildcard narrowed to what `policy` grants. `None` means that it grants nothing.
fn narrowed(
    policy: &ancho_policy::Network,
    socket: &Socket,
    protocol: Protocol,
    mut asked: SocketAddr,
) -> Option<SocketAddr> {
    asked.set_ip(policy.listening_address(protocol, asked, socket.is_dual_stack())?);
    Some(asked)
}
