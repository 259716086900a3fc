//! Tells whether a file or a folder has changed, without reading it again.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

/// A file system's clock may tick this slowly.
const TICK_SECONDS: i64 = 2;

/// An inode and its `ctime`, which every change moves and no program can set.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp(Option<(u64, i64, i64)>);

impl Stamp {
    /// Take it before the file is read. A file that has only just changed could change again
    /// within the same tick, so its stamp never holds.
    pub(super) fn of(file: &Metadata) -> Stamp {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let now = now.map_or(0, |since| since.as_secs() as i64);
        let is_settled = file.ctime() < now - TICK_SECONDS;
        Stamp(Some(identity(file)).filter(|_| is_settled))
    }

    pub(super) fn holds_for(&self, path: &Path) -> bool {
        let file = path.symlink_metadata();
        file.is_ok_and(|file| !file.is_symlink() && self.0 == Some(identity(&file)))
    }
}

fn identity(file: &Metadata) -> (u64, i64, i64) {
    (file.ino(), file.ctime(), file.ctime_nsec())
}
