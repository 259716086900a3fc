//! The project that a cache, or a profile's home, belongs to.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use ancho_policy::Rights;

use crate::paths::real;
use crate::reach::Reach;

/// One folder, for as long as it exists. A folder that is made later at the same path, as for the
/// next job or submission, is another project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Project {
    pub(super) path: PathBuf,
    /// Its inode number, and its birth time where the file system keeps one.
    identity: String,
}

impl Project {
    /// The nearest writable grant at or above `start`, the program's working directory. Whoever
    /// can write a project's cache can therefore write the project itself.
    pub(super) fn around(start: &Path, reach: &Reach) -> Option<Project> {
        let start = reach.on_host(&real(start));
        let is_writable = |path: &Path| reach.rights(path).contains(Rights::READ_WRITE);
        let top = start.ancestors().find(|it| reach.writable.contains(*it))?;
        if !is_writable(&start) || !is_writable(top) {
            return None;
        }
        Project::at(top).ok()
    }

    fn at(path: &Path) -> io::Result<Project> {
        let folder = path.symlink_metadata()?;
        let born = folder.created().unwrap_or(UNIX_EPOCH);
        let born = born.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Project {
            path: path.to_owned(),
            identity: format!("{}-{}", folder.ino(), born.as_nanos()),
        })
    }

    /// Whether its folder has been removed, moved or replaced.
    pub(super) fn is_gone(&self) -> bool {
        match Project::at(&self.path) {
            Ok(present) => present != *self,
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        }
    }

    /// A short name for it. Two projects could share one, so the record is compared as well.
    pub(super) fn key(&self) -> String {
        format!("{:08x}", crc32fast::hash(&self.record()))
    }

    /// `IDENTITY PATH`.
    pub(super) fn record(&self) -> Vec<u8> {
        [self.identity.as_bytes(), self.path.as_os_str().as_bytes()].join(&b' ')
    }

    pub(super) fn from_record(record: &[u8]) -> Option<Project> {
        let space = record.iter().position(|byte| *byte == b' ')?;
        Some(Project {
            path: OsStr::from_bytes(&record[space + 1..]).into(),
            identity: String::from_utf8_lossy(&record[..space]).into_owned(),
        })
    }
}
