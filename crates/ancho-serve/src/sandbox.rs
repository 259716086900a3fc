//! A sandbox that stays up, seen from the process that is its agent.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use ancho_agent::Status;
use ancho_errors::Error;
use ancho_foreground::{Job, Resident};
use ancho_sandbox::watch::{Denial, Explanation, Observer};
use ancho_sandbox::{Command, Verdict};
use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use rustix::net::Shutdown;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::process::{Release, START_PATIENCE};
use crate::wire::{self, Hello, Ready, Wire};
use crate::{inside, lock, spawn};

/// How many workers wait for a command. Each counts against `--processes`.
const MOST_IDLE: usize = 2;
/// How long the server has to exit when it is told to.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// How soon after a command the server dies, if the whole sandbox is being killed.
const DYING: Duration = Duration::from_millis(50);
/// The longest line of parents that is followed to find whose denial it is.
const MOST_ANCESTORS: usize = 256;

type Service = Box<dyn FnOnce(Arc<Sandbox>) + Send>;

/// A sandbox that stays up.
pub struct Sandbox {
    socket: OwnedFd,
    /// The server's end of it, until the command is made.
    theirs: Mutex<Option<OwnedFd>>,
    /// Held to write to the socket.
    sending: Mutex<()>,
    service: Mutex<Option<Service>>,
    server: OnceLock<Server>,
    environment: OnceLock<Vec<(OsString, OsString)>>,
    facts: OnceLock<Facts>,
    idle: Mutex<Vec<Worker>>,
    /// The denials of each command that is running, by its worker's number in the sandbox.
    denials: Mutex<HashMap<i32, Arc<Explanation>>>,
    /// Whether the sandbox was stopped because a worker was lost.
    has_lost_worker: AtomicBool,
    is_stopping: AtomicBool,
    ending: OnceLock<Ending>,
    /// How many callers are owed an answer.
    callers: (Mutex<usize>, Condvar),
}

struct Server {
    /// As the host numbers it.
    pid: i32,
    pidfd: OwnedFd,
    engine: String,
}

/// What the options have come to.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Whether each command's denials are collected. The sandbox must then observe its command.
    pub collects_denials: bool,
    /// The ID of the review that holds the changes.
    pub review: Option<String>,
}

/// How a sandbox ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    /// What ended it.
    pub verdict: Verdict,
    /// The status with which `ancho run` would exit.
    pub exit_code: u8,
    /// Why it ended, as the rest of a sentence that starts with "the sandbox".
    pub reason: String,
}

struct Worker {
    socket: OwnedFd,
    pid: i32,
}

/// A worker that is lent to one command. Dropping this has the worker kill the command.
pub(crate) struct Lease<'a> {
    sandbox: &'a Sandbox,
    worker: Option<Worker>,
    pid: i32,
    pub(crate) denials: Option<Arc<Explanation>>,
}

/// A caller who is owed an answer, even if the sandbox ends first.
pub(crate) struct Caller<'a>(&'a Sandbox);

impl Sandbox {
    /// A sandbox that has not started. `service` gets a thread once it can run commands.
    pub fn new(service: impl FnOnce(Arc<Sandbox>) + Send + 'static) -> Result<Arc<Sandbox>, Error> {
        let (ours, theirs) = Channel::pair().map_err(|it| Error::cannot("make a socket", it))?;
        Ok(Arc::new(Sandbox {
            socket: ours.into(),
            theirs: Mutex::new(Some(theirs.into())),
            sending: Mutex::default(),
            service: Mutex::new(Some(Box::new(service))),
            server: OnceLock::new(),
            environment: OnceLock::new(),
            facts: OnceLock::new(),
            idle: Mutex::default(),
            denials: Mutex::default(),
            has_lost_worker: AtomicBool::new(false),
            is_stopping: AtomicBool::new(false),
            ending: OnceLock::new(),
            callers: Default::default(),
        }))
    }

    /// Makes `command`, whose program is ancho's binary, this sandbox's server.
    pub fn attach(self: &Arc<Self>, command: Command, facts: Facts) -> Result<Command, Error> {
        let null = || {
            let file = File::options().read(true).write(true).open("/dev/null");
            file.map_err(|cause| Error::cannot("open /dev/null", cause))
        };
        let socket = lock(&self.theirs).take().expect("one command");
        let command = command.arg0(inside::SERVER).resident(self.clone());
        self.facts.get_or_init(|| facts);
        Ok(command.stdin(socket).stdout(null()?).stderr(null()?))
    }

    /// Whether it has been able to run commands.
    pub fn has_started(&self) -> bool {
        self.environment.get().is_some()
    }

    /// Says how the run ended, and gives the callers `patience` to hear of it. `limit` names the
    /// one that ended it, if any did.
    pub fn finish(
        &self,
        verdict: Verdict,
        exit_code: u8,
        limit: Option<String>,
        patience: Duration,
    ) -> &Ending {
        let reason = match limit {
            Some(limit) => format!("went past {limit}"),
            None if self.has_lost_worker.load(SeqCst) => {
                "was stopped, because a command killed or stalled the process that watched it"
                    .into()
            }
            None if exit_code == 0 || self.is_stopping.load(SeqCst) => "was stopped".into(),
            None => "was killed".into(),
        };
        let ending = self.ending.get_or_init(|| Ending {
            verdict,
            exit_code,
            reason,
        });
        let (count, changed) = &self.callers;
        drop(changed.wait_timeout_while(lock(count), patience, |count| *count > 0));
        ending
    }

    pub(crate) fn engine(&self) -> &str {
        &self.server.wait().engine
    }

    pub(crate) fn facts(&self) -> &Facts {
        self.facts.wait()
    }

    /// The variables that a command gets. The server said so before any command had run.
    pub(crate) fn environment(&self) -> &[(OsString, OsString)] {
        self.environment.wait()
    }

