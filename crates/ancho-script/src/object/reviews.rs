//! Keeps scripts, and the programs that they run, out of the folder of kept reviews.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ancho_policy::Policy;
use rustix::fs;
use rustix::io::Errno;

use super::Entry;
use super::descriptor::is_same;
use crate::fault::Result;

static STORES: LazyLock<Vec<PathBuf>> = LazyLock::new(ancho_config::review_paths);

/// Denies the store to a program whose capabilities reach it. Their paths hold no symbolic link.
pub fn hide_reviews(policy: &mut Policy) {
    let overlaps = |path: &Path| {
        let mut stores = STORES.iter();
        stores.any(|store| store.starts_with(path) || path.starts_with(store))
    };
    if policy.grants.iter().any(|grant| overlaps(&grant.path)) {
        ancho_config::hide_reviews(policy);
    }
}

impl Entry {
    /// Fails with `EACCES` if this entry is the store, whether or not that exists.
    pub(super) fn refuse_store(&self) -> Result<()> {
        self.refuse(STORES.iter().map(PathBuf::as_path))
    }

    /// Fails with `EACCES` if this entry is the store or a directory above it. Renaming one, or
    /// putting a link in its place, would give the store another name.
    pub(super) fn refuse_way_to_store(&self) -> Result<()> {
        self.refuse(STORES.iter().flat_map(|store| store.ancestors()))
    }

    fn refuse<'a>(&self, paths: impl Iterator<Item = &'a Path>) -> Result<()> {
        for path in paths {
            if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
                && name.as_bytes() == &*self.name
                && let Ok(parent) = fs::stat(parent)
                && is_same(&parent, &fs::fstat(&self.directory)?)
            {
                return Err(Errno::ACCESS.into());
            }
        }
        Ok(())
    }
}
