//! The name server that answers whatever the sandbox sends to port 53.
//!
//! No byte of a query is passed on. A granted name is looked up afresh by the host's C library.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ancho_policy::{NetworkAccess, Protocol};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{RecvFlags, SendFlags, Shutdown};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use super::Network;
use crate::lock;

/// A slow lookup holds up one of these.
const UDP_THREADS: usize = 4;
const SECONDS_TO_LIVE: u32 = 30;
/// As many as fit in 512 bytes beside the longest name.
const MOST_ANSWERS: usize = 8;
const IDLE_CLIENT: Duration = Duration::from_secs(2);

/// The sockets of a sandbox's name server, on the host's loopback interface.
#[derive(Debug)]
pub struct NameServer {
    udp: (Arc<UdpSocket>, SocketAddr),
    tcp: (Arc<TcpListener>, SocketAddr),
    /// The thread in whose name a lookup is reported. A query does not say who sent it.
    last_client: AtomicI32,
}

impl NameServer {
    /// Opens the sockets. Queries wait in them for [`Network::name_server`].
    pub fn open() -> io::Result<NameServer> {
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let addresses = (udp.local_addr()?, tcp.local_addr()?);
        Ok(NameServer {
            udp: (Arc::new(udp), addresses.0),
            tcp: (Arc::new(tcp), addresses.1),
            last_client: AtomicI32::new(0),
        })
    }

    pub(super) fn address(&self, protocol: Protocol) -> SocketAddr {
        match protocol {
            Protocol::Tcp => self.tcp.1,
            Protocol::Udp => self.udp.1,
        }
    }

    pub(super) fn expect_query_from(&self, thread: i32) {
        self.last_client.store(thread, Relaxed);
    }
}

/// Wakes the threads, which find that their network has gone.
impl Drop for NameServer {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.udp.0, Shutdown::Both);
        let _ = rustix::net::shutdown(&self.tcp.0, Shutdown::Both);
    }
}

impl Network {
    /// The name server's work, if there is one, which ends when this is dropped. It reads the
    /// host's configuration, so it needs a thread without Landlock. That thread starts more at the
    /// first query.
    pub fn name_server(self: &Arc<Network>) -> Option<impl FnOnce() + Send + 'static> {
        let server = self.setup.name_server.as_ref()?;
        let (udp, tcp) = (Arc::clone(&server.udp.0), Arc::clone(&server.tcp.0));
        let network = Arc::downgrade(self);
        Some(move || {
            let sockets = [udp.as_fd(), tcp.as_fd()];
            let mut ready = sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None));
            if network.strong_count() == 0 || ancho_sys::privilege::drop_capabilities().is_err() {
                return;
            }
            // If no more threads can be had, this one still answers every datagram.
            std::thread::scope(|scope| {
                let thread = std::thread::Builder::new;
                let _ = thread().spawn_scoped(scope, || serve_streams(&network, &tcp));
                for _ in 1..UDP_THREADS {
                    let _ = thread().spawn_scoped(scope, || serve_datagrams(&network, &udp));
                }
                serve_datagrams(&network, &udp);
            });
        })
    }

    pub(super) fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query).ok()?;
        if query.has_flags(PacketFlag::RESPONSE) {
            return None;
        }
        let mut reply = Packet::new_reply(query.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        let question = query.questions.into_iter().next()?;
        match self.records(&question) {
            Some(records) => reply.answers.extend(records.into_iter().map(|data| {
                ResourceRecord::new(question.qname.clone(), CLASS::IN, SECONDS_TO_LIVE, data)
            })),
            None => *reply.rcode_mut() = RCODE::NameError,
        }
        reply.questions.push(question);
        reply.build_bytes_vec_compressed().ok()
    }

    /// The answers to `question`, or `None` for `NXDOMAIN`.
    fn records(&self, question: &Question<'_>) -> Option<Vec<RData<'static>>> {
        let name = host_name(question)?;
        let thread = self.setup.name_server.as_ref()?.last_client.load(Relaxed);
        let is_granted = self.setup.policy.allows_lookup(&name);
        if !self.permits(thread, &NetworkAccess::Lookup(name.clone()), is_granted) {
            return None;
        }
        let wants_v4 = match question.qtype {
            QTYPE::TYPE(TYPE::A) => true,
            QTYPE::TYPE(TYPE::AAAA) => false,
            _ => return Some(Vec::new()),
        };
        let mut addresses = lock(&self.names).listed(&name);
        if addresses.is_empty() {
            addresses = look_up(&name)?;
        }
        addresses.retain(|address| address.is_ipv4() == wants_v4);
        let mut records = Vec::new();
        for address in addresses.into_iter().take(MOST_ANSWERS) {
            lock(&self.names).learn(&name, address);
            records.push(match address {
                IpAddr::V4(address) => RData::A(address.into()),
                IpAddr::V6(address) => RData::AAAA(address.into()),
            });
        }
        Some(records)
    }
}

/// The name asked about. A label with a dot or an escape in it would be read as another name.
fn host_name(question: &Question<'_>) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    let labels: Vec<&[u8]> = question.qname.as_bytes().collect();
    if labels.is_empty() || !labels.iter().copied().flatten().all(is_plain) {
        return None;
    }
    String::from_utf8(labels.join(&b'.').to_ascii_lowercase()).ok()
}

fn look_up(name: &str) -> Option<Vec<IpAddr>> {
    // The final dot keeps the host's search domains off, which only a bare name needs.
    let dot = if name.contains('.') { "." } else { "" };
    let found = (format!("{name}{dot}"), 1).to_socket_addrs().ok()?;
    let mut found: Vec<SocketAddr> = found.collect();
    // The sandbox cannot find out for itself that IPv6 has no route, and would try it first.
    if found.iter().any(SocketAddr::is_ipv4) {
        let route = |address| UdpSocket::bind("[::]:0")?.connect(address);
        found.retain(|address| address.is_ipv4() || route(*address).is_ok());
    }
    Some(found.iter().map(SocketAddr::ip).collect())
}

fn serve_datagrams(network: &Weak<Network>, socket: &UdpSocket) {
    let mut query = [0; 1500];
    loop {
        let received = rustix::net::recvfrom(socket, &mut query, RecvFlags::empty());
        let Some(network) = network.upgrade() else {
            return;
        };
        if let Ok((length, _, Some(client))) = received
            && let Some(reply) = network.answer(&query[..length])
        {
            let _ = rustix::net::sendto(socket, &reply, SendFlags::empty(), &client);
        }
    }
}

fn serve_streams(network: &Weak<Network>, listener: &TcpListener) {
    while network.strong_count() > 0 {
        match listener.accept() {
            Ok((client, _)) => drop(serve_stream(network, client)),
            // `EMFILE` would otherwise make this spin.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn serve_stream(network: &Weak<Network>, mut client: TcpStream) -> io::Result<()> {
    client.set_read_timeout(Some(IDLE_CLIENT))?;
    client.set_write_timeout(Some(IDLE_CLIENT))?;
    loop {
        let mut length = [0; 2];
        client.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        client.read_exact(&mut query)?;
        let reply = network.upgrade().and_then(|network| network.answer(&query));
        let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
        client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())?;
    }
}
