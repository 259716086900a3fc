//! The sandbox's sockets.
//!
//! The agent makes each call that names an address itself, on a copy of the address and on the
//! caller's own socket, so no other thread can change either once it has been checked.

mod address;
mod calls;
mod control;
mod internet;
mod names;
mod send;
mod socket;
mod unix;

#[cfg(fuzzing)]
#[path = "../../fuzz/call.rs"]
pub(crate) mod fuzzing;

use std::collections::VecDeque;
use std::fmt::Debug;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use ancho_policy::{NetworkAccess, Protocol, Rights};

pub use self::address::Address;
pub use self::names::Known;
pub use self::send::MessageHeader;
pub use self::socket::Socket;
use crate::{Caller, Hooks, Result, Traps};

/// A network policy, with what it needs of this host.
#[derive(Debug, Default)]
pub struct NetworkSetup {
    /// What is granted.
    pub policy: ancho_policy::Network,
    /// Which calls are trapped.
    pub traps: Traps,
    /// Whether the program's Landlock ruleset refuses every port and every outside Unix socket.
    pub is_guarded: bool,
    /// The sandbox's path for each granted Unix socket, with no symbolic link in it. The sandbox
    /// must be unable to rename or link anything to these paths.
    pub unix: Vec<PathBuf>,
    /// The text of the sandbox's hosts file, as it was at the start.
    pub hosts: String,
    /// The name server, if the sandbox may look names up.
    pub name_server: Option<Box<dyn NameServer>>,
    /// What keeps the sandbox's ports, if it may be reached at any.
    pub listeners: Option<Box<dyn Listeners>>,
    /// What carries the granted TCP connections that do not go direct.
    pub proxy: Option<Box<dyn Proxy>>,
    /// What lists the network interfaces, if the sandbox may.
    pub interfaces: Option<Box<dyn Interfaces>>,
    /// Who is told of each decision, and asked before a refusal.
    pub hooks: Vec<Arc<dyn Hooks>>,
}

/// Speaks DNS with the sandbox. It only passes on what [`Network::resolve`] says.
pub trait NameServer: Debug + Send + Sync {
    /// Its port at 127.0.0.1.
    fn port(&self, protocol: Protocol) -> u16;

    /// Its work, which ends when `network` is dropped.
    fn work(&self, network: Weak<Network>) -> Box<dyn FnOnce() + Send>;

    /// Learns that the caller's `socket`, which named `asked`, is sent here instead.
    fn expect_query(&self, caller: &Caller, socket: &Socket, asked: SocketAddr) -> Result<()>;

    /// Makes a `getpeername` or a receive on such a socket, as if the peer were what it named.
    /// `None` leaves the call to the kernel.
    fn show_asked_address(&self, caller: &Caller) -> Result<Option<i64>>;
}

/// The ports at which the sandbox may be reached. Without these it can only be a client.
pub trait Listeners: Debug + Send + Sync {
    /// The granted address at which `socket` may be reached, if it asks for `asked`.
    fn granted(&self, socket: &Socket, asked: SocketAddr) -> Option<SocketAddr>;

    /// The address at which `socket` may be reached, now that a hook has approved `asked`.
    fn approved(&self, socket: &Socket, asked: SocketAddr) -> Option<SocketAddr>;

    /// Binds `socket` to an address that is granted or approved, in place of `asked`.
    fn bind(&self, socket: &Socket, asked: SocketAddr, address: SocketAddr) -> Result<()>;

    /// Has a TCP socket listen if it may, and says whether it does.
    fn listen(&self, socket: &Socket, backlog: i32) -> Result<bool>;

    /// Lets the sandbox's own servers answer a UDP client, which the kernel has given a port.
    fn expect_replies(&self, socket: &Socket);

    /// Learns that the socket with this inode may lose its port.
    fn forget(&self, inode: u64);

    /// The address of the sandbox's own socket that is to get what `client` sends to `address`.
    fn receiver(&self, client: &Socket, address: SocketAddr) -> Option<SocketAddr>;

    /// Whether the sandbox may listen at this TCP address of loopback, and no outsider does.
    fn is_vacant(&self, address: SocketAddr) -> bool;
}

/// Carries TCP connections that the policy has already allowed, and may refuse what is sent on them.
pub trait Proxy: Debug + Send + Sync {
    /// A made-up address for a granted `name`, if an upstream proxy is to look it up.
    fn stand_in(&self, name: &str) -> Option<IpAddr>;

