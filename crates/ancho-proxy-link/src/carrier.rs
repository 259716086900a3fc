//! One sandbox's connections: which of them go through the proxy, and what it is told of each.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::TryRecvError;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use ancho_agent::{BoundedMap, Caller, Known, Network, NetworkSetup, Proxy, Socket};
use ancho_http::Site;
use ancho_policy::{Host, Matches, NetworkAccess, Protocol, Request, Rights, Target};
use ancho_sys::{Errno, Sysno};

use crate::wire::{Answer, Asker, Connection, Order, Question};
use crate::{Link, grants, lock, tcp_grants};

/// How long the sandbox's socket may take to reach a loopback port.
const LOOPBACK_TIMEOUT: Duration = Duration::from_secs(30);

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// What the agent calls.
#[derive(Clone, Debug)]
pub(crate) struct Carrier(Arc<Sandbox>);

/// One of the sandboxes that share a proxy.
#[derive(Debug)]
pub(crate) struct Sandbox {
    pub(crate) id: u64,
    link: Arc<Link>,
    policy: ancho_policy::Network,
    network: OnceLock<Weak<Network>>,
    is_nested: bool,
    is_watched: bool,
    has_connected: AtomicBool,
    /// The names and ports that a person has approved.
    approved: Mutex<BTreeSet<(String, u16)>>,
    /// By inode, each socket that was connected to the proxy: its peer, and the address it named.
    peers: Mutex<BoundedMap<u64, (SocketAddr, SocketAddr)>>,
}

impl Carrier {
    pub(crate) fn new(link: Arc<Link>, setup: &NetworkSetup, is_nested: bool) -> Carrier {
        Carrier(Arc::new(Sandbox {
            id: NEXT_ID.fetch_add(1, SeqCst),
            link,
            policy: setup.policy.clone(),
            network: OnceLock::new(),
            is_nested,
            is_watched: !setup.hooks.is_empty(),
            has_connected: AtomicBool::default(),
            approved: Mutex::default(),
            peers: Mutex::default(),
        }))
    }

    pub(crate) fn attach(&self, network: &Arc<Network>) {
        self.0.network.get_or_init(|| Arc::downgrade(network));
        // Here the thread that looks names up is not yet under the agent's Landlock ruleset.
        if let Some(Some(process)) = self.0.link.process.get() {
            process.serve(&self.0);
        }
    }
}

impl Sandbox {
    fn grants_name(&self, name: &str, port: u16) -> bool {
        let (family, kind) = (libc::AF_INET, libc::SOCK_STREAM);
        tcp_grants(&self.policy)
            .any(|(host, ports)| host.matches_name(name) && ports.contains(port))
            || self.policy.factory_allows(family, kind, Rights::CONNECT)
    }

    /// Whether a grant spells `address` out. `*` does not count.
    fn grants_address(&self, address: IpAddr, port: u16) -> bool {
        let mut grants = tcp_grants(&self.policy).filter(|(host, _)| **host != Host::Any);
        grants.any(|(host, ports)| host.matches_address(address) && ports.contains(port))
    }

    /// Whether there is a rule on `address` itself.
    fn has_rule_at(&self, address: IpAddr, port: u16) -> bool {
        let rules = self.link.rules.iter().map(|rule| &rule.servers);
        let mut rules = rules.filter(|servers| servers.host != Host::Any);
        rules.any(|servers| servers.include(&Site::Address(address), port))
    }

    /// Whether `to`, which the agent has allowed, is allowed under any name or none.
    fn is_by_address(&self, socket: &Socket, to: &Known) -> bool {
        to.trusted.is_empty()
            || self.policy.allows_connect(Protocol::Tcp, to.address, &[])
            || self
                .policy
                .factory_allows(socket.family, socket.kind, Rights::CONNECT)
    }

    /// The names under which `to` may be reached.
    fn names_of(&self, socket: &Socket, to: &Known) -> Vec<String> {
        if self.is_by_address(socket, to) {
            return [&to.trusted[..], &to.answered].concat();
        }
        let port = to.address.port();
        let mut names = to.trusted.clone();
        names.retain(|name| self.grants_name(name, port));
        // If the agent has allowed it without a grant, a person has approved its latest name.
        if names.is_empty() {
            names.extend(to.trusted.last().cloned());
        }
        names
    }

