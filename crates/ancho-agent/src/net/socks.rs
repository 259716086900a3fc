//! TCP connections through a SOCKS5 server (RFC 1928).
//!
//! The sandbox never holds the connection to the server: a second thread could write a request of
//! its own on it first. Its socket is connected to the agent instead, which passes the bytes on.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use ancho_sys::Errno;
use rustix::event::PollFlags;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{RecvFlags, SendFlags};

use super::address::canonical;
use super::errno;
use super::socket::Socket;
use crate::call::Call;
use crate::{Agent, Result, lock};

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;
const PATIENCE: Duration = Duration::from_secs(30);
/// How long the end of a run waits for a server to take what the sandbox wrote.
const LAST_UPLOAD: Duration = Duration::from_secs(5);
const MOST_RELAY_THREADS: usize = 1024;
const STACK_SIZE: usize = 64 * 1024;

/// The number of connections on which the sandbox may have written what the server has not got.
pub(super) type Uploads = Arc<(Mutex<usize>, Condvar)>;

impl Agent {
    /// Waits until what the sandbox wrote before it ended has been passed to the SOCKS server.
    pub fn flush_connections(&self) {
        let (count, changed) = &*self.sockets.uploads;
        drop(changed.wait_timeout_while(lock(count), LAST_UPLOAD, |count| *count > 0));
    }
}

impl Call<'_> {
    pub(super) fn connect_by_proxy(&self, socket: &Socket, address: SocketAddr) -> Result<()> {
        if rustix::net::getpeername(&socket.fd).is_ok() {
            return Err(Errno::ISCONN);
        }
        // Each relay thread holds a count, and may outlive the sandbox's end of its connection.
        if Arc::strong_count(&self.agent.sockets.uploads) > MOST_RELAY_THREADS {
            return Err(Errno::NOBUFS);
        }
        let server = self.reach_proxy()?;
        self.request(&server, address)?;
        let loopback: IpAddr = match socket.family == libc::AF_INET || socket.is_dual_stack() {
            true => Ipv4Addr::LOCALHOST.into(),
            false => Ipv6Addr::LOCALHOST.into(),
        };
        let door = TcpListener::bind((loopback, 0)).map_err(errno)?;
        door.set_nonblocking(true).map_err(errno)?;
        let connected =
            self.connect_to(socket, &socket.internet(door.local_addr().map_err(errno)?));
        if !matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
            return connected;
        }
        let (caller, deadline) = (socket.local_address()?, Instant::now() + PATIENCE);
        // Any process on this machine could have come to the door first.
        let client = self.wait_for(socket, None, Some(deadline), || {
            match door.accept().map_err(errno)? {
                (client, from) if canonical(from) == caller => Ok(client),
                _ => Err(Errno::AGAIN),
            }
        })?;
        relay(client, server.fd.into(), &self.agent.sockets.uploads).map_err(errno)?;
        connected
    }

    fn reach_proxy(&self) -> Result<Socket> {
        let mut failure = Errno::HOSTUNREACH;
        for address in &self.agent.setup.network.proxy {
            let family = if address.is_ipv4() {
                libc::AF_INET
            } else {
                libc::AF_INET6
            };
            let attempt = Socket::new(family, libc::SOCK_STREAM).and_then(|server| {
                sockopt::set_socket_timeout(&server.fd, Timeout::Send, Some(PATIENCE))?;
                self.connect_to(&server, &server.internet(*address))?;
                sockopt::set_socket_timeout(&server.fd, Timeout::Send, None).map(|()| server)
            });
            match attempt {
                Ok(server) => return Ok(server),
                Err(Errno::INPROGRESS) => failure = Errno::TIMEDOUT,
                Err(errno) => failure = errno,
            }
        }
        Err(failure)
    }

    fn request(&self, server: &Socket, address: SocketAddr) -> Result<()> {
        let send = |bytes: &[u8]| rustix::net::send(&server.fd, bytes, SendFlags::NOSIGNAL);
        send(&[VERSION, 1, NO_AUTHENTICATION])?;
        if self.receive_exactly(server, 2)? != [VERSION, NO_AUTHENTICATION] {
            return Err(Errno::CONNREFUSED);
        }
        let host = match address.ip() {
            IpAddr::V4(address) => [&[1], &address.octets()[..]].concat(),
            IpAddr::V6(address) => [&[4], &address.octets()[..]].concat(),
        };
        send(
            &[
                &[VERSION, CONNECT, 0],
                &host[..],
                &address.port().to_be_bytes(),
            ]
            .concat(),
        )?;
        // The reply ends with an address, whose first byte is read here, and a port.
        let left = match self.receive_exactly(server, 5)?[..] {
            [VERSION, 0, _, 1, _] => 3,
            [VERSION, 0, _, 3, length] => length.into(),
            [VERSION, 0, _, 4, _] => 15,
            [VERSION, 3, ..] => return Err(Errno::NETUNREACH),
            [VERSION, 4, ..] => return Err(Errno::HOSTUNREACH),
            [VERSION, 6, ..] => return Err(Errno::TIMEDOUT),
            _ => return Err(Errno::CONNREFUSED),
        };
        self.receive_exactly(server, left + 2).map(drop)
    }

    fn receive_exactly(&self, server: &Socket, length: usize) -> Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; length], 0);
        let deadline = Some(Instant::now() + PATIENCE);
        while filled < length {
            let attempt =
                || rustix::net::recv(&server.fd, &mut bytes[filled..], RecvFlags::DONTWAIT);
            filled += match self.wait_for(server, Some(PollFlags::IN), deadline, attempt) {
                Ok((0, _)) => return Err(Errno::CONNREFUSED),
                Err(Errno::AGAIN) => return Err(Errno::TIMEDOUT),
                result => result?.0,
            };
        }
        Ok(bytes)
    }
}

/// Counts as an upload while it lives.
struct Upload(Uploads);

impl Drop for Upload {
    fn drop(&mut self) {
        *lock(&self.0.0) -= 1;
        self.0.1.notify_all();
    }
}

fn relay(client: TcpStream, server: TcpStream, uploads: &Uploads) -> std::io::Result<()> {
    let (client, server) = (Arc::new(client), Arc::new(server));
    *lock(&uploads.0) += 1;
    let upload = Upload(Arc::clone(uploads));
    for (from, to, upload) in [
        (Arc::clone(&client), Arc::clone(&server), Some(upload)),
        (server, client, None),
    ] {
        to.set_nodelay(true)?;
        let counted = Arc::clone(uploads);
        std::thread::Builder::new()
            .stack_size(STACK_SIZE)
            .spawn(move || {
                let ended = std::io::copy(&mut &*from, &mut &*to).is_ok();
                let _ = to.shutdown(if ended {
                    Shutdown::Write
                } else {
                    Shutdown::Both
                });
                drop((upload, counted));
            })?;
    }
    Ok(())
}
