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
        let (setup, text) = (&self.agent.setup, &target.path[..]);
        let names = text.strip_prefix(b"/").or_else(|| text.strip_prefix(b"./"));
        let mut names = names.unwrap_or(text).split(|byte| *byte == b'/');
        // A rule or a watcher must first be shown the file, and a watcher may widen the agent's
        // ruleset. The open waits for a lease, so another worker must be able to take over.
        if setup.table.has_rules()
            || setup.watch.is_some()
            || !self.agent.pool.is_watched()
            || self.agent.is_in_view
            || !file::can_open_regular()
            || !target.resolve.is_empty()
            || flags.contains(OFlags::DIRECTORY)
            || names.any(|name| matches!(name, b"" | b"." | b".."))
        {
            return None;
        }
        let path = Path::new(OsStr::from_bytes(text));
        if path.is_absolute() {
            let is_due = WALKS_LEFT.replace(WALKS_LEFT.get().saturating_sub(1)) == 0;
            return (is_due && self.is_readable(path)).then(|| open(CWD, path, flags))?;
        }
        (target.start == libc::AT_FDCWD).then_some(())?;
        self.with_working_directory(|here| {
            let rest = text.strip_prefix(b"./").unwrap_or(text);
            let is_readable =
                here.is_all_readable || self.is_readable(&here.name.join(OsStr::from_bytes(rest)));
            is_readable.then(|| open(here.fd.as_fd(), path, flags))?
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