    /// What the proxy is told of a connection to `to`, or `None` if it need not look into it.
    fn describe(&self, thread: i32, socket: &Socket, to: &Known) -> Option<Connection> {
        let (link, address, port) = (&self.link, to.address.ip(), to.address.port());
        let known = to.trusted.iter().chain(&to.answered).cloned();
        let known: Vec<Site> = known.map(Site::Name).collect();
        let (names, stands_for) = (self.names_of(socket, to), link.name_behind(address));
        let is_by_address = self.is_by_address(socket, to);
        let is_checked = !is_by_address && link.checks_names_on(port)
            || known.iter().any(|name| link.has_rule_for(name, port));
        let is_direct = is_by_address && stands_for.is_none();
        let is_upstream = |name: &String| link.upstreams.carry(name, Some(port), Some(address));
        let is_carried = is_checked
            || stands_for.is_some()
            || !is_direct && names.iter().any(is_upstream)
            || link.opens(&Site::Address(address), port)
            || known.iter().any(|name| link.opens(name, port));
        if !is_carried {
            return None;
        }
        Some(Connection {
            asker: Asker {
                sandbox: self.id,
                thread,
            },
            address: to.address,
            stands_for,
            names,
            is_checked,
            is_direct,
            is_watched: self.is_watched,
        })
    }

    pub(crate) fn answer(&self, thread: i32, question: Question) -> Answer {
        let Some(network) = self.network.get().and_then(Weak::upgrade) else {
            return Answer::No;
        };
        let is_so = match question {
            Question::Site { site, port } => self.permits_site(&network, thread, site, port),
            Question::Addresses { name, port } => {
                return Answer::Addresses(self.addresses(&network, name, port));
            }
            Question::Request {
                method,
                url,
                rule,
                is_granted,
            } => {
                let access = NetworkAccess::Request(Request { method, url, rule });
                network.permits(thread, &access, is_granted)
            }
            Question::IsOutside { port } => !lock(&self.link.own_ports).contains(&port),
        };
        if is_so { Answer::Yes } else { Answer::No }
    }

    fn permits_site(&self, network: &Network, thread: i32, site: Site, port: u16) -> bool {
        let is_granted = match &site {
            Site::Name(name) => self.grants_name(name, port),
            Site::Address(address) => self.grants_address(*address, port),
        };
        let access = NetworkAccess::Connect(Target::Internet {
            protocol: Protocol::Tcp,
            host: site.host(),
            ports: port.into(),
        });
        let is_allowed = network.permits(thread, &access, is_granted);
        if let (Site::Name(name), true, false) = (site, is_allowed, is_granted) {
            lock(&self.approved).insert((name, port));
        }
        is_allowed
    }

    fn addresses(&self, network: &Network, name: String, port: u16) -> Vec<IpAddr> {
        let is_approved = lock(&self.approved).contains(&(name.clone(), port));
        if !is_approved && !self.grants_name(&name, port) {
            return Vec::new();
        }
        let mut addresses = network.addresses_of(&name, port);
        // A name must be no way around the rules on an address.
        addresses.retain(|address| !self.has_rule_at(*address, port));
        addresses
    }

    /// Connects the caller's `socket` to a new loopback port. Returns the other end, and the result
    /// for the caller.
    fn divert(
        &self,
        caller: &Caller,
        socket: &Socket,
        asked: SocketAddr,
    ) -> Result<(TcpStream, Result<(), Errno>), Errno> {
        let loopback: IpAddr = if socket.family == libc::AF_INET || socket.is_dual_stack() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        };
        let listener = TcpListener::bind((loopback, 0)).map_err(errno)?;
        listener.set_nonblocking(true).map_err(errno)?;
        let peer = listener.local_addr().map_err(errno)?;
        let connected = socket.connect(caller, peer);
        if connected != Err(Errno::INPROGRESS) {
            connected?;
        }
        let (own, deadline) = (socket.local_address()?, Instant::now() + LOOPBACK_TIMEOUT);
        // Any process on this machine could have connected first.
        let accepted = socket.wait_for(caller, None, Some(deadline), || {
            match listener.accept().map_err(errno)? {
                (accepted, from) if from == own => Ok(accepted),
                _ => Err(Errno::AGAIN),
            }
        })?;
        lock(&self.peers).insert(socket.inode()?, (peer, asked));
        Ok((accepted, connected))
    }
}

