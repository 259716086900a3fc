//! Resolves a path beneath a directory that the caller holds.

use std::ffi::{CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::Caller;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Rights};

/// A directory whose rights have been checked, and a copy of the path.
pub(super) struct Place {
    directory: OwnedFd,
    path: CString,
    follows: bool,
    /// Whether the call is about the descriptor itself.
    itself: bool,
}

impl Caller<'_> {
    /// Whether a path beside the descriptor in this argument must stay beneath it.
    pub(super) fn is_confined(&self, index: usize) -> bool {
        self.process.sandboxed || self.is_limited(index)
    }

    /// The place named by the descriptor in argument `index`, the path after it, and `AT_` flags.
    pub(super) fn place(&self, index: usize, flags: i32, rights: Rights) -> Result<Place, Errno> {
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
        self.require(
            index,
            if itself {
                rights
            } else {
                rights | Rights::LOOKUP
            },
        )?;
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        Ok(Place {
            directory: self.reference(self.int(index))?,
            path,
            follows,
            itself,
        })
    }
}

/// Opens `path`, which may not leave `directory`.
pub(super) fn open(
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
    let attempt = |_| rustix::fs::openat2(directory, OsStr::from_bytes(path), flags, mode, resolve);
    let opened = (0..TRIES)
        .map(attempt)
        .find(|opened| !matches!(opened, Err(Errno::AGAIN)));
    let file = opened.unwrap_or(Err(Errno::AGAIN)).map_err(|errno| {
        if errno == Errno::XDEV {
            ENOTCAPABLE
        } else {
            errno
        }
    })?;
    // It is the namespace of processes, and its `self` would be the monitor.
    if rustix::fs::fstatfs(&file)?.f_type == rustix::fs::PROC_SUPER_MAGIC {
        return Err(ENOTCAPABLE);
    }
    Ok(file)
}

impl Place {
    pub fn open(&self, flags: OFlags, mode: Mode, resolve: ResolveFlags) -> Result<OwnedFd, Errno> {
        open(
            self.directory.as_fd(),
            self.path.as_bytes(),
            flags,
            mode,
            resolve,
        )
    }

    /// The object that is named.
    pub fn object(self) -> Result<OwnedFd, Errno> {
        if self.itself {
            return Ok(self.directory);
        }
        let follow = if self.follows {
            OFlags::empty()
        } else {
            OFlags::NOFOLLOW
        };
        self.open(OFlags::PATH | follow, Mode::empty(), ResolveFlags::empty())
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
        let folder = |path| {
            open(
                self.directory.as_fd(),
                path,
                OFlags::PATH | OFlags::DIRECTORY,
                Mode::empty(),
                ResolveFlags::empty(),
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
