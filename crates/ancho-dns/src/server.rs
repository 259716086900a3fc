//! The threads that take queries over UDP and TCP.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ancho_agent::Network;
use rustix::event::{PollFd, PollFlags};
use rustix::net::{RecvFlags, SendFlags};

use crate::message;
use crate::outages::Outages;

/// A slow lookup holds up one of these.
const UDP_THREADS: usize = 4;
/// What every client has room for.
const LONGEST_DATAGRAM: usize = 512;
const IDLE_CLIENT: Duration = Duration::from_secs(2);

/// Answers queries for as long as the sandbox's network lasts.
pub(crate) struct Answerer {
    pub(crate) network: Weak<Network>,
    pub(crate) last_client: Arc<AtomicI32>,
    pub(crate) outages: Outages,
}

impl Answerer {
    fn is_finished(&self) -> bool {
        self.network.strong_count() == 0
    }

    fn answer(&self, query: &[u8], room: usize) -> Option<Vec<u8>> {
        let network = self.network.upgrade()?;
        message::answer(
            &network,
            self.last_client.load(Relaxed),
            query,
            room,
            &self.outages,
        )
    }
}

/// Waits for the first query, and only then starts more threads.
pub(crate) fn serve(answerer: &Answerer, udp: &UdpSocket, tcp: &TcpListener) {
    let sockets = [udp.as_fd(), tcp.as_fd()];
    let mut ready = sockets.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None));
    if answerer.is_finished() || ancho_sys::privilege::drop_capabilities().is_err() {
        return;
    }
    // If no more threads can be had, this one still answers every datagram.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new;
        let _ = thread().spawn_scoped(scope, || serve_streams(answerer, tcp));
        for _ in 1..UDP_THREADS {
            let _ = thread().spawn_scoped(scope, || serve_datagrams(answerer, udp));
        }
        serve_datagrams(answerer, udp);
    });
}

fn serve_datagrams(answerer: &Answerer, socket: &UdpSocket) {
    let mut query = [0; 1500];
    loop {
        let received = rustix::net::recvfrom(socket, &mut query, RecvFlags::empty());
        if answerer.is_finished() {
            return;
        }
        if let Ok((length, _, Some(client))) = received
            && let Some(reply) = answerer.answer(&query[..length], LONGEST_DATAGRAM)
        {
            let _ = rustix::net::sendto(socket, &reply, SendFlags::empty(), &client);
        }
    }
}

fn serve_streams(answerer: &Answerer, listener: &TcpListener) {
    while !answerer.is_finished() {
        match listener.accept() {
            Ok((client, _)) => drop(serve_stream(answerer, client)),
            // `EMFILE` would otherwise make this spin.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn serve_stream(answerer: &Answerer, mut client: TcpStream) -> io::Result<()> {
    client.set_read_timeout(Some(IDLE_CLIENT))?;
    client.set_write_timeout(Some(IDLE_CLIENT))?;
    loop {
        let mut length = [0; 2];
        client.read_exact(&mut length)?;
        let mut query = vec![0; u16::from_be_bytes(length).into()];
        client.read_exact(&mut query)?;
        let reply = answerer.answer(&query, u16::MAX.into());
        let reply = reply.ok_or(io::ErrorKind::InvalidData)?;
        client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat())?;
    }
}
