//! A file that the agent holds for a call, before and after its rights are checked.

use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Access, FileType, Mode, OFlags, Stat};

use super::Files;
use crate::{Audit, Identity, Result};

/// A file that a lookup has found. A handler gets at its descriptor only by [`Found::require`].
pub(crate) struct Found<'a> {
    /// The sandbox's name for it, without symbolic links.
    pub(crate) path: PathBuf,
    pub(crate) rights: Rights,
    pub(crate) stat: Stat,
    /// An `O_PATH` descriptor, unless it is a copy of one of the caller's.
    pub(super) fd: OwnedFd,
    /// The denied name by which the lookup came here through a symbolic link.
    pub(super) denied_as: Option<PathBuf>,
    audit: &'a Audit<'a>,
}

/// A file on which the sandbox has the rights that its call takes.
pub(crate) struct Checked<'a>(Found<'a>);

impl<'a> Files<'a> {
    pub(super) fn found(&self, path: PathBuf, rights: Rights, fd: OwnedFd) -> Result<Found<'a>> {
        Ok(Found {
            path,
            rights,
            stat: rustix::fs::fstat(&fd)?,
            fd,
            denied_as: None,
            audit: self.audit,
        })
    }
}

impl<'a> Found<'a> {
    /// Checks that the sandbox has all of `wanted` on this file.
    pub(crate) fn require(self, wanted: Rights) -> Result<Checked<'a>> {
        self.require_else(wanted, Errno::ACCESS)
    }

    /// [`Found::require`], for a call whose refusal is another error than `EACCES`.
    pub(crate) fn require_else(self, wanted: Rights, errno: Errno) -> Result<Checked<'a>> {
        if !self.rights.contains(wanted) {
            return Err(self.refuse(wanted - self.rights, errno));
        }
        self.audit.allow(&self.path, wanted);
        Ok(Checked(self))
    }

    /// Notes that the call lacks the `missing` rights on this file, and gives `errno` back.
    pub(crate) fn refuse(&self, missing: Rights, errno: Errno) -> Errno {
        let path = self.denied_as.as_ref().unwrap_or(&self.path);
        self.audit.refuse(path, missing, errno)
    }

    /// Asks the kernel whether the file's own permissions allow `mode`.
    pub(crate) fn access(&self, mode: Access) -> Result<()> {
        rustix::fs::access(own_path(&self.fd), mode)
    }

    /// The descriptor of a socket's file, which cannot be opened. The network policy, and no right
    /// on the file, says whether the socket may be reached.
    pub(crate) fn into_socket(self) -> Result<OwnedFd> {
        if self.kind() == FileType::Socket {
            return Ok(self.fd);
        }
        match self.access(Access::WRITE_OK) {
            Err(Errno::ACCESS) => Err(Errno::ACCESS),
            _ => Err(Errno::CONNREFUSED),
        }
    }

    /// Fails with `ENOTDIR` unless this is a directory.
    pub(crate) fn directory(self) -> Result<Found<'a>> {
        if self.is_directory() {
            Ok(self)
        } else {
            Err(Errno::NOTDIR)
        }
    }

    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub(crate) fn is_directory(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity::from(&self.stat)
    }

    pub(super) fn is_in_proc(&self) -> Result<bool> {
        let may_be = rustix::fs::major(self.stat.st_dev) == 0 && self.stat.st_blocks == 0;
        Ok(may_be && rustix::fs::fstatfs(&self.fd)?.f_type == rustix::fs::PROC_SUPER_MAGIC)
    }

    /// The right that reading takes.
    pub(crate) fn right_to_read(&self) -> Rights {
        if self.is_directory() {
            Rights::CONTENTS
        } else {
            Rights::READ
        }
    }
}

impl Checked<'_> {
    pub(crate) fn into_fd(self) -> OwnedFd {
        self.0.fd
    }
}

impl AsFd for Checked<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}

impl<'a> Deref for Checked<'a> {
    type Target = Found<'a>;

    fn deref(&self) -> &Found<'a> {
        &self.0
    }
}

/// A path that leads to exactly what `fd` holds, even a symbolic link, for calls that take no
/// `O_PATH` descriptor.
pub(crate) fn own_path(fd: impl AsFd) -> String {
    format!("/proc/thread-self/fd/{}", fd.as_fd().as_raw_fd())
}

/// Opens what `fd` holds afresh.
pub(crate) fn reopen(fd: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = (flags | OFlags::CLOEXEC | OFlags::NOCTTY) - OFlags::NOFOLLOW;
    rustix::fs::open(own_path(&fd), flags, Mode::empty())
}
