//! What a sandbox may do with sockets, and the functions that decide it.

mod hosts;

use std::net::SocketAddr;

use ancho_values::{Host, Listen, Protocol, Proxy, Request, Secret, SocketFilter, Target};

pub use self::hosts::{Matches, is_public};
use crate::Rights;

const AF_UNIX: i32 = 1;
const AF_INET: i32 = 2;
const AF_INET6: i32 = 10;

/// A sandbox's authority over sockets. By default it reaches only the Unix sockets that it binds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Network {
    /// What it may connect or send to.
    pub connect: Vec<Target>,
    /// Where it may be reached.
    pub listen: Vec<Listen>,
    /// Lets it listen on any loopback port, and connect to its own listeners.
    pub loopback: bool,
    /// The SOCKS5 server that carries its TCP connections.
    pub socks: Option<Proxy>,
    /// Rules on HTTP requests, each as `--http` takes it. A host that one names gets no others.
    pub http: Vec<String>,
    /// Values that the proxy puts into its requests.
    pub secrets: Vec<Secret>,
    /// The filter that is locked onto each of its TCP and UDP sockets.
    pub filter: Option<SocketFilter>,
    /// Kinds of socket that it may use with any address.
    pub factories: Vec<SocketFactory>,
}

/// SHILL's socket factory: rights on one kind of socket, whatever the address.
///
/// Reads and writes are never intercepted, so whatever opens a way for data takes
/// [`Rights::SEND`] and [`Rights::RECV`] too, and listening takes [`Rights::ACCEPT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SocketFactory {
    /// The system's number for the address family, or `None` for Unix, IPv4 and IPv6.
    pub family: Option<i32>,
    /// The system's number for the socket type, or `None` for every type but raw.
    pub kind: Option<i32>,
    /// Some of [`Rights::SOCKET`].
    pub rights: Rights,
}

impl SocketFactory {
    /// `rights` on the sockets of this family and type.
    pub fn new(family: Option<i32>, kind: Option<i32>, rights: Rights) -> SocketFactory {
        SocketFactory {
            family,
            kind,
            rights,
        }
    }
}

/// Something that a sandbox tried to do with a socket, as the narrowest grant that allows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NetworkAccess {
    /// Making an IPv4 or IPv6 socket, which any network grant allows.
    Socket,
    /// Looking a name up, which a grant of any of its ports allows.
    Lookup(String),
    /// Connecting or sending.
    Connect(Target),
    /// Binding or listening. Port 0 stands for a port of the kernel's choosing.
    Listen(Listen),
    /// Sending an HTTP request to a host that has rules.
    Request(Request),
}

impl Network {
    /// Every address and name, and every Unix socket that the sandbox can see.
    pub fn unrestricted() -> Network {
        Network {
            factories: vec![SocketFactory::new(None, None, Rights::SOCKET)],
            ..Network::default()
        }
    }

    /// Whether the sandbox may have IPv4 and IPv6 sockets at all.
    pub fn uses_internet(&self) -> bool {
        self.loopback
            || !self.listen.is_empty()
            || self.hosts().next().is_some()
            || self.internet_factories().next().is_some()
    }

    /// Whether something is granted over `wanted`.
    pub fn uses(&self, wanted: Protocol) -> bool {
        let has_it =
            |it: &Target| matches!(it, Target::Internet { protocol, .. } if *protocol == wanted);
        self.loopback
            || self.internet_factories().next().is_some()
            || self.connect.iter().any(has_it)
            || self.listen.iter().any(|listen| listen.protocol == wanted)
    }

    /// Whether the sandbox may be reached at some IPv4 or IPv6 address.
    pub fn may_listen(&self) -> bool {
        let binds = |factory: &SocketFactory| factory.rights.contains(Rights::BIND);
        self.loopback || !self.listen.is_empty() || self.internet_factories().any(binds)
    }

    /// Whether the sandbox may reach a Unix socket that it did not bind.
    pub fn uses_outside_unix(&self) -> bool {
        let is_unix = |target| !matches!(target, &Target::Internet { .. });
        let makes_unix = |factory: &SocketFactory| matches!(factory.family, None | Some(AF_UNIX));
        self.connect.iter().any(is_unix) || self.factories.iter().any(makes_unix)
    }

    /// Whether some name may be looked up.
    pub fn uses_names(&self) -> bool {
        self.hosts().any(|host| !matches!(host, Host::Addresses(_))) || self.reaches_any_host()
    }

    /// Whether `name` may be looked up.
    pub fn allows_lookup(&self, name: &str) -> bool {
        self.hosts().any(|host| host.matches_name(name)) || self.reaches_any_host()
    }

    /// Whether `address` is granted, itself or under one of `names`. A name counts for an address
    /// that it resolved to, if the address [`is_public`] or the hosts file gave it.
    pub fn allows_connect(
        &self,
        protocol: Protocol,
        address: SocketAddr,
        names: &[String],
    ) -> bool {
        self.targets(protocol, address.port()).any(|host| {
            host.matches_address(address.ip()) || names.iter().any(|name| host.matches_name(name))
        })
    }

    /// Whether a factory gives `wanted` on sockets of this family and type.
    pub fn factory_allows(&self, family: i32, kind: i32, wanted: Rights) -> bool {
        let applies = |factory: &&SocketFactory| {
            factory.family.is_none_or(|own| own == family)
                && factory.kind.is_none_or(|own| own == kind)
        };
        let held = self
            .factories
            .iter()
            .filter(applies)
            .map(|factory| factory.rights);
        held.collect::<Rights>()
            .contains(wanted | Rights::SEND | Rights::RECV)
    }

    fn internet_factories(&self) -> impl Iterator<Item = &SocketFactory> {
        let is_internet =
            |factory: &&SocketFactory| matches!(factory.family, None | Some(AF_INET | AF_INET6));
        self.factories.iter().filter(is_internet)
    }

    fn reaches_any_host(&self) -> bool {
        let wanted = Rights::CONNECT | Rights::SEND | Rights::RECV;
        self.internet_factories()
            .any(|factory| factory.rights.contains(wanted))
    }

    fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.connect.iter().filter_map(|target| match target {
            Target::Internet { host, .. } => Some(host),
            _ => None,
        })
    }

    fn targets(&self, wanted: Protocol, port: u16) -> impl Iterator<Item = &Host> {
        self.connect.iter().filter_map(move |target| match target {
            Target::Internet {
                protocol,
                host,
                ports,
            } if *protocol == wanted && ports.contains(port) => Some(host),
            _ => None,
        })
    }
}
