//! From a descriptor that the sandbox holds to its name, and to the rights on it.

use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::path::Arg;

use super::probe::{Found, Step};
use super::walk::USUAL_PATH;
use super::{Identity, Object, own_path};
use crate::call::Call;
use crate::{Agent, Result};

/// A file that the program is handed open, and what it may do with it by any route.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    /// The file.
    pub identity: Identity,
    /// The rights, besides any that its path has.
    pub rights: Rights,
}

/// The rights on a pipe, socket or memory file that the sandbox made itself.
const ANONYMOUS: Rights = Rights::FILE
    .difference(Rights::EXEC)
    .difference(Rights::CHMOD)
    .difference(Rights::LINK);

/// How the kernel's name for a memory file starts.
const MEMORY_FILE: &[u8] = b"/memfd:";

impl Agent {
    pub(super) fn inherited_rights(&self, identity: Identity) -> Option<Rights> {
        let same = self
            .setup
            .inherited
            .iter()
            .filter(|inherited| inherited.identity == identity);
        same.map(|inherited| inherited.rights).reduce(Rights::union)
    }
}

impl Call<'_> {
    /// The sandbox's name for the path in a link of `/proc`.
    pub(crate) fn inside(&self, text: Vec<u8>) -> PathBuf {
        self.tree
            .namespace
            .inside(OsString::from_vec(text).into(), &self.tree.authority)
    }
}

/// Whether the kernel's `name` for a file has the mark of a removed one. A real name can too.
pub(super) fn may_be_removed(name: &Path) -> bool {
    name.as_os_str().as_encoded_bytes().ends_with(b" (deleted)")
}

/// The text of a link of `/proc`, with room to add a few names.
fn link_text(start: BorrowedFd<'_>, path: impl Arg) -> Result<Vec<u8>> {
    // The kernel builds the text in a page, with a NUL.
    let mut page = [MaybeUninit::uninit(); libc::PATH_MAX as usize];
    let (text, _) = rustix::fs::readlinkat_raw(start, path, &mut page)?;
    let mut roomy = Vec::with_capacity(text.len() + USUAL_PATH);
    roomy.extend_from_slice(text);
    Ok(roomy)
}

/// The kernel's name for what the agent holds as `fd`.
fn own_name(fd: &OwnedFd) -> Result<Vec<u8>> {
    link_text(CWD, own_path(fd))
}

impl Call<'_> {
    fn link_to(&self, fd: RawFd) -> String {
        match fd {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{fd}", self.thread),
        }
    }

    /// What the caller holds as `fd`, or its working directory, for use as `O_PATH`.
    pub(crate) fn pin(&self, fd: RawFd) -> Result<OwnedFd> {
        let (flags, mode) = (OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        match rustix::fs::open(self.link_to(fd), flags, mode) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            // The descriptors of a process that is not dumpable are listed for root alone.
            Err(Errno::ACCESS) if fd >= 0 => self.fetch(fd),
            result => self.confirm().and(result),
        }
    }

    /// Whether the caller holds `fd` as `O_PATH`.
    pub(super) fn only_pins(&self, fd: RawFd) -> bool {
        let flags = || {
            let facts = std::fs::read_to_string(format!("/proc/{}/fdinfo/{fd}", self.thread));
            u32::from_str_radix(facts.ok()?.split_once("flags:\t")?.1.lines().next()?, 8).ok()
        };
        // The link's mode shows the file's access mode, and is quicker to read.
        rustix::fs::lstat(self.link_to(fd)).is_ok_and(|link| link.st_mode & 0o600 == 0)
            && flags().is_some_and(|flags| flags & OFlags::PATH.bits() != 0)
    }

    /// `fstat` in one call, for the C library makes one after most opens.
    pub(crate) fn stat_held(&self, fd: RawFd) -> Result<rustix::fs::Stat> {
        rustix::fs::stat(self.link_to(fd))
    }

    /// The sandbox's name for the directory `fd`. Nothing rests on its being right: the lookup
    /// that starts there is decided by the path that it spells.
    pub(crate) fn name_of(&self, fd: RawFd) -> Result<PathBuf> {
        let text = link_text(CWD, self.link_to(fd)).or_else(|_| own_name(&self.pin(fd)?))?;
        if text.starts_with(b"/") {
            Ok(self.inside(text))
        } else {
            Err(Errno::NOTDIR)
        }
    }

    /// What the caller holds as `fd`, with the rights on it.
    pub(crate) fn held(&self, fd: RawFd) -> Result<Object> {
        self.identify(self.pin(fd)?)
    }

    /// Works out the rights on a file that the sandbox holds open. Holding it allows `stat`.
    pub(crate) fn identify(&self, fd: OwnedFd) -> Result<Object> {
        let agent = self.agent;
        let mut text = own_name(&fd)?;
        let mut object = Object::new(PathBuf::new(), Rights::STAT, fd)?;
        let deleted = text
            .strip_suffix(b" (deleted)")
            .filter(|_| object.stat.st_nlink == 0)
            .map(<[u8]>::len);
        text.truncate(deleted.unwrap_or(text.len()));
        let is_anonymous =
            !text.starts_with(b"/") || deleted.is_some() && text.starts_with(MEMORY_FILE);
        object.path = self.inside(text);
        let inherited = agent.inherited_rights(object.identity());
        object.rights |= inherited.unwrap_or_default();
        object.rights |= if is_anonymous {
            inherited.unwrap_or(match object.kind() {
                // A socket's mode becomes that of its file. A memory file's could let it be run.
                FileType::Socket | FileType::Fifo => ANONYMOUS | Rights::CHMOD,
                _ => ANONYMOUS,
            })
        } else if deleted.is_none() {
            match self.probe(&object.path, &Step::EXACT) {
                Ok(Found::Object(named)) if named.identity() == object.identity() => named.rights,
                _ => Rights::empty(),
            }
        } else if let Some(staged) = agent.staging.rights_of(object.identity()) {
            staged
        } else {
            // A file from outside may have had a name that means something else in here.
            inherited.unwrap_or_else(|| self.place(&object.path).rights())
        };
        Ok(object)
    }
}
