//! From a descriptor that the sandbox holds to its name, and to the rights on it.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use ancho_sys::Errno;

use super::{Files, Found, own_path};
use crate::Identity;
use crate::Result;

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
        let is_removed = file.stat.st_nlink == 0 && text.ends_with(REMOVED);
        if is_removed {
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
}