    pub(crate) fn caller(&self) -> Caller<'_> {
        *lock(&self.callers.0) += 1;
        Caller(self)
    }

    /// Ends the sandbox, and waits until it has.
    pub fn stop(&self) -> &Ending {
        self.is_stopping.store(true, SeqCst);
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
        let server = &self.server.wait().pidfd;
        if !wire::is_readable(server, Some(STOP_PATIENCE)) {
            let _ = rustix::process::pidfd_send_signal(server, Signal::KILL);
        }
        self.ending.wait()
    }

    /// Ends the sandbox, since a worker is lost. Most often it is ending anyway.
    fn abandon(&self) -> &Ending {
        let is_ending = wire::is_readable(&self.server.wait().pidfd, Some(DYING));
        if is_ending {
            return self.ending.wait();
        }
        if !self.is_stopping.load(SeqCst) {
            self.has_lost_worker.store(true, SeqCst);
        }
        self.stop()
    }

    /// Lends a worker. The error is that of a call, or else the sandbox's end.
    pub(crate) fn lease(&self) -> Result<Lease<'_>, Result<Errno, &Ending>> {
        // An idle worker has nothing to say, unless it has been killed.
        let mut idle = std::iter::from_fn(|| lock(&self.idle).pop());
        let worker = match idle.find(|it| !wire::is_readable(&it.socket, Some(Duration::ZERO))) {
            Some(worker) => worker,
            None => self.new_worker()?,
        };
        let denials = self
            .facts()
            .collects_denials
            .then(Arc::<Explanation>::default);
        lock(&self.denials).extend(denials.clone().map(|it| (worker.pid, it)));
        Ok(Lease {
            sandbox: self,
            pid: worker.pid,
            worker: Some(worker),
            denials,
        })
    }

    fn new_worker(&self) -> Result<Worker, Result<Errno, &Ending>> {
        let (ours, theirs) = Channel::pair().map_err(Ok)?;
        let sending = lock(&self.sending);
        let sent = Wire::new(&self.socket, Some(START_PATIENCE)).send(&(), &[theirs.as_fd()]);
        drop((sending, theirs));
        match sent.and_then(|()| Wire::new(&ours, Some(START_PATIENCE)).receive::<Hello>()) {
            Ok((Ok(pid), _)) => Ok(Worker {
                socket: ours.into(),
                pid,
            }),
            Ok((Err(errno @ 1..4096), _)) => Err(Ok(Errno::from_raw_os_error(errno))),
            _ => Err(Err(self.abandon())),
        }
    }

    /// The number in the sandbox of the server's child from which `process` descends.
    fn worker_of(&self, mut process: i32) -> Option<i32> {
        let server = self.server.get()?.pid;
        for _ in 0..MOST_ANCESTORS {
            let status = Status::of(process).ok()?;
            process = status.number("PPid")?;
            if process == server {
                return status.words("NSpid").next_back()?.parse().ok();
            }
        }
        None
    }
}

impl Resident for Sandbox {
    fn confined(self: Arc<Self>, job: Job<'_>, engine: &str) -> Result<(), Error> {
        let cannot = |cause| Error::cannot("watch the sandbox's server", cause);
        let pidfd = job.pidfd.try_clone_to_owned().map_err(cannot)?;
        self.server.get_or_init(|| Server {
            pid: job.pid.as_raw_pid(),
            pidfd,
            engine: engine.to_owned(),
        });
        let serve = move || {
            let service = lock(&self.service).take();
            let ready = Wire::new(&self.socket, None).receive::<Ready>();
            if let (Some(service), Ok((ready, _))) = (service, ready) {
                self.environment.get_or_init(|| ready.environment);
                service(self);
            }
        };
        spawn(serve).map_err(cannot)
    }
}

impl Observer for Sandbox {
    fn denied(&self, denial: &Denial) {
        let worker = self.worker_of(denial.access.process);
        let explanation = worker.and_then(|pid| lock(&self.denials).get(&pid).cloned());
        if let Some(explanation) = explanation {
            explanation.denied(denial);
        }
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").finish_non_exhaustive()
    }
}

impl<'a> Lease<'a> {
    pub(crate) fn socket(&self) -> std::os::fd::BorrowedFd<'_> {
        self.worker.as_ref().expect("not given back").socket.as_fd()
    }

    /// Takes the worker back. Returns the sandbox's end, if that is what ended the command.
    pub(crate) fn give_back(mut self, release: Release) -> Option<&'a Ending> {
        let (sandbox, worker) = (self.sandbox, self.worker.take());
        drop(self);
        match release {
            Release::Reusable => {
                let mut idle = lock(&sandbox.idle);
                if idle.len() < MOST_IDLE {
                    idle.extend(worker);
                }
                None
            }
            Release::Spent => None,
            Release::Killed => {
                let is_ending = wire::is_readable(&sandbox.server.wait().pidfd, Some(DYING));
                is_ending.then(|| sandbox.ending.wait())
            }
            Release::Lost => Some(sandbox.abandon()),
        }
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        lock(&self.sandbox.denials).remove(&self.pid);
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        let (count, changed) = &self.0.callers;
        *lock(count) -= 1;
        if self.0.ending.get().is_some() {
            changed.notify_all();
        }
    }
}

/// Reads and drops what a background process writes to `output`, which would otherwise block or
/// die of `SIGPIPE`.
pub(crate) fn discard(output: OwnedFd) {
    let _ = spawn(move || {
        let mut buffer = vec![0; 16 << 10];
        while wire::is_readable(&output, None)
            && matches!(
                rustix::io::read(&output, &mut buffer),
                Ok(1..) | Err(Errno::AGAIN)
            )
        {}
    });
}
