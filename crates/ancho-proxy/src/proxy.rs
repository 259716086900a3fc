//! The process from start to end: its setup, ancho's orders, and its questions to ancho.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ancho_http::upstream::{Scheme, Upstream, Upstreams};
use ancho_http::{Rule, Site};
use ancho_proxy_link::wire::{self, Answer, Asker, Order, Question, Report, Setup, Stores, Trust};
use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, oneshot};

use crate::authority::Authority;
use crate::connection::Connection;
use crate::secrets::Secret;
use crate::stream::Server;
use crate::uploads::{Open, Uploads};
use crate::verify::Verifier;
use crate::{BoxError, confine, lock, relay, stores, tunnel};

/// Any more are reset.
const MOST_CONNECTIONS: usize = 4096;
const MOST_QUESTIONS: usize = 32;

/// All that the connections share.
pub(crate) struct Proxy {
    pub(crate) rules: Vec<Rule>,
    pub(crate) secrets: Vec<Secret>,
    pub(crate) socks: Option<Upstream>,
    pub(crate) upstreams: Upstreams,
    /// There if the proxy opens hosts.
    pub(crate) authority: Option<Authority>,
    /// There if the proxy speaks TLS with a server.
    pub(crate) verifier: Option<Verifier>,
    channel: Channel,
    connections: Semaphore,
    questions: Semaphore,
    next_id: AtomicU64,
    unanswered: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    sandboxes: Mutex<HashMap<u64, Uploads>>,
}

/// Runs until ancho has gone.
pub(crate) fn main() -> Result<(), BoxError> {
    let channel = Channel::from(confine::isolate()?);
    let (mut setup, _): (Setup, _) = wire::receive(&channel)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let stores = setup.stores.take();
    let mut proxy = Proxy::new(channel, setup)?;
    if let Some(stores) = stores {
        let trust = proxy.make_ca(&stores).map_err(|error| error.to_string());
        wire::send(&proxy.channel, &trust, &[])?;
    }
    confine::enter()?;
    let proxy: &Proxy = Box::leak(Box::new(proxy));
    runtime.block_on(proxy.take_orders())
}

fn stream(socket: Option<OwnedFd>) -> io::Result<TcpStream> {
    let stream = std::net::TcpStream::from(socket.ok_or(Errno::BADMSG)?);
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    TcpStream::from_std(stream)
}

impl Proxy {
    fn new(channel: Channel, setup: Setup) -> Result<Proxy, BoxError> {
        let rules = setup.rules.iter().map(|text| text.parse());
        let secrets = setup.secrets.into_iter().map(Secret::new);
        let mut proxy = Proxy {
            rules: rules.collect::<Result<_, _>>()?,
            secrets: secrets.collect::<Result<_, _>>()?,
            socks: setup.socks,
            upstreams: setup.upstreams,
            authority: None,
            verifier: None,
            channel,
            connections: Semaphore::new(MOST_CONNECTIONS),
            questions: Semaphore::new(MOST_QUESTIONS),
            next_id: AtomicU64::default(),
            unanswered: Mutex::default(),
            sandboxes: Mutex::default(),
        };
        let opens_hosts = !proxy.rules.is_empty() || !proxy.secrets.is_empty();
        if opens_hosts || proxy.upstreams.all().any(|it| it.scheme == Scheme::Https) {
            proxy.verifier = Some(Verifier::of_user()?);
        }
        Ok(proxy)
    }

    fn make_ca(&mut self, stores: &Stores) -> Result<Trust, BoxError> {
        let authority = self.authority.insert(Authority::new()?);
        let roots = self.verifier.as_ref().map_or(&[][..], Verifier::roots);
        stores::with_ca(stores, roots, authority.certificate())
    }

    async fn take_orders(&'static self) -> Result<(), BoxError> {
        let socket =
            std::os::unix::net::UnixStream::from(self.channel.as_fd().try_clone_to_owned()?);
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;
        let peek = || Ok(rustix::net::recv(&socket, &mut [0], RecvFlags::PEEK)?);
        loop {
            // ancho writes each message whole, so the rest of one that has begun is no long wait.
            socket.async_io(Interest::READABLE, peek).await?;
            let (order, sockets) = wire::receive(&self.channel)?;
            // A connection that cannot be served is closed, and the others go on.
            let _ = self.obey(order, sockets);
        }
    }

    fn obey(&'static self, order: Order, sockets: Vec<OwnedFd>) -> Result<(), BoxError> {
        let mut sockets = sockets.into_iter();
        match order {
            Order::Carry(granted) => {
                let (client, place) = (stream(sockets.next())?, self.connections.try_acquire()?);
                let open = self.open(granted.asker.sandbox);
                tokio::spawn(async move {
                    Connection::new(self, granted, &open)
                        .serve(client, open)
                        .await;
                    drop(place);
                });
            }
            Order::Dial { id, address } => drop(tokio::spawn(self.dial_for_ancho(id, address))),
            Order::Join { sandbox } => {
                let (client, server) = (stream(sockets.next())?, stream(sockets.next())?);
                let (place, open) = (self.connections.try_acquire()?, self.open(sandbox));
                tokio::spawn(async move {
                    relay::relay(client, Server::Tcp(server), Vec::new(), open).await;
                    drop(place);
                });
            }
            Order::Flush { id, sandbox } => {
                let uploads = lock(&self.sandboxes).remove(&sandbox).unwrap_or_default();
                tokio::spawn(async move {
                    if !uploads.finish().await {
                        self.warn("a server did not take all that the program sent".to_owned());
                    }
                    self.report(&Report::Done { id, errno: None }, &[]);
                });
            }
            Order::Answer { id, answer } => {
                if let Some(asker) = lock(&self.unanswered).remove(&id) {
                    let _ = asker.send(answer);
                }
            }
        }
        Ok(())
    }

    fn open(&self, sandbox: u64) -> Open {
        lock(&self.sandboxes).entry(sandbox).or_default().open()
    }

    async fn dial_for_ancho(&self, id: u64, address: SocketAddr) {
        match tunnel::to_address(self, address).await {
            Ok(server) => self.report(&Report::Done { id, errno: None }, &[server.as_fd()]),
            Err(error) => {
                let errno = Errno::from_io_error(&error).unwrap_or(Errno::CONNREFUSED);
                let errno = Some(errno.raw_os_error());
                self.report(&Report::Done { id, errno }, &[]);
            }
        }
    }

    /// If ancho has gone, [`Proxy::take_orders`] finds out.
    fn report(&self, report: &Report, sockets: &[BorrowedFd<'_>]) {
        let _ = wire::send(&self.channel, report, sockets);
    }

    pub(crate) fn warn(&self, message: String) {
        self.report(&Report::Warning(message), &[]);
    }

    pub(crate) async fn ask(&self, asker: Asker, question: Question) -> Answer {
        let _turn = self.questions.acquire().await;
        let (id, (sender, answer)) = (self.next_id.fetch_add(1, Relaxed), oneshot::channel());
        lock(&self.unanswered).insert(id, sender);
        self.report(
            &Report::Ask {
                id,
                asker,
                question,
            },
            &[],
        );
        answer.await.unwrap_or(Answer::No)
    }

    pub(crate) fn secrets_of(&self, site: &Site, port: u16) -> Vec<&Secret> {
        let secrets = self.secrets.iter();
        secrets.filter(|it| it.usage.includes(site, port)).collect()
    }
}
