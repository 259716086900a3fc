//! The name server that answers whatever the sandbox sends to port 53.
//!
//! No byte of a query is passed on. A granted name is looked up afresh by the host's C library.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ancho_policy::{NetworkAccess, Protocol};
use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags};
use rustix::net::Shutdown;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use crate::{Agent, lock};

/// A slow lookup holds up one of these.
const UDP_THREADS: usize = 4;
const SECONDS_TO_LIVE: u32 = 30;
/// As many as fit in 512 bytes beside the longest name.
const MOST_ANSWERS: usize = 8;
const IDLE_CLIENT: Duration = Duration::from_secs(2);

/// The loopback sockets of a sandbox's name server.
#[derive(Debug)]
pub struct Resolver {
    udp: (Arc<UdpSocket>, SocketAddr),
    tcp: (Arc<TcpListener>, SocketAddr),
    last_asker: AtomicI32,
}

impl Resolver {
    /// Opens the sockets. Queries wait in them for [`Agent::name_servers`].
    pub fn open() -> io::Result<Resolver> {
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let addresses = (udp.local_addr()?, tcp.local_addr()?);
        Ok(Resolver {
            udp: (Arc::new(udp), addresses.0),
            tcp: (Arc::new(tcp), addresses.1),
            last_asker: AtomicI32::new(0),
        })
    }

    pub(super) fn address(&self, protocol: Protocol) -> SocketAddr {
        match protocol {
            Protocol::Tcp => self.tcp.1,
            Protocol::Udp => self.udp.1,
        }
    }

    /// Where `thread` is to send its query.
    pub(super) fn address_for(&self, thread: i32, protocol: Protocol) -> SocketAddr {
        self.last_asker.store(thread, Relaxed);
        self.address(protocol)
    }
}

/// Wakes the threads, which find that their agent has gone.
impl Drop for Resolver {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.udp.0, Shutdown::Both);
        let _ = rustix::net::shutdown(&self.tcp.0, Shutdown::Both);
    }
}

impl Agent {
    /// The name server's work, for threads that are not confined as the agent's are: they read the
    /// host's configuration. Each ends when the agent is dropped.
    pub fn name_servers(self: &Arc<Agent>) -> Vec<impl FnOnce() + Send + 'static> {
        let Some(resolver) = &self.setup.network.resolver else {
            return Vec::new();
        };
        let work = |index| {
            let agent = Arc::downgrade(self);
            let (udp, tcp) = (Arc::clone(&resolver.udp.0), Arc::clone(&resolver.tcp.0));
            move || match ancho_sys::privilege::drop_capabilities() {
                Ok(()) if index == UDP_THREADS => serve_streams(&agent, &tcp),
                Ok(()) => serve_datagrams(&agent, &udp),
                Err(_) => {}
            }
        };
        (0..=UDP_THREADS).map(work).collect()
    }

    /// What is readable while a query waits for the name server.
    pub fn queries(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let resolver = self.setup.network.resolver.iter();
        resolver.flat_map(|it| [it.udp.0.as_fd(), it.tcp.0.as_fd()])
    }

    /// Work that waits until the name server has a query, and says whether one came before the agent
    /// was dropped. Many a program with the network asks for no name.
    pub fn first_query(self: &Arc<Agent>) -> Option<impl FnOnce() -> bool + Send + 'static> {
        let resolver = self.setup.network.resolver.as_ref()?;
        let agent = Arc::downgrade(self);
        let (udp, tcp) = (Arc::clone(&resolver.udp.0), Arc::clone(&resolver.tcp.0));
        Some(move || {
            let mut ready =
                [udp.as_fd(), tcp.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None));
            agent.strong_count() > 0
        })
    }

    pub(super) fn answer(&self, query: &[u8]) -> Option<Vec<u8>> {
        let query = Packet::parse(query)
            .ok()
            .filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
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

    /// The answers to `question`, or `None` if the sandbox is to think that there is no such name.
    fn records(&self, question: &Question<'_>) -> Option<Vec<RData<'static>>> {
        let name = host_name(question)?;
        let network = &self.setup.network;
        let thread = network.resolver.as_ref()?.last_asker.load(Relaxed);
        let access = NetworkAccess::Lookup(name.clone());
        if !network.policy.allows_lookup(&name) && !self.appeal_network(thread, &access) {
            self.refuse_network(thread, &access, Errno::NOENT);
            return None;
        }
        self.note_network(thread, || access);
        let wants_v4 = match question.qtype {
            QTYPE::TYPE(TYPE::A) => true,
            QTYPE::TYPE(TYPE::AAAA) => false,
            _ => return Some(Vec::new()),
        };
        let listed = lock(&self.sockets.names).listed(&self.setup.network, &name);
        let addresses = if listed.is_empty() {
            look_up(&name)?
        } else {
            listed
        };
        let addresses = addresses
            .into_iter()
            .filter(|address| address.is_ipv4() == wants_v4);
        let record = |address| {
            lock(&self.sockets.names).learn(&name, address);
            match address {
                IpAddr::V4(address) => RData::A(address.into()),
                IpAddr::V6(address) => RData::AAAA(address.into()),
            }
        };
        Some(addresses.take(MOST_ANSWERS).map(record).collect())
    }
}

/// The name asked about. A label with a dot or an escape in it would be read as another name.
fn host_name(question: &Question<'_>) -> Option<String> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    let labels: Vec<&[u8]> = question.qname.as_bytes().collect();
    let is_host = !labels.is_empty() && labels.iter().copied().flatten().all(is_plain);
    String::from_utf8(labels.join(&b'.').to_ascii_lowercase())
        .ok()
        .filter(|_| is_host)
}

fn look_up(name: &str) -> Option<Vec<IpAddr>> {
    // The final dot keeps the host's search domains off, which only a bare name needs.
    let name = if name.contains('.') {
        format!("{name}.")
    } else {
        name.to_owned()
    };
    let mut found: Vec<SocketAddr> = (name, 1).to_socket_addrs().ok()?.collect();
    // The sandbox cannot find out for itself that IPv6 leads nowhere, and would try it first.
    if found.iter().any(SocketAddr::is_ipv4) {
        let has_route = |address| {
            UdpSocket::bind("[::]:0")
                .and_then(|probe| probe.connect(address))
                .is_ok()
        };
        found.retain(|address| address.is_ipv4() || has_route(*address));
    }
    Some(found.iter().map(SocketAddr::ip).collect())
}

fn serve_datagrams(agent: &Weak<Agent>, socket: &UdpSocket) {
    let mut query = [0; 1500];
    loop {
        let received = rustix::net::recvfrom(socket, &mut query, rustix::net::RecvFlags::empty());
        let Some(agent) = agent.upgrade() else {
            return;
        };
        if let Ok((length, _, Some(client))) = received
            && let Some(reply) = agent.answer(&query[..length])
        {
            let _ = rustix::net::sendto(socket, &reply, rustix::net::SendFlags::empty(), &client);
        }
    }
}

fn serve_streams(agent: &Weak<Agent>, listener: &TcpListener) {
    while agent.strong_count() > 0 {
        match listener.accept() {
            Ok((client, _)) => drop(serve_stream(agent, client)),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn serve_stream(agent: &Weak<Agent>, mut client: TcpStream) -> io::Result<()> {
    client.set_read_timeout(Some(IDLE_CLIENT))?;
    client.set_write_timeout(Some(IDLE_CLIENT))?;
    loop {
        let mut length = [0; 2];
        client.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        client.read_exact(&mut query)?;
        let reply = agent.upgrade().and_then(|agent| agent.answer(&query));
        let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
        client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())?;
    }
}
