//! Saving a granted file by rename, in a directory that is not granted.
//!
//! The temporary file that a program makes beside it has no name on the disk, and only the
//! sandbox sees it. It gets one when it is renamed onto the granted file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::{Entry, EntryKind, Identity, MountKind, Node, Object, own_path, reopen};
use crate::call::Call;
use crate::{Result, lock};

const MOST_STAGED: usize = 64;
/// A temporary file cannot be linked or run, since the kernel knows of no grant that covers it.
const STAGED: Rights = Rights::FILE
    .difference(Rights::EXEC)
    .difference(Rights::LINK);

/// The temporary files, by the sandbox's path.
#[derive(Debug, Default)]
pub(crate) struct Staging {
    files: Mutex<BTreeMap<PathBuf, (OwnedFd, Identity)>>,
    is_used: AtomicBool,
}

impl Staging {
    pub(crate) fn find(&self, path: &Path) -> Option<Result<Object>> {
        let files = self.is_used.load(SeqCst).then(|| lock(&self.files))?;
        let (fd, _) = files.get(path)?;
        Some(reopen(fd, OFlags::PATH).and_then(|fd| Object::new(path.to_owned(), STAGED, fd)))
    }

    pub(super) fn rights_of(&self, identity: Identity) -> Option<Rights> {
        lock(&self.files)
            .values()
            .any(|(_, staged)| *staged == identity)
            .then_some(STAGED)
    }

    /// Drops the file at `path`, and says whether there was one.
    pub(crate) fn remove(&self, path: &Path) -> bool {
        lock(&self.files).remove(path).is_some()
    }

    pub(crate) fn paths(&self) -> Vec<PathBuf> {
        lock(&self.files).keys().cloned().collect()
    }
}

/// Whether a program would pick `name` for a file that is to become `slot`.
fn looks_temporary(name: &OsStr, slot: &OsStr) -> bool {
    let name = name.to_string_lossy();
    [&*slot.to_string_lossy(), "tmp", "temp"]
        .iter()
        .any(|part| name.contains(part))
}

impl Call<'_> {
    /// Creates `entry` as a temporary file, if it is beside a file that may be replaced, and is
    /// made exclusively or named like one.
    pub(crate) fn stage(
        &self,
        entry: &Entry<'_>,
        flags: OFlags,
        mode: Mode,
    ) -> Option<Result<OwnedFd>> {
        let agent = self.agent;
        if entry.kind != EntryKind::Plain || entry.place.is_denied() || entry.existing().is_ok() {
            return None;
        }
        let mount =
            self.tree
                .namespace
                .children(entry.parent())
                .find_map(|(name, node)| match node {
                    Node::Mount(mount) if mount.kind == MountKind::Slot => {
                        let replaceable = self
                            .place(&entry.parent().join(name))
                            .rights()
                            .contains(Rights::FILE);
                        (replaceable
                            && (flags.contains(OFlags::EXCL) || looks_temporary(&entry.name, name)))
                        .then_some(mount)
                    }
                    _ => None,
                })?;
        let directory = agent.open_exactly(mount.root, mount.source.parent()?, OFlags::PATH);
        Some(directory.and_then(|directory| self.stage_in(&directory, &entry.path, flags, mode)))
    }

    fn stage_in(
        &self,
        directory: &OwnedFd,
        path: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd> {
        let staging = &self.agent.staging;
        let mut files = lock(&staging.files);
        if files.contains_key(path) {
            return Err(Errno::EXIST);
        } else if files.len() >= MOST_STAGED {
            return Err(Errno::DQUOT);
        }
        let access = if flags.contains(OFlags::WRONLY) {
            OFlags::WRONLY
        } else {
            OFlags::RDWR
        };
        let flags =
            flags & (OFlags::APPEND | OFlags::SYNC) | access | OFlags::TMPFILE | OFlags::CLOEXEC;
        let make = |mode| rustix::fs::openat(directory, c".", flags, mode);
        let file = self.with_umask(Some(directory), mode, make, |file| {
            reopen(file, OFlags::PATH)
        })?;
        let identity = Identity::from(&rustix::fs::fstat(&file)?);
        files.insert(path.to_owned(), (reopen(&file, OFlags::PATH)?, identity));
        staging.is_used.store(true, SeqCst);
        Ok(file)
    }

    /// Renames the temporary file `staged` onto the granted file `slot`.
    pub(crate) fn save(&self, staged: &Object, slot: &Entry<'_>, may_replace: bool) -> Result<()> {
        if slot.kind != EntryKind::Slot {
            return Err(self.refuse(&slot.path, Rights::ADD_LINK, Errno::XDEV));
        }
        self.require(&slot.path, slot.place.rights(), Rights::FILE)?;
        let directory = &slot.directory;
        let link = |name: &OsStr| {
            rustix::fs::linkat(
                CWD,
                own_path(&staged.fd),
                directory,
                name,
                AtFlags::SYMLINK_FOLLOW,
            )
        };
        match link(&slot.name) {
            Err(Errno::EXIST) if may_replace => {
                let name = format!(".ancho-{}", staged.stat.st_ino);
                link(name.as_ref())?;
                rustix::fs::renameat(directory, &name, directory, &slot.name).inspect_err(
                    |_| _ = rustix::fs::unlinkat(directory, &name, AtFlags::empty()),
                )?;
            }
            result => result?,
        }
        self.agent.staging.remove(&staged.path);
        Ok(())
    }
}
