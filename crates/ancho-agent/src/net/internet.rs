//! Decisions on TCP and UDP addresses.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use ancho_policy::{Host, Listen, NetworkAccess, Protocol, Rights, Target};
use ancho_sys::Errno;
use rustix::net::sockopt;

use super::address::{Address, canonical, destination};
use super::ruled::single;
use super::socket::Socket;
use crate::call::Call;
use crate::{Result, lock};

const DNS_PORT: u16 = 53;

/// How a granted address is reached.
pub(super) enum Route {
    Direct(Address),
    /// Through the SOCKS server.
    Proxied(SocketAddr),
}

impl Call<'_> {
    /// Decides on connecting or sending to `asked`.
    pub(super) fn route(
        &self,
        socket: &Socket,
        asked: SocketAddr,
        wanted: Rights,
    ) -> Result<Route> {
        let (protocol, address) = (socket.protocol()?, destination(asked));
        if asked.is_ipv6() && socket.family == libc::AF_INET {
            return Err(Errno::AFNOSUPPORT);
        }
        if asked.is_ipv4() && socket.family == libc::AF_INET6 && protocol == Protocol::Tcp {
            return Err(Errno::INVAL);
        }
        self.consult_on_address(|| Some(single(protocol, address)))?;
        let (network, sockets) = (self.network(), &self.agent.sockets);
        let names = lock(&sockets.names).of(&self.agent.setup.network, address.ip());
        let is_granted = network.allows_connect(protocol, address, &names.trusted);
        if address.port() == DNS_PORT
            && (!is_granted || self.grants_names())
            && let Some(resolver) = &self.agent.setup.network.resolver
        {
            // It fails for a socket that is bound already, which then is as it chose to be.
            let _ = sockopt::set_ipv6_v6only(&socket.fd, false);
            lock(&sockets.asked).insert(socket.inode()?, (protocol, canonical(asked)));
            return Ok(Route::Direct(
                socket.internet(resolver.address_for(self.thread, protocol)),
            ));
        }
        let is_granted = is_granted || self.factory_allows(socket, wanted);
        let is_proxied = protocol == Protocol::Tcp && network.socks.is_some();
        if lock(&sockets.listeners).receives(protocol, address) {
            return Ok(Route::Direct(socket.internet(address)));
        }
        let access = || {
            let name = names.trusted.last().cloned();
            let host = name.map_or(address.ip().into(), Host::Name);
            let ports = address.port().into();
            NetworkAccess::Connect(Target::Internet {
                protocol,
                host,
                ports,
            })
        };
        if !is_granted {
            let is_ranking = protocol == Protocol::Udp && wanted == Rights::CONNECT;
            if is_ranking && names.is_sorting(network, address) {
                return Err(Errno::ACCESS);
            }
            self.appeal(access())?;
        }
        self.agent.note_network(self.thread, access);
        Ok(match is_proxied {
            true => Route::Proxied(address),
            false => Route::Direct(socket.internet(address)),
        })
    }

    /// Whether some grant rests on the resolver's seeing the sandbox's lookups.
    fn grants_names(&self) -> bool {
        self.network().connect.iter().any(|target| {
            matches!(
                target,
                Target::Internet {
                    host: Host::Name(_) | Host::Subdomains(_),
                    ..
                }
            )
        })
    }

    pub(super) fn disconnect(&self, socket: &Socket) -> Result<()> {
        self.consult_on_address(|| None)?;
        // The socket may lose its port.
        lock(&self.agent.sockets.listeners).forget(socket.inode()?);
        ancho_sys::socket::connect(socket.fd.as_fd(), &Address::Unspecified(None).bytes())
    }

    /// Lets the sandbox's own servers answer a UDP client, which the kernel has given a port.
    pub(super) fn expect_replies(&self, socket: &Socket) {
        if self.network().loopback && socket.kind == libc::SOCK_DGRAM && !socket.is_unix() {
            // Without the record, the answers are refused.
            let _ = lock(&self.agent.sockets.listeners).add(socket, Protocol::Udp);
        }
    }

    /// The address at which `socket` may be reached, if it asks for `asked`.
    fn listening_address(
        &self,
        socket: &Socket,
        protocol: Protocol,
        mut asked: SocketAddr,
    ) -> Option<SocketAddr> {
        let wanted = match protocol {
            Protocol::Tcp => Rights::BIND | Rights::LISTEN | Rights::ACCEPT,
            Protocol::Udp => Rights::BIND,
        };
        if !self.factory_allows(socket, wanted) {
            asked.set_ip(self.network().listening_address(
                protocol,
                asked,
                socket.is_dual_stack(),
            )?);
        }
        Some(asked)
    }

    pub(super) fn bind_internet(&self, socket: &Socket, asked: SocketAddr) -> Result<()> {
        let protocol = socket.protocol()?;
        if asked.is_ipv6() != (socket.family == libc::AF_INET6) {
            return Err(Errno::AFNOSUPPORT);
        }
        let asked = canonical(asked);
        self.consult_on_address(|| Some(single(protocol, asked)))?;
        // A client may say where it sends from. That does not let it listen.
        let is_client = asked.port() == 0 && self.network().uses_internet();
        let address = match self.listening_address(socket, protocol, asked) {
            Some(address) if !(is_client && protocol == Protocol::Udp) => address,
            _ if is_client || self.factory_allows(socket, Rights::BIND) => {
                socket.bind(&socket.internet(asked))?;
                self.expect_replies(socket);
                return Ok(());
            }
            _ => self.appeal_to_listen(socket, protocol, asked)?,
        };
        if address != asked {
            self.consult_on_address(|| Some(single(protocol, address)))?;
        }
        let access = || NetworkAccess::Listen(Listen::at(protocol, asked));
        self.agent.note_network(self.thread, access);
        let mut listeners = lock(&self.agent.sockets.listeners);
        listeners.bind(socket, protocol, address)?;
        match protocol {
            Protocol::Tcp => Ok(()),
            Protocol::Udp => listeners.add(socket, protocol),
        }
    }

    /// The address to bind if whoever is asked allows `asked`. For port 0 they allow loopback.
    fn appeal_to_listen(
        &self,
        socket: &Socket,
        protocol: Protocol,
        mut asked: SocketAddr,
    ) -> Result<SocketAddr> {
        self.appeal(NetworkAccess::Listen(Listen::at(protocol, asked)))?;
        if asked.port() == 0 {
            let mut approved = ancho_policy::Network::default();
            approved.loopback = true;
            let address = approved.listening_address(protocol, asked, socket.is_dual_stack());
            asked.set_ip(address.ok_or(Errno::ACCESS)?);
        }
        Ok(asked)
    }

    /// Only a socket that the agent bound under a grant may listen. What any other says of its
    /// address can change before the kernel acts, as when a connection that it began fails.
    pub(super) fn listen_internet(&self, socket: &Socket, backlog: i32) -> Result<()> {
        if socket.protocol()? == Protocol::Udp {
            return Err(Errno::OPNOTSUPP);
        }
        let (listeners, local) = (&self.agent.sockets.listeners, socket.local_address()?);
        let mut listeners = lock(listeners);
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
        Err(self.refuse_network(NetworkAccess::Listen(wanted)))
    }
}
