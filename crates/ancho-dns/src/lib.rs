//! The name server that answers whatever a sandbox sends to port 53.
//!
//! It reads and writes DNS messages and decides nothing: [`Network::resolve`] says which names may
//! be looked up, looks them up, and records what the sandbox may then reach.
//!
//! This crate is internal. It is public only so that `ancho-sandbox` can call it.

mod message;
mod outages;
mod replies;
mod server;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ancho_agent::{BoundedMap, Caller, NameServer, Network, Socket};
use ancho_policy::Protocol;
use rustix::net::Shutdown;

#[cfg(fuzzing)]
pub use crate::{message::answer, outages::Outages};

type Result<T> = std::result::Result<T, ancho_sys::Errno>;

/// By inode, each socket that was redirected to the name server, and the address that it named.
type Redirected = BoundedMap<u64, (Protocol, SocketAddr)>;

/// The sockets of a sandbox's name server, on the host's loopback interface.
#[derive(Debug)]
pub struct Server {
    udp: (Arc<UdpSocket>, u16),
    tcp: (Arc<TcpListener>, u16),
    /// The thread in whose name a lookup is reported. A query does not say who sent it.
    last_client: Arc<AtomicI32>,
    redirected: Mutex<Redirected>,
}

impl Server {
    /// Opens the sockets. Queries wait in them for [`NameServer::work`].
    pub fn open() -> io::Result<Box<dyn NameServer>> {
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let ports = (udp.local_addr()?.port(), tcp.local_addr()?.port());
        Ok(Box::new(Server {
            udp: (Arc::new(udp), ports.0),
            tcp: (Arc::new(tcp), ports.1),
            last_client: Arc::default(),
            redirected: Mutex::default(),
        }))
    }

    fn redirected(&self) -> MutexGuard<'_, Redirected> {
        self.redirected
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl NameServer for Server {
    fn port(&self, protocol: Protocol) -> u16 {
        match protocol {
            Protocol::Tcp => self.tcp.1,
            Protocol::Udp => self.udp.1,
        }
    }

    fn work(&self, network: Weak<Network>) -> Box<dyn FnOnce() + Send> {
        let (udp, tcp) = (Arc::clone(&self.udp.0), Arc::clone(&self.tcp.0));
        let answerer = server::Answerer {
            network,
            last_client: Arc::clone(&self.last_client),
            outages: outages::Outages::default(),
        };
        Box::new(move || server::serve(&answerer, &udp, &tcp))
    }

    fn expect_query(&self, caller: &Caller, socket: &Socket, asked: SocketAddr) -> Result<()> {
        let (inode, protocol) = (socket.inode()?, socket.protocol()?);
        self.redirected().insert(inode, (protocol, asked));
        self.last_client.store(caller.thread, Relaxed);
        Ok(())
    }

    fn show_asked_address(&self, caller: &Caller) -> Result<Option<i64>> {
        let Some(inode) = Socket::peek_inode(caller) else {
            return Ok(None);
        };
        let Some((protocol, asked)) = self.redirected().get(&inode).copied() else {
            return Ok(None);
        };
        let real = (Ipv4Addr::LOCALHOST, self.port(protocol)).into();
        replies::make_call(caller, protocol, asked, real)
    }
}

/// Wakes the threads, which find that their network has gone.
impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.udp.0, Shutdown::Both);
        let _ = rustix::net::shutdown(&self.tcp.0, Shutdown::Both);
    }
}