    /// Whether a connection of `socket` is not to go direct.
    fn carries(&self, socket: &Socket, to: &Known) -> bool;

    /// Connects the caller's `socket` to the proxy.
    fn connect(&self, caller: &Caller, socket: &Socket, to: &Known) -> Result<()>;

    /// Makes a `getpeername` on such a socket, as if it had gone direct. Says whether it did.
    fn show_asked_address(&self, caller: &Caller) -> Result<bool>;

    /// Waits until what the sandbox wrote before it ended has been passed on.
    fn flush(&self);
}

/// Emulates `NETLINK_ROUTE` sockets and the `SIOCGIF*` requests. None of them reaches the kernel.
pub trait Interfaces: Debug + Send + Sync {
    /// `socket`, for a type without flags.
    fn open(&self, kind: i32) -> Result<OwnedFd>;

    /// `bind` to a netlink address.
    fn bind(&self, socket: BorrowedFd<'_>, port: u32, groups: u32) -> Result<()>;

    /// `connect` or `sendto` with a netlink address.
    fn connect(&self, socket: BorrowedFd<'_>, port: u32, groups: u32) -> Result<()>;

    /// The netlink port of the socket with this inode, if that socket is emulated.
    fn port(&self, inode: u64) -> Option<u32>;

    /// `setsockopt` or `getsockopt` on the emulated socket with this inode.
    fn option(&self, caller: &Caller, inode: u64) -> Result<()>;

    /// `ioctl` on any socket.
    fn ioctl(&self, caller: &Caller) -> Result<()>;
}

/// Decides on one sandbox's socket calls, and makes them.
#[derive(Debug)]
pub struct Network {
    setup: NetworkSetup,
    bound: Mutex<unix::Bound>,
    names: Mutex<names::Names>,
}

impl Network {
    /// The network of a sandbox that has no socket yet.
    pub fn new(setup: NetworkSetup) -> Arc<Network> {
        Arc::new(Network {
            bound: Mutex::default(),
            names: Mutex::new(names::Names::new(&setup.hosts)),
            setup,
        })
    }

    /// The name server's work, if there is one, which ends when this is dropped. It reads the
    /// host's configuration, so it needs a thread without Landlock.
    pub fn name_server(self: &Arc<Network>) -> Option<Box<dyn FnOnce() + Send>> {
        Some(self.setup.name_server.as_ref()?.work(Arc::downgrade(self)))
    }

    /// Waits until a proxy has passed on what the sandbox wrote before it ended.
    pub fn flush(&self) {
        if let Some(proxy) = &self.setup.proxy {
            proxy.flush();
        }
    }

    /// Whether `thread` may do `access`: because the policy grants it, or a hook approves.
    pub fn permits(&self, thread: i32, access: &NetworkAccess, is_granted: bool) -> bool {
        let mut hooks = self.setup.hooks.iter();
        let is_allowed = is_granted || hooks.any(|hook| hook.approve_network(thread, access));
        self.report(thread, access, is_allowed);
        is_allowed
    }

    fn report(&self, thread: i32, access: &NetworkAccess, is_allowed: bool) {
        for hook in &self.setup.hooks {
            hook.note_network(thread, access, is_allowed);
        }
    }

    fn factory_allows(&self, socket: &Socket, wanted: Rights) -> bool {
        let policy = &self.setup.policy;
        policy.factory_allows(socket.family, socket.kind, wanted)
    }
}

/// A map that forgets its oldest entries, so that a sandbox cannot make the agent grow.
#[derive(Debug)]
pub struct BoundedMap<K, V>(VecDeque<(K, V)>);

impl<K, V> Default for BoundedMap<K, V> {
    fn default() -> Self {
        BoundedMap(VecDeque::new())
    }
}

impl<K: PartialEq, V> BoundedMap<K, V> {
    const CAPACITY: usize = 1024;

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: K, value: V) {
        self.0.retain(|(other, _)| *other != key);
        self.0.truncate(Self::CAPACITY - 1);
        self.0.push_front((key, value));
    }

    /// The value of `key`, unless it has been forgotten.
    pub fn get(&self, key: &K) -> Option<&V> {
        let entry = self.0.iter().find(|(other, _)| other == key);
        entry.map(|(_, value)| value)
    }
}
