//! Paths outside capability mode. One that leads through a descriptor, as `/proc/self/fd/3` does,
//! has that descriptor's limit however it is spelled, as `/dev/fd` has on FreeBSD.

use std::ffi::OsStr;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use ancho_sys::ptrace::Tracee;
use rustix::fs::{self, Mode, OFlags, ResolveFlags};

use super::caller::{Process, Turns};
use super::procfs::{is_in_proc, link_to};
use super::{Caller, Verdict};
use crate::{Errno, Limit, Rights};

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
const PROC_ROOT_INODE: u64 = 1;

/// The calls that change the file at a path, and take no directory.
pub(crate) fn change(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let right = match caller.call.name() {
        "truncate" => Rights::FTRUNCATE,
        "chmod" => Rights::FCHMOD,
        "chown" | "lchown" => Rights::FCHOWN,
        // A new name could be opened with every right.
        "link" => Rights::all(),
        _ => Rights::FUTIMES,
    };
    let follows = !matches!(caller.call.name(), "lchown" | "link");
    limit_on_the_way(caller, libc::AT_FDCWD, 0, follows).require(right)?;
    Ok(Verdict::Proceed)
}

/// The calls that change the file at a path, beside a directory that has no limit.
pub(super) fn change_at(caller: &Caller<'_>, flags: i32, rights: Rights) -> Result<Verdict, Errno> {
    let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
    limit_on_the_way(caller, caller.int(0), 1, follows).require(rights)?;
    Ok(Verdict::Proceed)
}

/// What all the descriptors allow that the path in argument `index` leads through.
pub(super) fn limit_on_the_way(
    caller: &Caller<'_>,
    directory: RawFd,
    index: usize,
    follows: bool,
) -> Limit {
    let mut walk = Walk {
        caller,
        limit: Limit::NONE,
        links: 0,
    };
    let has_limits = |(process, _): &(Process, Turns)| !process.table.is_empty();
    if !caller.process.table.is_empty() || caller.others.values().any(has_limits) {
        // Where the walk fails the kernel's will too, having met the same descriptors.
        let _ = walk.start(directory, index, follows);
    }
    walk.limit
}

/// Resolves a path as the caller's kernel would. The monitor's own would find another `self`.
struct Walk<'a> {
    caller: &'a Caller<'a>,
    limit: Limit,
    links: usize,
}

fn step(folder: impl std::os::fd::AsFd, name: impl rustix::path::Arg) -> Result<OwnedFd, Errno> {
    fs::openat(folder, name, OFlags::PATH, Mode::empty())
}

fn is_same(one: &OwnedFd, other: &OwnedFd) -> Result<bool, Errno> {
    let (one, other) = (fs::fstat(one)?, fs::fstat(other)?);
    Ok((one.st_dev, one.st_ino) == (other.st_dev, other.st_ino))
}

impl Walk<'_> {
    fn start(&mut self, directory: RawFd, index: usize, follows: bool) -> Result<(), Errno> {
        // This fails first for a process that is not dumpable, whose path it is no use to read.
        let root = self.root()?;
        let path = self.caller.string(index)?;
        let (start, resolve) = match path.as_bytes() {
            [b'/', ..] => (root, ResolveFlags::IN_ROOT),
            _ => (self.caller.reference(directory)?, ResolveFlags::empty()),
        };
        let resolve = resolve | ResolveFlags::NO_SYMLINKS;
        // Most paths have no link at all.
        match fs::openat2(&start, &*path, OFlags::PATH, Mode::empty(), resolve) {
            Ok(_) | Err(Errno::NOENT) => Ok(()),
            Err(_) => self.resolve(start, path.as_bytes(), follows).map(drop),
        }
    }

    fn root(&self) -> Result<OwnedFd, Errno> {
        self.in_proc(&format!("{}/root", self.caller.thread))
    }

    fn in_proc(&self, path: &str) -> Result<OwnedFd, Errno> {
        self.caller.resources.procfs.open(path, OFlags::PATH)
    }

    fn resolve(&mut self, start: OwnedFd, path: &[u8], follows: bool) -> Result<OwnedFd, Errno> {
        let mut here = if path.starts_with(b"/") {
            self.root()?
        } else {
            start
        };
        let mut names = path.split(|byte| *byte == b'/').peekable();
        while let Some(name) = names.next() {
            let is_last = names.peek().is_none();
            if is_last && !follows
                || name.is_empty()
                || name == b".." && is_same(&here, &self.root()?)?
            {
                continue;
            }
            here = self.enter(here, OsStr::from_bytes(name))?;
        }
        Ok(here)
    }

    fn enter(&mut self, folder: OwnedFd, name: &OsStr) -> Result<OwnedFd, Errno> {
        let (caller, in_proc) = (self.caller, is_in_proc(&folder));
        let at_top = in_proc && fs::fstat(&folder)?.st_ino == PROC_ROOT_INODE;
        if at_top && name == "self" {
            return self.in_proc(&caller.pid.to_string());
        }
        if at_top && name == "thread-self" {
            return self.in_proc(&format!("{}/task/{}", caller.pid, caller.thread));
        }
        if in_proc && !at_top {
            if let Some(limit) = self.limit_named(&folder, name) {
                self.limit = self.limit.intersection(limit);
            }
            return step(folder, name);
        }
        let Ok(target) = fs::readlinkat(&folder, name, []) else {
            return step(folder, name);
        };
        self.links += 1;
        if self.links > MOST_LINKS {
            return Err(Errno::LOOP);
        }
        self.resolve(folder, target.as_bytes(), true)
    }

    /// The limit of the descriptor `name`, if `folder` lists those of a monitored thread.
    fn limit_named(&self, folder: &OwnedFd, name: &OsStr) -> Option<&'_ Limit> {
        let (caller, number) = (self.caller, name.to_str()?.parse().ok()?);
        let path = caller.resources.procfs.read_link(&link_to(folder)).ok()?;
        let path = path.to_string_lossy();
        let (_, id) = path.strip_suffix("/fd")?.rsplit_once('/')?;
        let thread = Tracee::numbered(id.parse().ok()?);
        let mut processes = caller.others.iter();
        let (pid, (other, _)) =
            processes.find(|(_, (_, turns))| turns.threads.contains(&thread))?;
        let process = if *pid == caller.pid {
            &*caller.process
        } else {
            other
        };
        Some(process.table.limit(number))
    }
}
