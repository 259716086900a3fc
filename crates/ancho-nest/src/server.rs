//! The outer ancho: runs a program for a process of its sandbox, with no more authority.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ancho_agent::{EntryLock, NestConnection, Supervisor};
use ancho_foreground::Job;
use ancho_plan::requests::Requests;
use ancho_plan::{Environment, Error, Plan, Traps};
use ancho_policy::{Engine, Policy, Rights, Size};
use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use ancho_sys::signal::{self, Signal};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, OFlags};
use rustix::net::{AddressFamily, Shutdown};

use crate::files::{Intersection, Outer};
use crate::request::{self, Ending, LARGEST_MESSAGE, NestRequest};

/// How many sandboxes may be nested in the outermost one at once, at all depths.
const MOST_NESTED: usize = 64;
const HIGHEST_DESCRIPTOR: RawFd = 1023;
/// How long an inner ancho has to send its request. It resolves its policy first.
const REQUEST_TIME: Duration = Duration::from_secs(60);
/// How long the end of a run waits for those nested in it to be cleared away.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// Runs what a [`Nest`] has agreed to, on a thread that has the confinement of the outer agent's.
type Launcher = dyn Fn(NestedRun, &Client<'_>) -> Result<Ending, Error> + Send + Sync;

/// A run that has no more than both policies allow.
#[derive(Debug)]
pub struct NestedRun {
    /// Its policy, but for the files.
    pub policy: Policy,
    /// The file to execute.
    pub program: PathBuf,
    /// Its arguments, from the zeroth.
    pub arguments: Vec<OsString>,
    /// Its descriptors, each with its rights if those are fewer than it is open for.
    pub descriptors: BTreeMap<RawFd, (OwnedFd, Option<Rights>)>,
    /// The rest.
    pub nested: Nested,
}

/// What a nested run is planned from, in place of its policy's paths and variables.
#[derive(Debug)]
pub struct Nested {
    /// Its files.
    pub requests: Requests,
    /// Its working directory.
    pub directory: PathBuf,
    /// Its variables.
    pub environment: Environment,
    /// The root of the outermost sandbox's view.
    pub view: Option<Arc<OwnedFd>>,
    /// The outer agent's lock on the directories that both sandboxes can change.
    pub entries: EntryLock,
    /// Where its agent can make a scratch directory.
    pub scratch: Option<PathBuf>,
    /// How many sandboxes are nested in the outermost one.
    count: Arc<AtomicUsize>,
}

/// The inner ancho, while its program runs.
#[derive(Debug)]
pub struct Client<'a>(&'a Channel);

impl Client<'_> {
    /// Passes its signals on to `job`, until that has ended or the client has gone.
    pub fn attend(&self, job: Job<'_>) {
        while let Some(signal) = self.next_signal(job.ended) {
            job.signal(signal);
        }
    }

    fn next_signal(&self, ended: BorrowedFd<'_>) -> Option<Signal> {
        let mut ready =
            [ended, self.0.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).ok()?;
        let mut number = [0];
        if !ready[0].revents().is_empty() || rustix::io::read(self.0, &mut number) != Ok(1) {
            return None;
        }
        signal::numbered(number[0].into())
    }
}

/// The sandboxes that are nested in one. Dropping this ends them.
#[derive(Debug)]
pub struct Nest(Arc<Clients>);

#[derive(Debug, Default)]
struct Clients {
    sockets: Mutex<Vec<Arc<OwnedFd>>>,
    left: Condvar,
}

/// What a sandbox can pass on.
struct Server {
    outer: Outer,
    policy: Policy,
    /// Whether the outer sandbox has files that it may only append to.
    has_append_only: bool,
    count: Arc<AtomicUsize>,
    clients: Arc<Clients>,
    launcher: Box<Launcher>,
}

