//! The sandbox's sockets.
//!
//! The agent makes each call that names an address itself, on a copy of the address and on the
//! caller's own socket, so no other thread can change either once it has been checked.

mod address;
mod calls;
mod control;
mod dns;
mod internet;
mod listeners;
mod names;
mod replies;
mod send;
mod socket;
mod unix;

#[cfg(fuzzing)]
#[path = "../../fuzz/call.rs"]
pub(crate) mod fuzzing;

use std::collections::VecDeque;
use std::fmt::Debug;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ancho_policy::{NetworkAccess, Protocol, Rights};

pub use self::dns::NameServer;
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
    pub name_server: Option<NameServer>,
    /// What carries granted TCP connections, if they do not go direct.
    pub proxy: Option<Box<dyn Proxy>>,
    /// What lists the network interfaces, if the sandbox may.
    pub interfaces: Option<Box<dyn Interfaces>>,
    /// Who is told of each decision, and asked before a refusal.
    pub hooks: Vec<Arc<dyn Hooks>>,
}

/// Carries TCP connections that the policy has already allowed.
pub trait Proxy: Debug + Send + Sync {
    /// Connects the caller's `socket` so that its bytes reach `address`.
    fn connect(&self, caller: &Caller, socket: &Socket, address: SocketAddr) -> Result<()>;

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
    listeners: Mutex<listeners::Listeners>,
    names: Mutex<names::Names>,
    /// By inode, each socket that was redirected to the name server, and the address that it named.
    redirected: Mutex<BoundedMap<u64, (Protocol, SocketAddr)>>,
}

impl Network {
    /// The network of a sandbox that has no socket yet.
    pub fn new(setup: NetworkSetup) -> Arc<Network> {
        Arc::new(Network {
            bound: Mutex::default(),
            listeners: Mutex::default(),
            names: Mutex::new(names::Names::new(&setup.hosts)),
            redirected: Mutex::default(),
            setup,
        })
    }

    /// Waits until a proxy has passed on what the sandbox wrote before it ended.
    pub fn flush(&self) {
        if let Some(proxy) = &self.setup.proxy {
            proxy.flush();
        }
    }

    /// Whether `thread` may do `access`: because the policy grants it, or a hook approves.
    fn permits(&self, thread: i32, access: &NetworkAccess, is_granted: bool) -> bool {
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
struct BoundedMap<K, V>(VecDeque<(K, V)>);

impl<K, V> Default for BoundedMap<K, V> {
    fn default() -> Self {
        BoundedMap(VecDeque::new())
    }
}

impl<K: PartialEq, V> BoundedMap<K, V> {
    const CAPACITY: usize = 1024;

    fn insert(&mut self, key: K, value: V) {
        self.0.retain(|(other, _)| *other != key);
        self.0.truncate(Self::CAPACITY - 1);
        self.0.push_front((key, value));
    }

    fn get(&self, key: &K) -> Option<&V> {
        let entry = self.0.iter().find(|(other, _)| other == key);
        entry.map(|(_, value)| value)
    }
}
