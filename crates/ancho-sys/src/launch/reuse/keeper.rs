//! The keeper of a reusable view: changes its mounts between runs. Raw calls only.

use std::convert::Infallible;
use std::ffi::{CStr, c_int};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{AtFlags, CWD};
use rustix::mount::UnmountFlags;
use rustix::process::{Pid, PidfdFlags, Signal};

use super::private::Private;
use super::{Shared, Step, starter};
use crate::Errno;
use crate::launch::clone::{EVERY_KIND, clone};
use crate::launch::mount::{set_read_only_here, take};

pub(super) extern "C" fn main(shared: &Shared) -> c_int {
    let _ = keep(shared);
    if let Some(&starter) = shared.starter.get() {
        // Its number is not free for another until it has been waited for here.
        let _ = rustix::process::kill_process(starter, Signal::KILL);
        let _ = rustix::process::waitpid(Some(starter), EVERY_KIND);
    }
    0
}

fn keep(shared: &Shared) -> Result<Infallible, Errno> {
    let frame = &shared.frame;
    take(&frame.view, Some(&frame.spare_ruleset))?;
    let mut private = Private::mount(frame)?;
    let _ = rustix::thread::set_name(c"sandbox-keeper");
    let starter = start_starter(shared)?;
    let others = [shared.host.as_fd(), starter.as_fd()];
    loop {
        shared.posted[0].wait_unless(others)?;
        // SAFETY: the host keeps a job that it has posted until the starter has finished it.
        let run = unsafe { &(*shared.job.load(SeqCst)).run };
        // SAFETY: it keeps the points until the next job is finished, which is after their removal.
        let points = unsafe { &*std::sync::Arc::as_ptr(&run.points) };
        with_writable_root(points, || take(points, Some(&run.ruleset)))?;
        take(&run.mounts, Some(&run.ruleset))?;
        take(&frame.rules, Some(&run.ruleset))?;
        shared.mounted.ring()?;
        shared.vacated.wait_unless(others)?;
        with_writable_root(points, || points.iter().rev().try_for_each(remove))?;
        private.renew()?;
    }
}

/// Returns a pidfd of the starter.
fn start_starter(shared: &Shared) -> Result<OwnedFd, Errno> {
    let (stack, pidfd) = (&shared.starter_stack, shared.starter_fd.as_ptr());
    // SAFETY: `starter::main` makes raw calls only, the keeper blocks all signals, and the host
    // keeps `shared`, with the stack, until the starter has ended.
    let starter: Pid = unsafe { clone(libc::CLONE_NEWPID, stack, starter::main, shared, pidfd) }?;
    let _ = shared.starter.set(starter);
    // The starter waits for this, so that the host knows its number by the time that it is ready.
    let pidfd = rustix::process::pidfd_open(starter, PidfdFlags::empty())?;
    shared.mounted.ring().map(|()| pidfd)
}

/// Does `change` to `points`, if there are any. No program runs meanwhile.
fn with_writable_root(
    points: &[Step],
    change: impl FnOnce() -> Result<(), Errno>,
) -> Result<(), Errno> {
    if points.is_empty() {
        return Ok(());
    }
    set_read_only_here(false)?;
    change()?;
    set_read_only_here(true)
}

/// Removes a point, with all that is mounted on it. No program could change the way to it.
fn remove(point: &Step) -> Result<(), Errno> {
    let (path, flags) = match point {
        Step::Directory(path) => (path.as_c_str(), AtFlags::REMOVEDIR),
        Step::File(path) => (path.as_c_str(), AtFlags::empty()),
        _ => return Err(Errno::INVAL),
    };
    let unlink = || rustix::fs::unlinkat(CWD, path, flags);
    match unlink() {
        Err(Errno::BUSY) => unmount(path).and_then(|()| unlink()),
        removed => removed,
    }
}

pub(super) fn unmount(path: &CStr) -> Result<(), Errno> {
    rustix::mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)
}
