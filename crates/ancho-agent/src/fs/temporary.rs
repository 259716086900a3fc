//! Saving a granted file by rename, in a directory that is not granted.
//!
//! The temporary file that a program makes beside it is an `O_TMPFILE`, so only the sandbox sees
//! it. It gets a name on the disk when it is renamed onto the granted file. One that is left over
//! is copied to where the user can find it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ancho_plan::MountKind;
use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::{Entry, EntryKind, Files, own_path, reopen};
use crate::Identity;
use crate::{Result, lock};

/// Each one costs the agent a descriptor.
const MOST_TEMPORARIES: usize = 64;

/// The temporary files, as `O_PATH` descriptors, by the sandbox's path.
#[derive(Debug, Default)]
pub(crate) struct Temporaries(Mutex<BTreeMap<PathBuf, (OwnedFd, Identity)>>);

impl Temporaries {
    pub(super) fn open(&self, path: &Path) -> Option<Result<OwnedFd>> {
        let files = lock(&self.0);
        Some(reopen(&files.get(path)?.0, OFlags::PATH))
    }

    pub(super) fn contains(&self, identity: Identity) -> bool {
        lock(&self.0).values().any(|(_, own)| *own == identity)
    }

    pub(super) fn is_any_in(&self, directory: &Path) -> bool {
        let files = lock(&self.0);
        files.keys().any(|path| path.parent() == Some(directory))
    }

    /// Drops the file at `path`, and says whether there was one.
    pub(super) fn remove(&self, path: &Path) -> bool {
        lock(&self.0).remove(path).is_some()
    }

    /// Copies each file that is left, and returns the paths of the copies. For a file that cannot
    /// be copied it returns the path that the sandbox knew it by.
    pub(crate) fn keep_leftovers(&self) -> Vec<PathBuf> {
        let files = std::mem::take(&mut *lock(&self.0)).into_iter();
        files
            .map(|(path, (fd, _))| keep(&path, &fd).unwrap_or(path))
            .collect()
    }
}

/// Copies `file` to a new private folder. Beside the granted file it would be a file of the
/// program's making in a directory that the program may not write.
fn keep(path: &Path, file: &OwnedFd) -> io::Result<PathBuf> {
    rustix::fs::chmod(own_path(file), Mode::RUSR | Mode::WUSR)?;
    let mut content = File::from(reopen(file, OFlags::RDONLY)?);
    let random = RandomState::new().hash_one(path) as u32;
    let folder = std::env::temp_dir().join(format!("ancho-unsaved-{random:08x}"));
    DirBuilder::new().mode(0o700).create(&folder)?;
    let kept = folder.join(path.file_name().unwrap_or_default());
    io::copy(&mut content, &mut File::create_new(&kept)?)?;
    Ok(kept)
}

/// Whether a file that is made with `flags` as `name`, beside the file `granted`, is meant to be
/// renamed or removed. A wrong guess loses nothing: either the open fails, or the file is kept.
fn is_temporary(name: &OsStr, flags: OFlags, granted: &OsStr) -> bool {
    let (name, granted) = (name.to_string_lossy(), granted.to_string_lossy());
    // A compressor makes its output exclusively too.
    let suffix = name.strip_prefix(&*granted);
    let is_compressed = matches!(suffix, Some(".gz" | ".bz2" | ".xz" | ".lzma" | ".zst"));
    // A shell's redirection is never exclusive, as in `jq . FILE >FILE.tmp && mv FILE.tmp FILE`.
    let mut words = name.split(|letter: char| !letter.is_alphabetic());
    flags.contains(OFlags::EXCL) && !is_compressed || words.any(|word| word == "tmp")
}

impl Files<'_> {
    /// Creates `entry` as a temporary file, if it is one, and is beside a file that may be replaced.
    pub(crate) fn create_temporary(
        &self,
        entry: &Entry<'_>,
        flags: OFlags,
        mode: Mode,
    ) -> Result<Option<OwnedFd>> {
        if entry.kind != EntryKind::Plain
            || entry.directory_rights.contains(Rights::CREATE_FILE)
            || entry.is_denied()
            || entry.existing().is_ok()
        {
            return Ok(None);
        }
        let is_slot = |path: &PathBuf| {
            self.mounts.within(MountKind::Slot, path).is_some()
                && self.place(path).rights().contains(Rights::FILE)
        };
        let slot = (self.mounts.children(entry.parent()))
            .filter(|(granted, _)| is_temporary(&entry.name, flags, granted))
            .map(|(granted, _)| entry.path.with_file_name(granted))
            .find(is_slot);
        let Some(slot) = slot else {
            return Ok(None);
        };
        let directory = self.open_parent(&slot)?;
        let mut files = lock(&self.system.temporaries.0);
        if files.contains_key(&entry.path) {
            return Err(Errno::EXIST);
        } else if files.len() >= MOST_TEMPORARIES {
            return Err(Errno::DQUOT);
        }
        let mut flags = flags & (OFlags::WRONLY | OFlags::APPEND | OFlags::SYNC);
        flags.set(OFlags::RDWR, !flags.contains(OFlags::WRONLY));
        let file = self.open_new(&directory, ".".as_ref(), flags | OFlags::TMPFILE, mode)?;
        let identity = Identity::from(&rustix::fs::fstat(&file)?);
        files.insert(entry.path.clone(), (reopen(&file, OFlags::PATH)?, identity));
        Ok(Some(file))
    }

    /// Renames the temporary file `from` onto the granted file `slot`.
    pub(crate) fn save(&self, from: &Entry<'_>, slot: &Entry<'_>, may_replace: bool) -> Result<()> {
        if slot.kind != EntryKind::Slot || slot.is_denied() {
            return Err(slot.refuse(Rights::ADD_LINK, Errno::XDEV));
        }
        self.audit
            .require(&slot.path, slot.place.rights(), Rights::FILE)?;
        let (file, directory) = (self.find_exactly(&from.path)?, &slot.directory);
        let follow = AtFlags::SYMLINK_FOLLOW;
        let link =
            |name: &OsStr| rustix::fs::linkat(CWD, own_path(&file.fd), directory, name, follow);
        match link(&slot.name) {
            Err(Errno::EXIST) if may_replace => {
                let name = format!(".ancho-{}", file.stat.st_ino);
                link(name.as_ref())?;
                if let Err(errno) = rustix::fs::renameat(directory, &name, directory, &slot.name) {
                    let _ = rustix::fs::unlinkat(directory, &name, AtFlags::empty());
                    return Err(errno);
                }
            }
            result => result?,
        }
        self.system.temporaries.remove(&from.path);
        Ok(())
    }
}
