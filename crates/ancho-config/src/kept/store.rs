//! The folders that hold kept homes and caches.
//!
//! Each entry is a folder `NAME`, which its sandboxes write, and beside it a record `.NAME`, which
//! they cannot reach. The record names the project, if there is one. Its time is that of the last
//! use, and each run holds a shared `flock` on it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};

use super::project::Project;
use crate::folders;

/// The most bytes that are read of a record.
const LONGEST_RECORD: u64 = 8192;

/// What a kept folder is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A sandbox's `HOME`.
    Home,
    /// The caches of one project.
    Cache,
}

impl Kind {
    /// The folder that holds every entry of this kind.
    pub(super) fn store(self) -> Option<PathBuf> {
        match self {
            Kind::Home => folders::homes(),
            Kind::Cache => folders::caches(),
        }
    }
}

/// A kept home or cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// Which of the two it is.
    pub kind: Kind,
    /// The name of its folder.
    pub name: String,
    /// Its folder. All within it is a sandbox's work: follow no link there.
    pub folder: PathBuf,
    /// The project that it belongs to, unless it is a home that the user has named.
    pub project: Option<PathBuf>,
    /// Whether that project's folder has been removed, moved or replaced.
    pub is_orphan: bool,
    /// When a run last started with it.
    pub used: SystemTime,
}

impl Stored {
    /// Every kept home and cache of the user's.
    pub fn all() -> io::Result<Vec<Stored>> {
        let mut all = Vec::new();
        for kind in [Kind::Home, Kind::Cache] {
            let Some(store) = kind.store().filter(|store| store.is_dir()) else {
                continue;
            };
            for entry in store.read_dir()? {
                let name = entry?.file_name();
                if let Some(name) = name.to_str().and_then(|name| name.strip_prefix('.'))
                    && is_name(name)
                {
                    // Another ancho may be removing it.
                    all.extend(Stored::read(kind, &store, name).ok());
                }
            }
        }
        all.sort_by_key(|it| (it.project.clone(), it.kind, it.name.clone()));
        Ok(all)
    }

    fn read(kind: Kind, store: &Path, name: &str) -> io::Result<Stored> {
        let folder = store.join(name);
        let record = open_record(&folder, OFlags::RDONLY)?;
        let project = Project::from_record(&read_record(&record)?);
        Ok(Stored {
            kind,
            name: name.to_owned(),
            folder,
            is_orphan: project.as_ref().is_some_and(Project::is_gone),
            project: project.map(|project| project.path),
            used: record.metadata()?.modified()?,
        })
    }

    /// Has `remove_folder` remove its folder, and forgets it. Fails with
    /// [`io::ErrorKind::WouldBlock`] if a sandbox is using it.
    pub fn remove(&self, remove_folder: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let record = open_record(&self.folder, OFlags::RDWR)?;
        record.try_lock()?;
        if record.metadata()?.nlink() == 0 {
            return Ok(());
        }
        remove_folder(&self.folder)?;
        fs::remove_file(record_of(&self.folder))
    }
}

/// Whether `name` can name an entry.
pub(super) fn is_name(name: &str) -> bool {
    let is_plain = |it: char| it.is_alphanumeric() || "-_.".contains(it);
    name.starts_with(char::is_alphanumeric) && name.chars().all(is_plain) && name.len() <= 100
}

/// An entry that cannot be removed while this is open.
pub(super) struct Held {
    pub(super) record: File,
    pub(super) is_new: bool,
}

/// Makes the entry `folder` of a store for `project` if it is missing, and holds it.
pub(super) fn hold(folder: &Path, project: Option<&Project>) -> io::Result<Held> {
    make_private(folder.parent().unwrap_or(folder))?;
    let record = open_record(folder, OFlags::RDWR | OFlags::CREATE)?;
    if record.try_lock_shared().is_err() || record.metadata()?.nlink() == 0 {
        return Err(io::Error::other("it is being removed"));
    }
    let written = read_record(&record)?;
    match project.map(Project::record) {
        Some(wanted) if written.is_empty() => record.write_all_at(&wanted, 0)?,
        Some(wanted) if written != wanted => {
            return Err(io::Error::other("another project has it"));
        }
        _ => record.set_modified(SystemTime::now())?,
    }
    make_private(folder)?;
    let is_new = written.is_empty();
    Ok(Held { record, is_new })
}

/// Makes `folder` if it is missing, and fails unless it is a real folder of the user's.
fn make_private(folder: &Path) -> io::Result<()> {
    // Root with another user's `HOME`, as under `sudo -E`, must leave nothing of root's there.
    let mut existing = folder.ancestors().flat_map(Path::metadata);
    let user = rustix::process::geteuid().as_raw();
    if existing
        .next()
        .is_some_and(|it| it.uid() != user && it.uid() != 0)
    {
        return Err(io::Error::other("it would be in another user's directory"));
    }
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != user {
        return Err(io::Error::other("it is a link, or another user's"));
    }
    // A sandbox owns the folder too, and may have locked the next one out.
    if found.mode() & 0o777 != 0o700 {
        rustix::fs::chmod(folder, Mode::RWXU)?;
    }
    Ok(())
}

fn record_of(folder: &Path) -> PathBuf {
    let name = folder.file_name().unwrap_or_default();
    folder.with_file_name(format!(".{}", name.display()))
}

fn open_record(folder: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(record_of(folder), flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn read_record(record: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    record.take(LONGEST_RECORD).read_to_end(&mut bytes)?;
    Ok(bytes)
}
