//! Resolves a path beneath a directory that the caller holds.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::Caller;
use super::descriptors::when;
use super::procfs::is_in_proc;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Rights};

/// A directory whose rights have been checked, and a copy of the path.
pub(super) struct PathAt {
    directory: OwnedFd,
    path: CString,
    follows: bool,
    /// Whether the call is about the descriptor itself.
    itself: bool,
    /// `IN_ROOT` if the directory is the root, and the path an absolute one.
    resolve: ResolveFlags,
}

impl Caller<'_> {
    /// Whether a path beside the descriptor in this argument must stay beneath it.
    pub(super) fn is_confined(&self, index: usize) -> bool {
        self.process.sandboxed || self.is_limited(index)
    }

    /// The descriptor in argument `index` and the path after it, as these `AT_` flags have them.
    pub(super) fn path_at(
        &self,
        index: usize,
        flags: i32,
        rights: Rights,
    ) -> Result<PathAt, Errno> {
        if self.process.sandboxed && self.int(index) == libc::AT_FDCWD {
            return Err(ECAPMODE);
        }
        let may_be_empty = flags & libc::AT_EMPTY_PATH != 0;
        let path = if may_be_empty && self.args[index + 1] == 0 {
            CString::default()
        } else {
            self.string(index + 1)?
        };
        let itself = may_be_empty && path.is_empty();
        self.require(index, rights | when(!itself, Rights::LOOKUP))?;
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        // Outside capability mode, a call with two paths may have only one that is confined.
        let (directory, resolve) = if !self.is_confined(index) && path.as_bytes().starts_with(b"/")
        {
            let root = format!("{}/root", self.thread);
            (
                self.resources.procfs.open(&root, OFlags::PATH)?,
                ResolveFlags::IN_ROOT,
            )
        } else {
            (self.reference(self.int(index))?, ResolveFlags::empty())
        };
        Ok(PathAt {
            directory,
            resolve,
            path,
            follows,
            itself,
        })
    }
}

/// Opens `path`, which may not leave `directory`.
fn open(
    directory: BorrowedFd<'_>,
    path: &[u8],
    flags: OFlags,
    mode: Mode,
    resolve: ResolveFlags,
) -> Result<OwnedFd, Errno> {
    // The kernel asks for another try when a rename may have confused a `..`.
    const TRIES: usize = 32;
    let resolve = if resolve.contains(ResolveFlags::IN_ROOT) {
        resolve
    } else {
        resolve | ResolveFlags::BENEATH
    };
    for _ in 0..TRIES {
        match rustix::fs::openat2(directory, OsStr::from_bytes(path), flags, mode, resolve) {
            Err(Errno::AGAIN) => {}
            Err(Errno::XDEV) => return Err(ENOTCAPABLE),
            // It is the namespace of processes, and its `self` would be the monitor.
            Ok(file) if is_in_proc(&file) => return Err(ENOTCAPABLE),
            result => return result,
        }
    }
    Err(Errno::AGAIN)
}

/// Opens `path`, which must exist and may not leave `directory`.
pub(super) fn open_existing(
    directory: BorrowedFd<'_>,
    path: &[u8],
    flags: OFlags,
) -> Result<OwnedFd, Errno> {
    open(directory, path, flags, Mode::empty(), ResolveFlags::empty())
}

impl PathAt {
    pub fn open(&self, flags: OFlags, mode: Mode, resolve: ResolveFlags) -> Result<OwnedFd, Errno> {
        let path = self.path.as_bytes();
        open(
            self.directory.as_fd(),
            path,
            flags,
            mode,
            resolve | self.resolve,
        )
    }

    /// The file that is named.
    pub fn object(self) -> Result<OwnedFd, Errno> {
        if self.itself {
            return Ok(self.directory);
        }
        let mut flags = OFlags::PATH;
        flags.set(OFlags::NOFOLLOW, !self.follows);
        self.open(flags, Mode::empty(), ResolveFlags::empty())
    }

    /// The directory that holds the last name, and that name, for a call that does not follow it.
    pub fn entry(&self) -> Result<(OwnedFd, &OsStr), Errno> {
        let path = self.path.as_bytes();
        let end = path
            .iter()
            .rposition(|byte| *byte != b'/')
            .map_or(0, |last| last + 1);
        let start = path[..end]
            .iter()
            .rposition(|byte| *byte == b'/')
            .map_or(0, |slash| slash + 1);
        let flags = OFlags::PATH | OFlags::DIRECTORY;
        let folder = |path| {
            open(
                self.directory.as_fd(),
                path,
                flags,
                Mode::empty(),
                self.resolve,
            )
        };
        if matches!(&path[start..end], b"" | b"..") {
            folder(path)?;
        }
        Ok((
            folder(if start == 0 { b"." } else { &path[..start] })?,
            OsStr::from_bytes(&path[start..]),
        ))
    }
}
