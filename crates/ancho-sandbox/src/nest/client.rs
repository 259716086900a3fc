//! The inner ancho: asks for a run, passes signals on, and waits.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use ancho_policy::{Engine, Policy};
use ancho_sys::signal::{SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};

use super::wire::{self, Outcome, Wish};
use crate::descriptors::Descriptors;
use crate::foreground::PASSED_ON;
use crate::plan::Planner;
use crate::{Command, Error, Limit, Report};

/// A connection to the supervisor, if this process is in a sandbox.
pub(crate) fn connect() -> Option<UnixStream> {
    ancho_sys::file::ask_supervisor().ok().map(UnixStream::from)
}

/// What only a supervisor of its own could do for the inner run.
fn unsupported(command: &Command) -> Option<&'static str> {
    let Policy { network, rules, .. } = &command.policy;
    let has_own_sockets =
        network.socks.is_some() || network.filter.is_some() || !network.factories.is_empty();
    let features = [
        (
            !command.audience.is_empty(),
            "--explain, --log, --ask or learn",
        ),
        (!rules.is_empty(), "rules"),
        (
            has_own_sockets,
            "--socks, a socket filter or a socket factory",
        ),
    ];
    features
        .into_iter()
        .find_map(|(is_used, feature)| is_used.then_some(feature))
}

pub(crate) fn run(command: &Command, supervisor: UnixStream) -> Result<Report, Error> {
    if let Some(feature) = unsupported(command) {
        return Err(
            Error::refused(format!("cannot use {feature} inside another sandbox"))
                .with_help("give that to the outermost ancho"),
        );
    }
    let started = Instant::now();
    let descriptors = Descriptors::gather(command)?;
    let (wish, fds) = Planner::wish(command, &descriptors)?;
    let Policy {
        limits, network, ..
    } = &command.policy;
    let wish = Wish {
        connect: network.connect.iter().map(ToString::to_string).collect(),
        listen: network.listen.iter().map(ToString::to_string).collect(),
        loopback: network.loopback,
        timeout: limits.timeout,
        cpu: limits.cpu,
        memory: limits.memory.map(|size| size.0),
        processes: limits.processes,
        file_size: limits.file_size.map(|size| size.0),
        ..wish
    };
    let passed_on = SignalSet::of(&PASSED_ON);
    let mask = passed_on.block();
    let outcome = match wire::send(&supervisor, &wish, &fds) {
        // A supervisor that has hung up unasked has said why.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => attend(&supervisor, passed_on),
    };
    mask.set_mask();
    let enforced =
        |(limit, mechanism, ended): (Limit, _, _)| limit.enforced(limits, mechanism, ended);
    match outcome.map_err(|cause| Error::cannot("have the outer ancho run the program", cause))? {
        Ok(ending) => Ok(Report {
            verdict: ending.verdict,
            exit_code: ending.exit_code,
            engine: Engine::Agent,
            wall_time: started.elapsed(),
            usage: None,
            limits: ending.limits.into_iter().filter_map(enforced).collect(),
            unsaved: Vec::new(),
            killed: Vec::new(),
            interrupted: false,
        }),
        Err((kind, message, None)) => Err(Error::new(kind, message)),
        Err((kind, message, Some(help))) => Err(Error::new(kind, message).with_help(help)),
    }
}

fn attend(mut supervisor: &UnixStream, passed_on: SignalSet) -> io::Result<Outcome> {
    let signals = SignalQueue::open(passed_on)?;
    loop {
        let mut ready = [supervisor.as_fd(), signals.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        let has_ended = !ready[0].revents().is_empty();
        // The program is in the outer ancho's process group, which the terminal signals itself.
        for received in
            std::iter::from_fn(|| signals.take()).filter(|received| !received.from_kernel)
        {
            let _ = supervisor.write(&[received.signal.as_raw() as u8]);
        }
        if has_ended {
            return wire::receive(supervisor).map(|(outcome, _)| outcome);
        }
    }
}