impl Proxy for Carrier {
    fn stand_in(&self, name: &str) -> Option<IpAddr> {
        let Sandbox { link, policy, .. } = &*self.0;
        let has_udp = grants(policy, Protocol::Udp).any(|(host, _)| host.matches_name(name));
        if has_udp || !link.upstreams.carry(name, None, None) {
            return None;
        }
        link.stand_in_for(name)
    }

    fn carries(&self, socket: &Socket, to: &Known) -> bool {
        self.0.link.socks.is_some() || self.0.describe(0, socket, to).is_some()
    }

    fn connect(&self, caller: &Caller, socket: &Socket, to: &Known) -> Result<(), Errno> {
        let (sandbox, address) = (&self.0, to.address);
        if rustix::net::getpeername(&socket.fd).is_ok() {
            // The kernel says 0 once for a connection that was in progress, and then `EISCONN`.
            // Should another thread have disconnected the socket, port 0 reaches nothing.
            return socket.connect(caller, (Ipv4Addr::LOCALHOST, 0).into());
        }
        let process = sandbox.link.process().filter(|it| !it.is_gone());
        let process = process.ok_or(Errno::CONNREFUSED)?;
        sandbox.has_connected.store(true, SeqCst);
        process.serve(sandbox);
        if let Some(connection) = sandbox.describe(caller.thread, socket, to) {
            if !sandbox.is_by_address(socket, to) {
                let names = connection.names.iter().cloned();
                let approved = names.filter(|name| !sandbox.grants_name(name, address.port()));
                lock(&sandbox.approved).extend(approved.map(|name| (name, address.port())));
            }
            let (accepted, connected) = sandbox.divert(caller, socket, address)?;
            process.send(&Order::Carry(connection), &[accepted.as_fd()])?;
            return connected;
        }
        // No byte of the sandbox's has a say, so the caller can be told how the server answered.
        let outcome = process.request(|id| Order::Dial { id, address });
        let server = socket.wait_for(caller, None, None, || match outcome.try_recv() {
            Err(TryRecvError::Empty) => Err(Errno::AGAIN),
            outcome => outcome.unwrap_or(Ok(None))?.ok_or(Errno::CONNREFUSED),
        })?;
        let (accepted, connected) = sandbox.divert(caller, socket, address)?;
        let join = Order::Join {
            sandbox: sandbox.id,
        };
        process.send(&join, &[accepted.as_fd(), server.as_fd()])?;
        connected
    }

    fn show_asked_address(&self, caller: &Caller) -> Result<bool, Errno> {
        if caller.number != Sysno::getpeername || !self.0.has_connected.load(SeqCst) {
            return Ok(false);
        }
        let known = Socket::peek_inode(caller).and_then(|it| lock(&self.0.peers).get(&it).copied());
        let Some((peer, asked)) = known else {
            return Ok(false);
        };
        // Once the socket is fetched, the call can no longer be left to the kernel.
        let socket = Socket::fetch(caller)?;
        let now = rustix::net::getpeername(&socket.fd)?.ok_or(Errno::NOTCONN)?;
        let now = SocketAddr::try_from(now)?;
        // It may have been connected elsewhere since.
        let shown = if now.port() == peer.port() {
            asked
        } else {
            now
        };
        let (pointer, length) = (caller.args[1], caller.args[2]);
        socket.internet(shown).write(caller, pointer, length)?;
        Ok(true)
    }

    fn flush(&self) {
        let Some(Some(process)) = self.0.link.process.get() else {
            return;
        };
        if self.0.has_connected.load(SeqCst) {
            let sandbox = self.0.id;
            let _ = process.request(|id| Order::Flush { id, sandbox }).recv();
        }
        if !self.0.is_nested {
            process.dismiss();
        }
    }
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
