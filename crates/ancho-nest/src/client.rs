//! The inner ancho: asks for a run, passes signals on, and waits.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;

use ancho_foreground::PASSED_ON;
use ancho_plan::requests::{Requests, Source};
use ancho_plan::{Environment, Error};
use ancho_policy::Policy;
use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use ancho_sys::signal::{SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};
use rustix::net::SendFlags;
use serde::de::DeserializeOwned;

use crate::request::{self, Ending, NestRequest, Wanted};

/// What the inner ancho has resolved, in the outer sandbox's paths.
#[derive(Debug)]
pub struct Program<'a> {
    /// The inner policy, for its network and its limits.
    pub policy: &'a Policy,
    /// Its files.
    pub requests: &'a Requests,
    /// The working directory.
    pub directory: &'a Path,
    /// The file to execute.
    pub path: &'a Path,
    /// Its arguments, from the zeroth.
    pub arguments: &'a [OsString],
    /// Its variables.
    pub environment: &'a Environment,
    /// Its descriptors.
    pub descriptors: Vec<(RawFd, BorrowedFd<'a>)>,
    /// Whether it may start sandboxes in turn.
    pub nests: bool,
}

/// A connection to the outer ancho, or `None` if this process is in no sandbox.
pub fn connect() -> Result<Option<Channel>, Error> {
    match ancho_sys::file::ask_supervisor() {
        Ok(socket) => Ok(Some(socket.into())),
        Err(Errno::PERM) => Err(Error::refused(
            "cannot start a sandbox inside this one: it does not allow nesting",
        )
        .with_help("give the outer ancho --nest, or `nest = true` in its policy")),
        Err(_) => Ok(None),
    }
}

/// The error for a `feature` that only the outermost ancho can provide.
pub fn unsupported(feature: &str) -> Error {
    Error::refused(format!("cannot use {feature} inside another sandbox"))
        .with_help("give that to the outermost ancho")
}

/// Has the `outer` ancho run `program`, and passes signals on to it until it has ended.
pub fn run(outer: &Channel, program: &Program<'_>) -> Result<Ending, Error> {
    let Policy { network, rules, .. } = program.policy;
    if !rules.is_empty() {
        return Err(unsupported("rules"));
    }
    if network.socks.is_some() || network.filter.is_some() || !network.factories.is_empty() {
        return Err(unsupported("--socks, a socket filter or a socket factory"));
    }
    if !network.http.is_empty() || !network.secrets.is_empty() {
        return Err(unsupported("--http or --secret"));
    }
    let fds: Vec<_> = program.descriptors.iter().map(|(_, fd)| *fd).collect();
    let passed_on = SignalSet::of(&PASSED_ON);
    let mask = passed_on.block();
    let outcome = match request::send(outer, &program.request(), &fds) {
        // An outer ancho that has hung up unasked has said why.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => wait(outer, passed_on),
    };
    mask.set_mask();
    outcome.map_err(|cause| Error::cannot("have the outer ancho run the program", cause))?
}

fn wait<T: DeserializeOwned>(outer: &Channel, passed_on: SignalSet) -> io::Result<T> {
    let signals = SignalQueue::open(passed_on)?;
    loop {
        let mut ready =
            [outer.as_fd(), signals.as_fd()].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        while let Some(received) = signals.take() {
            // The program is in the outer ancho's process group, which the terminal signals itself.
            if !received.from_kernel {
                let number = [received.signal.as_raw() as u8];
                let _ = rustix::net::send(outer, &number, SendFlags::NOSIGNAL);
            }
        }
        if !ready[0].revents().is_empty() {
            return Ok(request::receive(outer)?.0);
        }
    }
}

impl Program<'_> {
    fn request(&self) -> NestRequest {
        let (requests, network, limits) =
            (self.requests, &self.policy.network, &self.policy.limits);
        let mut paths = Vec::new();
        for (path, request) in &requests.by_path {
            let wanted = match &request.source {
                Source::Link(text) => Wanted::Link {
                    text: text.into(),
                    is_pinned: false,
                },
                Source::Host(outside) => Wanted::Files {
                    outside: outside.into(),
                    privileges: request.privileges.iter().map(ToString::to_string).collect(),
                    replaces: request.replaces,
                },
                _ => continue,
            };
            paths.push((path.into(), wanted));
        }
        for (path, text) in &requests.pinned {
            let (text, is_pinned) = (text.into(), true);
            paths.push((path.into(), Wanted::Link { text, is_pinned }));
        }
        let denials = requests.denials.iter();
        NestRequest {
            paths,
            denials: denials
                .map(|it| {
                    let (wildcards, spared) = (it.wildcards().into(), it.spared().map(Into::into));
                    (
                        it.prefix().into(),
                        wildcards,
                        it.is_mask(),
                        spared.collect(),
                    )
                })
                .collect(),
            directory: self.directory.into(),
            program: self.path.into(),
            arguments: self.arguments.to_vec(),
            environment: self.environment.pairs(),
            descriptors: self.descriptors.iter().map(|(number, _)| *number).collect(),
            connect: network.connect.iter().map(ToString::to_string).collect(),
            listen: network.listen.iter().map(ToString::to_string).collect(),
            loopback: network.loopback,
            nests: self.nests,
            timeout: limits.timeout,
            cpu: limits.cpu,
            memory: limits.memory.map(|size| size.0),
            processes: limits.processes,
            file_size: limits.file_size.map(|size| size.0),
        }
    }
}
