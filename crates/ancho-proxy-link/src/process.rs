//! The proxy's process, and the thread that listens to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, Once, Weak};
use std::{fmt, io};

use ancho_http::Site;
use ancho_http::upstream::{Scheme, Upstream};
use ancho_plan::Error;
use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use ancho_sys::signal::{Signal, SignalSet};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions};

use crate::carrier::Sandbox;
use crate::wire::{self, Answer, Asker, Order, Question, Report, Secret, Setup, Stores, Trust};
use crate::{IS_BUILT_IN, Link, PROCESS_NAME, lock, warn};

/// The only variables that the proxy gets. They name the user's trust store.
const TRUST_STORE: [&str; 2] = ["SSL_CERT_FILE", "SSL_CERT_DIR"];
/// Each question takes a thread. The proxy asks fewer at once.
const MOST_QUESTIONS: usize = 64;
const MOST_WARNINGS: usize = 8;

/// How an order ended, with the socket that it made.
pub(crate) type Outcome = Result<Option<OwnedFd>, Errno>;

/// A running proxy. Dropping this ends it.
pub(crate) struct Process {
    pidfd: OwnedFd,
    channel: Arc<Channel>,
    /// Held while a message is sent.
    sending: Mutex<()>,
    /// Who waits for each order. `None` once the proxy has gone.
    waiting: Mutex<Option<BTreeMap<u64, Sender<Outcome>>>>,
    next_id: AtomicU64,
    sandboxes: Mutex<BTreeMap<u64, Weak<Sandbox>>>,
    questions: AtomicUsize,
    listening: Once,
    is_dismissed: AtomicBool,
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").finish_non_exhaustive()
    }
}

fn find(mut upstream: Upstream) -> Result<Upstream, Error> {
    let found = match &upstream.site {
        Site::Address(address) => vec![*address],
        Site::Name(name) => ancho_nss::addresses(name).map_err(|_| {
            Error::refused(format!(
                "cannot find the proxy {upstream}: its name does not resolve"
            ))
            .with_help("check it in --socks, https_proxy or http_proxy, or give its address")
        })?,
    };
    let with_port = |address| SocketAddr::new(address, upstream.port);
    upstream.addresses = found.into_iter().map(with_port).collect();
    Ok(upstream)
}

fn socks_server(server: &ancho_policy::Proxy) -> Result<Upstream, Error> {
    let name = || Site::Name(server.host.clone());
    find(Upstream {
        scheme: Scheme::Socks,
        site: server.host.parse().map_or_else(|_| name(), Site::Address),
        port: server.port,
        addresses: Vec::new(),
        login: None,
    })
}

fn spawn() -> io::Result<(Channel, OwnedFd)> {
    let (ours, theirs) = Channel::pair()?;
    let variable = |name| Some((name, std::env::var_os(name)?));
    let child = Command::new("/proc/self/exe")
        .arg0(PROCESS_NAME)
        .env_clear()
        .envs(TRUST_STORE.into_iter().filter_map(variable))
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Ctrl-C is for the program, which may well go on.
        .process_group(0)
        .spawn()?;
    let pidfd = rustix::process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    Ok((ours, pidfd))
}

/// Starts a thread that takes none of the process's signals.
fn spawn_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mask = SignalSet::ALL.set_mask();
    let spawned = std::thread::Builder::new().spawn(work);
    mask.set_mask();
    spawned.map(drop)
}

impl Process {
    /// Does not wait for the proxy, which confines itself before it reads its first order.
    pub(crate) fn start(
        link: &Link,
        secrets: Vec<Secret>,
        stores: Option<Stores>,
    ) -> Result<Arc<Process>, Error> {
        if !IS_BUILT_IN.load(SeqCst) {
            return Err(Error::refused(
                "cannot enforce this network policy: it needs ancho's proxy, which this program lacks",
            )
            .with_help("depend on ancho-proxy, and call ancho_proxy::serve_if_asked() first in main"));
        }
        let mut upstreams = link.upstreams.clone();
        upstreams.https = upstreams.https.map(find).transpose()?;
        upstreams.http = upstreams.http.map(find).transpose()?;
        let setup = Setup {
            rules: link.rules.iter().map(ToString::to_string).collect(),
            secrets,
            socks: link.socks.as_ref().map(socks_server).transpose()?,
            upstreams,
            stores,
        };
        let (channel, pidfd) = spawn().map_err(|cause| Error::cannot("start the proxy", cause))?;
        let process = Process {
            pidfd,
            channel: Arc::new(channel),
            sending: Mutex::default(),
            waiting: Mutex::new(Some(BTreeMap::new())),
            next_id: AtomicU64::default(),
            sandboxes: Mutex::default(),
            questions: AtomicUsize::default(),
            listening: Once::new(),
            is_dismissed: AtomicBool::default(),
        };
        wire::send(&process.channel, &setup, &[])
            .map_err(|errno| Error::cannot("start the proxy", errno))?;
        Ok(Arc::new(process))
    }

