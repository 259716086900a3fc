//! The sandbox's sockets. Every call that names an address is made by the agent, on a copy of the
//! address and on the caller's own socket, so no other thread can change either once it is checked.

mod address;
pub(crate) mod calls;
mod control;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
pub(crate) mod interfaces;
mod internet;
mod listeners;
mod names;
pub(crate) mod replies;
mod resolver;
mod ruled;
pub(crate) mod send;
mod socket;
mod socks;
mod unix;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Mutex;

use ancho_policy::{Network, NetworkAccess};
use ancho_sys::Errno;

pub use self::resolver::Resolver;
use crate::call::Call;
use crate::{Agent, Traps};

/// A network policy, with what the planner found out for it on this host.
#[derive(Debug, Default)]
pub struct NetworkSetup {
    /// What is granted.
    pub policy: Network,
    /// Whether the program's Landlock ruleset refuses every port and every outside Unix socket.
    pub is_guarded: bool,
    /// Each granted Unix socket: the sandbox's path for it, and the file.
    pub unix: Vec<(PathBuf, OwnedFd)>,
    /// The text of the sandbox's hosts file, as it was at the start.
    pub hosts: String,
    /// The addresses of the SOCKS server.
    pub proxy: Vec<SocketAddr>,
    /// The name server, if the sandbox may look names up.
    pub resolver: Option<Resolver>,
}

/// What the agent remembers of a sandbox's sockets.
#[derive(Debug, Default)]
pub(crate) struct Sockets {
    bound: Mutex<unix::Bound>,
    listeners: Mutex<listeners::Listeners>,
    names: Mutex<names::Names>,
    /// The name server that each socket believes that it asked.
    asked: Mutex<Recent<u64, (ancho_policy::Protocol, SocketAddr)>>,
    stand_ins: interfaces::stand_in::StandIns,
    uploads: socks::Uploads,
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// A map that forgets its oldest entries, so that a sandbox cannot make the agent grow.
#[derive(Debug)]
struct Recent<K, V>(std::collections::VecDeque<(K, V)>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Recent(std::collections::VecDeque::new())
    }
}

impl<K: PartialEq, V> Recent<K, V> {
    const CAPACITY: usize = 1024;

    fn insert(&mut self, key: K, value: V) {
        self.0.retain(|(other, _)| *other != key);
        self.0.truncate(Self::CAPACITY - 1);
        self.0.push_front((key, value));
    }

    fn get(&self, key: &K) -> Option<&V> {
        self.0
            .iter()
            .find(|(other, _)| other == key)
            .map(|(_, value)| value)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Agent {
    /// Every refusal of something on the network passes through here, and gets its error. For a
    /// lookup, `thread` is the one that last addressed the resolver.
    pub(crate) fn refuse_network(
        &self,
        thread: i32,
        access: &NetworkAccess,
        errno: Errno,
    ) -> Errno {
        if let Some(watcher) = self.watcher() {
            watcher.refused_network(&crate::Caller::of(thread), access);
        }
        errno
    }
}

impl Call<'_> {
    fn network(&self) -> &Network {
        &self.agent.setup.network.policy
    }

    fn refuse_network(&self, access: NetworkAccess) -> Errno {
        self.agent
            .refuse_network(self.thread, &access, Errno::ACCESS)
    }

    /// Refuses `access`, which the policy does not allow, unless whoever is asked allows it.
    fn appeal(&self, access: NetworkAccess) -> crate::Result<()> {
        match self.agent.appeal_network(self.thread, &access) {
            true => Ok(()),
            false => Err(self.refuse_network(access)),
        }
    }

    /// Whether the kernel finds the right Unix socket by a path, and refuses those of outsiders.
    fn kernel_decides_paths(&self) -> bool {
        let setup = &self.agent.setup;
        setup.network.is_guarded && !setup.table.needs().contains(Traps::SOCKETS)
    }
}
