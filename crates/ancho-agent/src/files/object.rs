//! A file that the agent has found, and holds, for a call.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FileType, Mode, OFlags, Stat};

use crate::Result;

/// Tells one file from every other that exists at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity(pub u64, pub u64);

impl From<&Stat> for Identity {
    fn from(stat: &Stat) -> Identity {
        Identity(stat.st_dev, stat.st_ino)
    }
}

/// A file, with the rights that the sandbox has on it. Handlers act on nothing else.
#[derive(Debug)]
pub(crate) struct Object {
    /// The sandbox's name for it, without symbolic links.
    pub(crate) path: PathBuf,
    pub(crate) rights: Rights,
    /// `O_PATH`, unless `is_open`.
    pub(crate) fd: OwnedFd,
    /// Whether `fd` was opened with the flags of [`super::Target::opening`].
    pub(crate) is_open: bool,
    pub(crate) stat: Stat,
}

impl Object {
    pub(crate) fn new(path: PathBuf, rights: Rights, fd: OwnedFd) -> Result<Object> {
        let stat = rustix::fs::fstat(&fd)?;
        Ok(Object {
            path,
            rights,
            fd,
            is_open: false,
            stat,
        })
    }

    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    pub(crate) fn is_directory(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub(crate) fn directory(self) -> Result<Object> {
        if self.is_directory() {
            Ok(self)
        } else {
            Err(Errno::NOTDIR)
        }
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

/// A path that leads to exactly what `fd` holds, even a symbolic link, for calls that take no
/// `O_PATH` descriptor.
pub(crate) fn own_path(fd: impl AsFd) -> String {
    format!("/proc/thread-self/fd/{}", fd.as_fd().as_raw_fd())
}

/// Opens what `fd` holds afresh.
pub(crate) fn reopen(fd: impl AsFd, flags: OFlags) -> Result<OwnedFd> {
    let flags = (flags | OFlags::CLOEXEC | OFlags::NOCTTY) - OFlags::NOFOLLOW;
    let fd = fd.as_fd();
    // An open that fails may have had an effect, so it is not tried again by its path.
    rustix::fs::open(own_path(fd), flags, Mode::empty())
}
