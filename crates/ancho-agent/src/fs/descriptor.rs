//! From a descriptor that the sandbox holds to its name, and to the rights on it.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use ancho_sys::Errno;

use super::{Files, Found, own_path};
use crate::{Identity, Result};

/// What the kernel adds to the name of a file that has been removed. A real name can end so too.
pub(crate) const REMOVED: &[u8] = b" (deleted)";

/// A file that the program is handed open, and what it may do with it by any route.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    /// The file.
    pub identity: Identity,
    /// The rights, besides any that its path has.
    pub rights: Rights,
}

/// The kernel's name for the file behind a magic link.
fn kernel_name(link: impl AsRef<Path>) -> Result<Vec<u8>> {
    Ok(rustix::fs::readlink(link.as_ref(), Vec::with_capacity(256))?.into_bytes())
}

pub(super) fn into_path(text: Vec<u8>) -> PathBuf {
    OsString::from_vec(text).into()
}

impl Files<'_> {
    /// The sandbox's name for the directory `fd`. Nothing rests on its being right: the lookup
    /// that starts there is decided by the path that it spells.
    pub(crate) fn name_of(&self, fd: RawFd) -> Result<PathBuf> {
        let link = self.caller.link_to(fd);
        let text = kernel_name(&link).or_else(|_| kernel_name(own_path(&self.caller.pin(fd)?)))?;
        if !text.starts_with(b"/") {
            return Err(Errno::NOTDIR);
        }
        self.name_behind(&link, &into_path(text))
    }

    /// What the caller holds as `fd`, with the rights on it.
    pub(crate) fn held(&self, fd: RawFd) -> Result<Found<'_>> {
        self.identify_behind(&self.caller.link_to(fd), self.caller.pin(fd)?)
    }

    /// Finds the name of, and the rights on, the agent's copy of one of the caller's descriptors.
    pub(crate) fn identify(&self, fd: &OwnedFd) -> Result<Found<'_>> {
        let copy = rustix::io::fcntl_dupfd_cloexec(fd, 0)?;
        self.identify_behind(own_path(fd).as_ref(), copy)
    }

    /// Finds the name of, and the rights on, `fd`, which was opened through the magic link `link`.
    pub(crate) fn identify_behind(&self, link: &Path, fd: OwnedFd) -> Result<Found<'_>> {
        let mut text = kernel_name(own_path(&fd))?;
        let mut file = self.found(PathBuf::new(), Rights::empty(), fd)?;
        // A file of `/proc/PID/net` reads as removed as soon as anyone looks its name up again.
        let is_stale = text.ends_with(REMOVED) && file.is_in_proc()?;
        let is_removed =
            text.ends_with(REMOVED) && !is_stale && !self.may_be_named(&file, link, &text)?;
        if is_stale || is_removed {
            text.truncate(text.len() - REMOVED.len());
        }
        let real = into_path(text);
        file.path = self.name_behind(link, &real)?;
        if self.stands_for_directory(&real).is_some() {
            return self.find_exactly(&file.path);
        }
        file.rights = self.rights_on_held(&file, is_removed);
        Ok(file)
    }

    /// Whether `text`, which ends as the name of a removed file does, may be the real name of `file`.
    /// A file that has lost the name by which it was opened can still have others.
    fn may_be_named(&self, file: &Found<'_>, link: &Path, text: &[u8]) -> Result<bool> {
        if file.stat.st_nlink == 0 {
            return Ok(false);
        } else if !file.kind().is_file() {
            return Ok(true);
        }
        let name = self.name_behind(link, &into_path(text.to_vec()))?;
        match self.open_mounted(&name).and_then(rustix::fs::fstat) {
            Ok(named) => Ok(Identity::from(&named) == file.identity()),
            Err(errno) => Ok(errno != Errno::NOENT || !self.place(&name).is_visible()),
        }
    }
}