impl Nest {
    /// The nest of the sandbox of `plan`, whose items it takes, and what that sandbox's agent is to
    /// do with a connection. `nested` is given if the sandbox is nested itself.
    pub fn open(
        policy: &Policy,
        requests: &Requests,
        plan: &mut Plan,
        nested: Option<&Nested>,
        launcher: impl Fn(NestedRun, &Client<'_>) -> Result<Ending, Error> + Send + Sync + 'static,
    ) -> (Nest, Arc<dyn Supervisor>) {
        let paths = plan.items.iter().map(|item| &item.path);
        let outer = Outer {
            edited: paths.filter(|it| policy.is_edited(it)).cloned().collect(),
            items: std::mem::take(&mut plan.items),
            has_view: plan.engine == Engine::View,
            denials: requests.denials.clone(),
            aliases: requests.aliases.clone(),
            scratch: plan.scratch.clone(),
        };
        // The outer tree stands for the grants, of which there may be thousands.
        let mut passed_on = Policy::default();
        passed_on.network = policy.network.clone();
        passed_on.rules = policy.rules.clone();
        passed_on.limits = policy.limits.clone();
        passed_on.intercept = policy.intercept;
        passed_on.editor = policy.editor.as_ref().map(|it| it.for_nested());
        let clients = Arc::<Clients>::default();
        let server = Arc::new(Server {
            outer,
            policy: passed_on,
            has_append_only: plan.traps().contains(Traps::APPEND),
            count: nested.map(|it| Arc::clone(&it.count)).unwrap_or_default(),
            clients: Arc::clone(&clients),
            launcher: Box::new(launcher),
        });
        (Nest(clients), server)
    }
}

impl Clients {
    fn sockets(&self) -> MutexGuard<'_, Vec<Arc<OwnedFd>>> {
        self.sockets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Nest {
    fn drop(&mut self) {
        let sockets = self.0.sockets();
        // A client's end of its socket may have outlived it, inside the nested sandbox.
        for socket in sockets.iter() {
            let _ = rustix::net::shutdown(socket, Shutdown::Both);
        }
        let _cleared = (self.0.left).wait_timeout_while(sockets, LAST_WAIT, |it| !it.is_empty());
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Server")
    }
}

impl Supervisor for Server {
    /// Serves a connection on a new thread, which inherits the agent's confinement and signal mask.
    fn admit(self: Arc<Self>, connection: NestConnection) -> Result<(), Errno> {
        let socket = Arc::new(rustix::io::fcntl_dupfd_cloexec(&connection.socket, 3)?);
        let answers = Arc::new(Channel::from(rustix::io::fcntl_dupfd_cloexec(&socket, 3)?));
        self.clients.sockets().push(Arc::clone(&socket));
        let (server, own_socket, own_answers) =
            (Arc::clone(&self), Arc::clone(&socket), Arc::clone(&answers));
        let serve = move || server.dismiss(&own_socket, &own_answers, server.serve(connection));
        let admitted = if self.count.fetch_add(1, SeqCst) < MOST_NESTED {
            let spawned = std::thread::Builder::new().spawn(serve);
            spawned.map_err(|cause| Error::cannot("start a thread", cause))
        } else {
            let message =
                format!("cannot nest another sandbox: {MOST_NESTED} are running within this one");
            Err(Error::refused(message).with_help("start it once one of those has ended"))
        };
        if let Err(error) = admitted {
            // The socket is new, so the answer cannot block.
            self.dismiss(&socket, &answers, Err(error));
        }
        Ok(())
    }
}

impl Server {
    fn dismiss(&self, socket: &Arc<OwnedFd>, answers: &Channel, outcome: Result<Ending, Error>) {
        let _ = request::send(answers, &outcome, &[]);
        self.count.fetch_sub(1, SeqCst);
        self.clients.sockets().retain(|it| !Arc::ptr_eq(it, socket));
        self.clients.left.notify_all();
    }

    fn serve(&self, connection: NestConnection) -> Result<Ending, Error> {
        let mut channel = Channel::from(OwnedFd::from(connection.socket));
        channel.longest = LARGEST_MESSAGE;
        channel.deadline = Some(Instant::now() + REQUEST_TIME);
        let (asked, fds): (NestRequest, _) = request::receive(&channel)
            .map_err(|cause| Error::cannot("read the inner ancho's request", cause))?;
        check_descriptors(&asked, &fds)?;
        let policy = self.narrow_policy(&asked)?;
        let files = Intersection::new(
            &self.outer,
            &connection.authority,
            connection.view.as_deref(),
        );
        let (requests, directory) = files.narrow(&asked)?;
        let mut descriptors = BTreeMap::new();
        for (number, fd) in asked.descriptors.into_iter().zip(fds) {
            let rights = (self.has_append_only && appends(&fd)).then_some(Rights::APPEND);
            descriptors.insert(number, (fd, rights));
        }
        let nested = Nested {
            requests,
            directory,
            environment: Environment::of(&asked.environment),
            view: connection.view,
            entries: connection.entries,
            scratch: self.outer.scratch.clone(),
            count: Arc::clone(&self.count),
        };
        let run = NestedRun {
            policy,
            program: asked.program.into(),
            arguments: asked.arguments,
            descriptors,
            nested,
        };
        (self.launcher)(run, &Client(&channel))
    }

    fn narrow_policy(&self, asked: &NestRequest) -> Result<Policy, Error> {
        let mut policy = self.policy.clone();
        let limits = &mut policy.limits;
        // The inner processes are no descendants of the outer keeper, and see other paths.
        if limits.cpu.is_some()
            || limits.memory.is_some()
            || limits.processes.is_some()
            || !policy.rules.is_empty()
        {
            return Err(Error::refused("cannot start a sandbox inside this one: it would escape the outer --cpu, --memory, --processes or rules")
                .with_help("run the program directly, or leave those out of the outer ancho"));
        }
        limits.timeout = asked.timeout;
        limits.cpu = asked.cpu;
        limits.memory = asked.memory.map(Size);
        limits.processes = asked.processes;
        let file_sizes = limits
            .file_size
            .into_iter()
            .chain(asked.file_size.map(Size));
        limits.file_size = file_sizes.min();
        policy.network = crate::network::within(&self.policy.network, asked)?;
        policy.engine = Some(Engine::Agent);
        policy.bare = true;
        policy.nest = asked.nests;
        Ok(policy)
    }
}

fn check_descriptors(asked: &NestRequest, fds: &[OwnedFd]) -> Result<(), Error> {
    let is_in_range = |number| (0..=HIGHEST_DESCRIPTOR).contains(number);
    if asked.arguments.is_empty() || !asked.descriptors.iter().all(is_in_range) {
        return Err(Error::refused(format!(
            "cannot pass a descriptor above {HIGHEST_DESCRIPTOR} to a nested sandbox"
        )));
    }
    // Each sandbox's filter guards only the descriptors that it can come by itself.
    let is_unix = |fd| rustix::net::sockopt::socket_domain(fd) == Ok(AddressFamily::UNIX);
    if fds.iter().any(is_unix) {
        return Err(Error::refused(
            "cannot pass a Unix socket to a nested sandbox: descriptors could cross it",
        )
        .with_help("use a pipe or a file"));
    }
    Ok(())
}

/// Whether the outer sandbox may hold `fd` for appending alone.
fn appends(fd: &OwnedFd) -> bool {
    let is_file =
        rustix::fs::fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_file());
    is_file
        && rustix::fs::fcntl_getfl(fd)
            .is_ok_and(|flags| flags.contains(OFlags::APPEND | OFlags::WRONLY))
}
