//! The arguments with which a call names a file, copied from the caller once.

use std::os::fd::RawFd;

use ancho_sys::Errno;
use rustix::fs::{AtFlags, OFlags, ResolveFlags};

use super::probe::Aim;
use crate::Result;
use crate::call::Call;

/// A path, and how to look it up.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// The caller's descriptor where a relative path starts, or `AT_FDCWD`.
    pub(crate) start: RawFd,
    pub(crate) path: Vec<u8>,
    pub(super) follow: bool,
    /// Whether an empty path names `start` itself.
    pub(super) may_be_empty: bool,
    pub(super) resolve: ResolveFlags,
    pub(super) aim: Aim,
}

impl Target {
    pub(crate) fn new(start: RawFd, path: Vec<u8>) -> Target {
        Target {
            start,
            path,
            follow: true,
            may_be_empty: false,
            resolve: ResolveFlags::empty(),
            aim: Aim::Find,
        }
    }

    /// The file that the caller holds as `fd`.
    pub(crate) fn held(fd: RawFd) -> Target {
        Target {
            may_be_empty: true,
            ..Target::new(fd, Vec::new())
        }
    }

    pub(crate) fn is_held(&self) -> bool {
        self.may_be_empty && self.path.is_empty()
    }

    /// Whether a symbolic link at the end is followed.
    pub(crate) fn following(self, follow: bool) -> Target {
        Target { follow, ..self }
    }

    /// Applies the flags of an `*at` call, which may hold `others` besides the usual two.
    pub(crate) fn with_flags(self, flags: u32, others: AtFlags) -> Result<Target> {
        let flags = AtFlags::from_bits_retain(flags);
        if !(others | AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW).contains(flags) {
            return Err(Errno::INVAL);
        }
        Ok(Target {
            follow: !flags.contains(AtFlags::SYMLINK_NOFOLLOW),
            may_be_empty: self.may_be_empty || flags.contains(AtFlags::EMPTY_PATH),
            ..self
        })
    }

    /// Applies the flags of `openat2`.
    pub(crate) fn resolving(self, resolve: ResolveFlags) -> Target {
        Target { resolve, ..self }
    }

    /// Lets the lookup open the file with `flags`, which only read, where that is allowed whatever
    /// the file turns out to be. It saves opening it twice.
    pub(crate) fn opening(self, flags: OFlags) -> Target {
        Target {
            aim: Aim::Open(flags),
            ..self
        }
    }

    /// Has the lookup refuse what `O_CREAT` does: another user's file in a shared directory.
    pub(crate) fn creating(self) -> Target {
        Target {
            aim: Aim::Create,
            ..self
        }
    }

    /// Lets the lookup fail with `EINVAL` once it knows that the file is no symbolic link.
    pub(crate) fn seeking_link(self) -> Target {
        Target {
            aim: Aim::Link,
            ..self
        }
    }
}

impl Call<'_> {
    /// The path in argument `path`.
    pub(crate) fn path(&self, path: usize) -> Result<Target> {
        let text = self.read_string(self.args[path], libc::PATH_MAX as usize)?;
        Ok(Target::new(libc::AT_FDCWD, text))
    }

    /// The path in argument `path`, from the directory in argument `start`.
    pub(crate) fn path_at(&self, start: usize, path: usize) -> Result<Target> {
        Ok(Target {
            start: self.int(start),
            ..self.path(path)?
        })
    }

    /// The descriptor in argument `fd`.
    pub(crate) fn fd(&self, fd: usize) -> Result<Target> {
        match self.int(fd) {
            ..0 => Err(Errno::BADF),
            fd => Ok(Target::held(fd)),
        }
    }

    /// Likewise, for a call that takes no `O_PATH` descriptor.
    pub(crate) fn open_fd(&self, fd: usize) -> Result<Target> {
        match self.fd(fd)? {
            target if self.only_pins(target.start) => Err(Errno::BADF),
            target => Ok(target),
        }
    }
}