    /// Waits for the files that make the run's CA trusted.
    pub(crate) fn trust(&self) -> Result<Trust, Error> {
        let (trust, _): (Result<Trust, String>, _) = wire::receive(&self.channel)
            .map_err(|errno| Error::cannot("start the proxy", errno))?;
        trust.map_err(|cause| Error::refused(format!("cannot start the proxy: {cause}")))
    }

    /// Has `sandbox` answer the questions that are asked in its name.
    pub(crate) fn serve(self: &Arc<Process>, sandbox: &Arc<Sandbox>) {
        let mut sandboxes = lock(&self.sandboxes);
        sandboxes.retain(|_, it| it.strong_count() > 0);
        sandboxes.insert(sandbox.id, Arc::downgrade(sandbox));
        self.listening.call_once(|| {
            let (process, channel) = (Arc::downgrade(self), Arc::clone(&self.channel));
            if spawn_thread(move || listen(&process, &channel)).is_err() {
                self.lose();
            }
        });
    }

    pub(crate) fn is_gone(&self) -> bool {
        lock(&self.waiting).is_none()
    }

    pub(crate) fn send(&self, order: &Order, sockets: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let _turn = lock(&self.sending);
        let sent = wire::send(&self.channel, order, sockets);
        if sent.is_err() {
            // The two ends may be out of step.
            self.lose();
        }
        sent.map_err(|_| Errno::CONNREFUSED)
    }

    /// Sends the order that `with_id` makes. The result hangs up if the proxy goes.
    pub(crate) fn request(&self, with_id: impl FnOnce(u64) -> Order) -> Receiver<Outcome> {
        let (id, (sender, outcome)) = (self.next_id.fetch_add(1, SeqCst), mpsc::channel());
        if let Some(waiting) = &mut *lock(&self.waiting) {
            waiting.insert(id, sender);
        }
        let _ = self.send(&with_id(id), &[]);
        outcome
    }

    /// Ends the proxy, and waits until it has gone.
    pub(crate) fn dismiss(&self) {
        self.is_dismissed.store(true, SeqCst);
        self.lose();
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), WaitIdOptions::EXITED)
        });
    }

    fn lose(&self) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, Signal::KILL);
        if lock(&self.waiting).take().is_some() && !self.is_dismissed.load(SeqCst) {
            warn(
                "the proxy has ended, so each connection that needs it fails",
                None,
            );
        }
    }

    /// Answers on a new thread, since a lookup or a person may take long.
    fn answer(self: Arc<Process>, id: u64, asker: Asker, question: Question) {
        let reply = move |process: &Process, answer| {
            process.questions.fetch_sub(1, SeqCst);
            let _ = process.send(&Order::Answer { id, answer }, &[]);
        };
        let sandbox = lock(&self.sandboxes).get(&asker.sandbox).cloned();
        let process = Arc::clone(&self);
        let work = move || {
            let sandbox = sandbox.and_then(|it| it.upgrade());
            let answer = sandbox.map(|it| it.answer(asker.thread, question));
            reply(&process, answer.unwrap_or(Answer::No));
        };
        if self.questions.fetch_add(1, SeqCst) >= MOST_QUESTIONS || spawn_thread(work).is_err() {
            reply(&self, Answer::No);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.dismiss();
    }
}

/// Takes the proxy's reports until it has gone.
fn listen(process: &Weak<Process>, channel: &Channel) {
    let mut warned = BTreeSet::new();
    loop {
        let received = wire::receive(channel);
        let Some(process) = process.upgrade() else {
            return;
        };
        match received {
            Ok((Report::Done { id, errno }, mut sockets)) => {
                let waiter = lock(&process.waiting)
                    .as_mut()
                    .and_then(|it| it.remove(&id));
                let outcome = match errno {
                    None => Ok(sockets.pop()),
                    Some(errno) => Err(Errno::from_raw_os_error(errno.clamp(1, 4095))),
                };
                if let Some(waiter) = waiter {
                    let _ = waiter.send(outcome);
                }
            }
            Ok((
                Report::Ask {
                    id,
                    asker,
                    question,
                },
                _,
            )) => process.answer(id, asker, question),
            Ok((Report::Warning(message), _)) => {
                if warned.len() < MOST_WARNINGS && warned.insert(message.clone()) {
                    warn(&message, None);
                }
            }
            Err(_) => return process.lose(),
        }
    }
}
