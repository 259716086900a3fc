//! Carries a sandbox's TCP connections through a SOCKS5 server.
//!
//! The agent has already decided that each connection is granted. The sandbox never holds the one
//! to the server, since a second thread could write a request of its own on it first. Its socket is
//! connected to a loopback port instead, from which the bytes are passed on.
//!
//! This crate is internal, and any of it may change in any release.

mod relay;
mod socks;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ancho_agent::{Caller, Proxy, Socket};
use ancho_plan::Error;
use ancho_sys::Errno;

use self::relay::Relays;

type Result<T> = std::result::Result<T, Errno>;

/// How long each step of making a connection may take.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);

/// The client of one SOCKS5 server.
#[derive(Debug)]
pub struct SocksClient {
    server: Vec<SocketAddr>,
    relays: Arc<Relays>,
}

impl SocksClient {
    /// Looks `server` up. Each connection uses the first of its addresses that answers.
    pub fn find(server: &ancho_policy::Proxy) -> std::result::Result<SocksClient, Error> {
        let found = (server.host.as_str(), server.port).to_socket_addrs();
        let found = found.map_err(|cause| {
            Error::cannot(format_args!("find the SOCKS server {server}"), cause)
                .with_help("check its name, or give its address")
        })?;
        Ok(SocksClient {
            server: found.collect(),
            relays: Arc::default(),
        })
    }
}

impl Proxy for SocksClient {
    fn connect(&self, caller: &Caller, socket: &Socket, address: SocketAddr) -> Result<()> {
        if rustix::net::getpeername(&socket.fd).is_ok() {
            return Err(Errno::ISCONN);
        }
        if self.relays.is_full() {
            return Err(Errno::NOBUFS);
        }
        let server = socks::connect(caller, &self.server, address)?;
        let loopback: IpAddr = if socket.family == libc::AF_INET || socket.is_dual_stack() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        };
        let listener = TcpListener::bind((loopback, 0)).map_err(errno)?;
        listener.set_nonblocking(true).map_err(errno)?;
        let connected = socket.connect(caller, listener.local_addr().map_err(errno)?);
        if !matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            return connected;
        }
        let (own, deadline) = (socket.local_address()?, Instant::now() + STEP_TIMEOUT);
        // Any process on this machine could have connected first.
        let client = socket.wait_for(caller, None, Some(deadline), || {
            match listener.accept().map_err(errno)? {
                (client, from) if from == own => Ok(client),
                _ => Err(Errno::AGAIN),
            }
        })?;
        self.relays.start(client, server).map_err(errno)?;
        connected
    }

    fn flush(&self) {
        self.relays.flush();
    }
}

fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
