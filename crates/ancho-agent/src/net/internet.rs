//! Decisions on TCP and UDP addresses.

use std::net::{Ipv4Addr, SocketAddr};

use ancho_policy::{Host, Listen, NetworkAccess, Protocol, Rights, Target};
use ancho_sys::Errno;
use rustix::net::sockopt;

use super::address::{canonical, destination};
use super::calls::check_address;
use super::{Known, Listeners, Network, Proxy, Socket};
use crate::{Audit, Caller, Result, lock};

const DNS_PORT: u16 = 53;

/// How an allowed address is reached.
pub(super) enum Route<'a> {
    Direct(SocketAddr),
    Proxied(&'a dyn Proxy, Known),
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
        let known = lock(&self.names).of(address);
        let is_granted = policy.allows_connect(protocol, address, &known.trusted);
        if address.port() == DNS_PORT
            && (!is_granted || self.grants_names())
            && let Some(server) = &self.setup.name_server
        {
            // This fails for a socket that is bound already, which keeps the setting that it chose.
            let _ = sockopt::set_ipv6_v6only(&socket.fd, false);
            server.expect_query(audit.caller, socket, canonical(asked))?;
            let server = (Ipv4Addr::LOCALHOST, server.port(protocol));
            return Ok(Route::Direct(server.into()));
        }
        let listeners = self.listeners();
        if let Some(own) = listeners.and_then(|it| it.receiver(socket, address)) {
            if own != address {
                check_internet(audit, protocol, own)?;
            }
            return Ok(Route::Direct(own));
        }
        let is_granted = is_granted || self.factory_allows(socket, wanted);
        // A client that waits for its own server to start tries again only after this error.
        let is_vacant = || listeners.is_some_and(|it| it.is_vacant(address));
        if !is_granted && protocol == Protocol::Tcp && is_vacant() {
            return Err(Errno::CONNREFUSED);
        }
        let is_udp_connect = protocol == Protocol::Udp && wanted == Rights::CONNECT;
        if !is_granted && is_udp_connect && known.is_sorting(policy) {
            return Err(Errno::ACCESS);
        }
        let name = known.trusted.last().cloned();
        let host = name.map_or(address.ip().into(), Host::Name);
        let access = NetworkAccess::Connect(target(protocol, host, address.port()));
        if !self.permits(audit.caller.thread, &access, is_granted) {
            return Err(Errno::ACCESS);
        }
        Ok(match self.setup.proxy.as_deref() {
            Some(proxy) if protocol == Protocol::Tcp && proxy.carries(socket, &known) => {
                Route::Proxied(proxy, known)
            }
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
        if let Some(listeners) = self.listeners() {
            listeners.forget(socket.inode()?);
        }
        rustix::net::connect_unspec(&socket.fd)
    }

    pub(super) fn expect_replies(&self, socket: &Socket) {
        if let Some(listeners) = self.listeners() {
            listeners.expect_replies(socket);
        }
    }

    fn listeners(&self) -> Option<&dyn Listeners> {
        self.setup.listeners.as_deref()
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
        let granted = self.listeners().and_then(|it| it.granted(socket, asked));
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
        let listeners = self.listeners().ok_or(Errno::ACCESS)?;
        let address = granted.or_else(|| listeners.approved(socket, asked));
        let address = address.ok_or(Errno::ACCESS)?;
        if address != asked {
            check_internet(audit, protocol, address)?;
        }
        listeners.bind(socket, asked, address)
    }

    pub(super) fn listen_internet(
        &self,
        caller: &Caller,
        socket: &Socket,
        backlog: i32,
    ) -> Result<()> {
        if socket.protocol()? == Protocol::Udp {
            return Err(Errno::OPNOTSUPP);
        }
        if let Some(listeners) = self.listeners()
            && listeners.listen(socket, backlog)?
        {
            return Ok(());
        }
        // A listener that the sandbox was handed stays as it is.
        if sockopt::socket_acceptconn(&socket.fd)? {
            return Ok(());
        }
        if rustix::net::getpeername(&socket.fd).is_ok() {
            return Err(Errno::INVAL);
        }
        let any_port = SocketAddr::new(socket.local_address()?.ip(), 0);
        let wanted = Listen::at(Protocol::Tcp, any_port);
        self.report(caller.thread, &NetworkAccess::Listen(wanted), false);
        Err(Errno::ACCESS)
    }
}
