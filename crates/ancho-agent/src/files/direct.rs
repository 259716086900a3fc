//! Opening a regular file for reading in one call, where its path has nothing to interpret.
//!
//! A walk must ask the kernel what kind of file it has found, and then make it block. Here the
//! kernel itself refuses a link, another kind of file and another mount, and a walk follows.

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ancho_policy::Rights;
use ancho_sys::{Errno, file};
use rustix::fs::{CWD, OFlags, ResolveFlags};

use super::plain::Plain;
use super::{Root, Target};
use crate::Result;
use crate::call::Call;

/// How many opens are left to a walk after one has met another mount, as its neighbours would.
const WALKS_AFTER_A_MOUNT: u32 = 16;

thread_local! {
    static WALKS_LEFT: Cell<u32> = const { Cell::new(0) };
}

impl Call<'_> {
    /// Opens `target` with `flags`, which only read. `None` leaves it to a walk.
    pub(crate) fn open_directly(&self, target: &Target, flags: OFlags) -> Option<Result<OwnedFd>> {
        let agent = self.agent;
        // A watcher may also widen the agent's ruleset. The open waits for a lease, so another
        // worker must be able to take over.
        if agent.is_observed
            || agent.is_in_view
            || !agent.pool.is_watched()
            || !file::can_open_regular()
            || !target.resolve.is_empty()
            || flags.contains(OFlags::DIRECTORY)
        {
            return None;
        }
        let plain = Plain::of(&target.path)?;
        let path = Path::new(OsStr::from_bytes(&target.path));
        if path.is_absolute() {
            let is_due = WALKS_LEFT.replace(WALKS_LEFT.get().saturating_sub(1)) == 0;
            return (is_due && self.is_readable(path)).then(|| open(CWD, path, flags))?;
        }
        (target.start == libc::AT_FDCWD).then_some(())?;
        let rest = Path::new(OsStr::from_bytes(plain.names));
        self.with_working_directory(plain.levels, |start| {
            let is_readable = start.is_all_readable || self.is_readable(&start.name.join(rest));
            is_readable.then(|| open(start.fd.as_fd(), rest, flags))?
        })
    }

    /// Whether the sandbox may read what the host has at `path`, and finds it at the same path.
    fn is_readable(&self, path: &Path) -> bool {
        self.agent.tree_at(path) == Some(Root::Host)
            && self.agent.place(path).rights().contains(Rights::READ)
    }
}

fn open(start: BorrowedFd<'_>, path: &Path, flags: OFlags) -> Option<Result<OwnedFd>> {
    // Another mount could be a `/proc`, which would show the agent's own memory.
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    match file::open_regular(start, path, flags, resolve) {
        opened @ (Ok(_) | Err(Errno::NOENT)) => Some(opened),
        Err(Errno::XDEV) => {
            WALKS_LEFT.set(WALKS_AFTER_A_MOUNT);
            None
        }
        Err(_) => None,
    }
}
