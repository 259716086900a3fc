//! The arguments with which a call names a file, copied from the caller once.

use std::os::fd::RawFd;

use ancho_sys::Errno;
use rustix::fs::{AtFlags, OFlags, ResolveFlags};

use super::Files;
use super::names::flags_behind;
use crate::Result;

/// A path, and how to look it up.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// The caller's descriptor where a relative path starts, or `AT_FDCWD`.
    pub(crate) start: RawFd,
    pub(crate) path: Vec<u8>,
    /// Whether a symbolic link at the end is followed.
    pub(crate) follow: bool,
    /// Whether an empty path names `start` itself.
    pub(crate) may_be_empty: bool,
    /// The flags of `openat2`.
    pub(crate) resolve: ResolveFlags,
    /// Whether the lookup refuses what `O_CREAT` does: another user's file in a shared directory.
    pub(crate) creates: bool,
}

impl Target {
    pub(crate) fn new(start: RawFd, path: Vec<u8>) -> Target {
        Target {
            start,
            path,
            follow: true,
            may_be_empty: false,
            resolve: ResolveFlags::empty(),
            creates: false,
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

    pub(crate) fn following(self, follow: bool) -> Target {
        Target { follow, ..self }
    }

    /// Applies the flags of an `*at` call, which may hold `others` besides the usual two.
    pub(crate) fn with_flags(mut self, flags: u32, others: AtFlags) -> Result<Target> {
        let flags = AtFlags::from_bits_retain(flags);
        if !(others | AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW).contains(flags) {
            return Err(Errno::INVAL);
        }
        self.follow = !flags.contains(AtFlags::SYMLINK_NOFOLLOW);
        self.may_be_empty |= flags.contains(AtFlags::EMPTY_PATH);
        Ok(self)
    }
}

impl Files<'_> {
    /// The path in argument `path`.
    pub(crate) fn path(&self, path: usize) -> Result<Target> {
        let caller = self.caller;
        let text = caller.read_string(caller.args[path], libc::PATH_MAX as usize)?;
        Ok(Target::new(libc::AT_FDCWD, text))
    }

    /// The path in argument `path`, from the directory in argument `start`.
    pub(crate) fn path_at(&self, start: usize, path: usize) -> Result<Target> {
        Ok(Target::new(self.caller.int(start), self.path(path)?.path))
    }

    /// The descriptor in argument `fd`.
    pub(crate) fn fd(&self, fd: usize) -> Result<Target> {
        match self.caller.int(fd) {
            ..0 => Err(Errno::BADF),
            fd => Ok(Target::held(fd)),
        }
    }

    /// The descriptor in argument `fd`, for a call that takes no `O_PATH` descriptor.
    pub(crate) fn open_fd(&self, fd: usize) -> Result<Target> {
        let target = self.fd(fd)?;
        if flags_behind(&self.caller.link_to(target.start)).contains(OFlags::PATH) {
            return Err(Errno::BADF);
        }
        Ok(target)
    }
}
