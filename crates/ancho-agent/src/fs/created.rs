//! Privileges that the sandbox has on things because it created them.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ancho_policy::Privileges;
use ancho_sys::Errno;
use rustix::fs::{AtFlags, StatxFlags};

use crate::mount_table::joined;
use crate::{Result, lock};

/// Past this many records the sandbox can create nothing that needs another.
const MOST_RECORDS: usize = 1 << 20;

/// Device, inode and time of birth. An inode's number alone passes to the next file made.
type Birth = (u32, u32, u64, i64, u32);

fn birth(fd: impl AsFd) -> Result<Birth> {
    let wanted = StatxFlags::INO | StatxFlags::BTIME;
    let stat = rustix::fs::statx(fd, c"", AtFlags::EMPTY_PATH, wanted)?;
    let (major, minor, time) = (stat.stx_dev_major, stat.stx_dev_minor, stat.stx_btime);
    Ok((major, minor, stat.stx_ino, time.tv_sec, time.tv_nsec))
}

type Records = BTreeMap<PathBuf, (Birth, Privileges)>;

/// What was created where, by the sandbox's path.
#[derive(Debug, Default)]
pub(super) struct Created(Mutex<Records>);

impl Created {
    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub(super) fn record(&self, path: &Path, fd: impl AsFd, privileges: Privileges) -> Result<()> {
        let birth = birth(fd)?;
        let mut records = lock(&self.0);
        if records.len() >= MOST_RECORDS {
            return Err(Errno::DQUOT);
        }
        records.insert(path.to_owned(), (birth, privileges));
        Ok(())
    }

    /// What was gained at `path`, unless `open` finds that another file has been put there since.
    pub(super) fn privileges(
        &self,
        path: &Path,
        open: impl FnOnce() -> Result<OwnedFd>,
    ) -> Option<Privileges> {
        let (born, privileges) = lock(&self.0).get(path).cloned()?;
        (open().and_then(birth) == Ok(born)).then_some(privileges)
    }

    /// Takes out the records at and beneath `path`, by their paths from there.
    pub(super) fn take(&self, path: &Path) -> Records {
        let mut records = lock(&self.0);
        let rests: Vec<PathBuf> = records
            .range(path.to_owned()..)
            .map_while(|(key, _)| Some(key.strip_prefix(path).ok()?.to_owned()))
            .collect();
        let take = |rest: PathBuf| Some((rest.clone(), records.remove(&joined(path, &rest))?));
        rests.into_iter().filter_map(take).collect()
    }

    /// Puts what [`Created::take`] returned at `path`.
    pub(super) fn put(&self, path: &Path, taken: Records) {
        for (rest, record) in taken {
            lock(&self.0).insert(joined(path, &rest), record);
        }
    }
}
