//! The keeper's life, from its orders to the end of the sandbox.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use ancho_errors::{Failure, Stage};
use ancho_limits::Meter;
use ancho_sys::channel::Channel;
use ancho_sys::landlock::{FileAccess, Ruleset};
use ancho_sys::signal::{self, Signal};
use ancho_sys::{Errno, mount};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::build_view::{self, Guarded};
use super::confine::{self, Start};
use super::orders::{Orders, Outcome};
use super::reap::{self, Watch};
use super::wire;

/// `ids` are the launcher's user and group if the keeper is in new namespaces.
pub(super) fn main(channel: &Channel, launcher: OwnedFd, ids: Option<(u32, u32)>) {
    let outcome = keep(channel, launcher, ids);
    reap::kill_all(ids.is_some());
    let _ = wire::send(channel, &outcome, &[]);
}

fn keep(channel: &Channel, launcher: OwnedFd, ids: Option<(u32, u32)>) -> Result<Outcome, Failure> {
    if let Some((user, group)) = ids {
        build_view::map_ids(user, group).map_err(Stage::View.failed())?;
        // This takes as long as the launcher needs to plan, so it is not among the flags of `clone`.
        mount::unshare_network().map_err(Stage::View.failed())?;
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    signal::set_ignored(Signal::CHILD, false)?;

    let (mut orders, fds) = wire::receive::<Orders>(channel)?;
    let mut fds = fds.into_iter();
    let (stops, ruleset) = fds.next().zip(fds.next()).ok_or(Errno::BADMSG)?;
    let ruleset = Ruleset::adopt(ruleset, FileAccess::from_bits_truncate(orders.handled));
    let mut descriptors: Vec<_> = orders.numbers.iter().copied().zip(&mut fds).collect();
    if orders.view.is_none() && orders.directory.is_some() {
        let directory = fds.next().ok_or(Errno::BADMSG)?;
        rustix::process::fchdir(directory).map_err(Stage::Directory.failed())?;
    }
    let open = |path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let proc = open("/proc")?;
    let meter = orders.bounds.take().map(|it| Meter::new(it, fds.collect()));
    let meter = meter.transpose().map_err(Stage::Limit.failed())?;

    let (mut root, mut guarded) = (None, Vec::new());
    if let Some(view) = &orders.view {
        if orders.has_network {
            // The agent makes the sockets outside, but Java looks here for the addresses that exist.
            mount::bring_up_loopback().map_err(Stage::View.failed())?;
        }
        for step in &view.steps {
            build_view::take(step, &ruleset).map_err(Stage::View.failed())?;
        }
        for path in &view.guarded {
            let name = Guarded::watch(Path::new(path)).map_err(Stage::View.failed())?;
            name.restore().map_err(Stage::Guard.failed())?;
            guarded.push(name);
        }
        build_view::reopen(&view.reopened, &mut descriptors)
            .map_err(Stage::Descriptors.failed())?;
        if let Some(directory) = &orders.directory {
            rustix::process::chdir(directory).map_err(Stage::Directory.failed())?;
        }
        root = Some(open("/")?);
    }

    let start = Start {
        orders: &orders,
        ruleset,
        descriptors,
        meter: meter.as_ref(),
    };
    let program = confine::start(start, launcher.as_fd())?;
    // The program stays in the launcher's process group. A `SIGKILL` or `SIGSTOP` for that whole
    // group must pass the keeper by.
    rustix::process::setsid()?;
    let watch = Watch::new(program.pid, orders.timeout, meter, guarded)?;
    let mut handed = vec![program.pidfd, program.gate, program.listener];
    if orders.is_traced {
        let (kind, flags) = (SocketType::DGRAM, SocketFlags::NONBLOCK);
        handed.push(rustix::net::socket_with(
            AddressFamily::UNIX,
            kind,
            flags,
            None,
        )?);
    }
    handed.extend(root);
    let borrowed: Vec<_> = handed.iter().map(AsFd::as_fd).collect();
    let answer = Ok::<_, Failure>(program.is_beneath_listener);
    wire::send(channel, &answer, &borrowed)?;
    drop(handed);

    watch.run(
        proc.as_fd(),
        stops.as_fd(),
        [launcher.as_fd(), channel.as_fd()],
    )
}
