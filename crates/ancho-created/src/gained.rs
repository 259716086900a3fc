//! Privileges that the sandbox has on things because it created them.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ancho_policy::Privileges;
use rustix::fs::{AtFlags, StatxFlags};
use rustix::io::{Errno, Result};

use crate::lock;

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
pub struct Created(Mutex<Records>);

impl Created {
    /// Whether the sandbox has gained nothing.
    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    /// Notes that the sandbox has created `fd` at `path`, and gains `privileges` on it.
    pub fn record(&self, path: &Path, fd: impl AsFd, privileges: Privileges) -> Result<()> {
        let birth = birth(fd)?;
        let mut records = lock(&self.0);
        if records.len() >= MOST_RECORDS {
            return Err(Errno::DQUOT);
        }
        records.insert(path.to_owned(), (birth, privileges));
        Ok(())
    }

    /// What was gained at `path`, unless `open` finds that another file has been put there since.
    pub fn privileges(
        &self,
        path: &Path,
        open: impl FnOnce() -> Result<OwnedFd>,
    ) -> Option<Privileges> {
        let (born, privileges) = lock(&self.0).get(path).cloned()?;
        (open().and_then(birth) == Ok(born)).then_some(privileges)
    }

    /// Whether something at or above `path` was created after `file` was, and so did not hold it.
    pub fn is_newer(&self, path: &Path, file: impl AsFd) -> bool {
        let Ok((.., seconds, nanoseconds)) = birth(file) else {
            return true;
        };
        let records = lock(&self.0);
        let mut above = path.ancestors().filter_map(|above| records.get(above));
        above.any(|(born, _)| (born.3, born.4) > (seconds, nanoseconds))
    }

    /// Notes that what was at `path` has been removed.
    pub fn remove(&self, path: &Path) {
        take(&mut lock(&self.0), path);
    }

    /// Notes that what was at `from` is now at `to`, and with `exchange`, the reverse too.
    pub fn rename(&self, from: &Path, to: &Path, exchange: bool) {
        let mut records = lock(&self.0);
        let (moved, displaced) = (take(&mut records, from), take(&mut records, to));
        put(&mut records, to, moved);
        if exchange {
            put(&mut records, from, displaced);
        }
    }
}

/// Takes out the records at and beneath `path`, by their paths from there.
fn take(records: &mut Records, path: &Path) -> Records {
    let mut taken = Records::new();
    while let Some((key, _)) = records.range(path.to_owned()..).next()
        && let Ok(rest) = key.strip_prefix(path)
    {
        let (key, rest) = (key.clone(), rest.to_owned());
        taken.extend(records.remove(&key).map(|record| (rest, record)));
    }
    taken
}

/// Puts what [`take`] returned at `path`.
fn put(records: &mut Records, path: &Path, taken: Records) {
    for (rest, record) in taken {
        records.insert(path.iter().chain(&rest).collect(), record);
    }
}
