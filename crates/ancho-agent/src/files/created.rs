//! Privileges that the sandbox has on things because it created them.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ancho_policy::{Place, Privileges};
use ancho_sys::Errno;
use rustix::fs::{AtFlags, StatxFlags};

use super::namespace::joined;
use crate::{Call, Result, lock};

/// Past this many records the sandbox can create nothing that needs another.
const MOST_RECORDS: usize = 1 << 20;

/// Device, inode and time of birth. An inode's number alone passes to the next file made.
type Birth = (u32, u32, u64, i64, u32);

fn birth(fd: impl AsFd) -> Result<Birth> {
    let stat = rustix::fs::statx(
        fd,
        c"",
        AtFlags::EMPTY_PATH,
        StatxFlags::INO | StatxFlags::BTIME,
    )?;
    Ok((
        stat.stx_dev_major,
        stat.stx_dev_minor,
        stat.stx_ino,
        stat.stx_btime.tv_sec,
        stat.stx_btime.tv_nsec,
    ))
}

/// What was created where, by the sandbox's path.
#[derive(Debug, Default)]
pub(crate) struct Created {
    records: Mutex<BTreeMap<PathBuf, (Birth, Privileges)>>,
    is_used: AtomicBool,
}

impl Created {
    pub(crate) fn record(&self, path: &Path, fd: impl AsFd, privileges: Privileges) -> Result<()> {
        let birth = birth(fd)?;
        let mut records = lock(&self.records);
        if records.len() >= MOST_RECORDS {
            return Err(Errno::DQUOT);
        }
        records.insert(path.to_owned(), (birth, privileges));
        self.is_used.store(true, SeqCst);
        Ok(())
    }

    /// Takes out the records at and beneath `path`, by their paths from there.
    pub(crate) fn take(&self, path: &Path) -> Vec<(PathBuf, (Birth, Privileges))> {
        let mut records = lock(&self.records);
        let from_here = records.range(path.to_owned()..);
        let rests: Vec<PathBuf> = from_here
            .map_while(|(key, _)| Some(key.strip_prefix(path).ok()?.to_owned()))
            .collect();
        let taken = rests.into_iter().filter_map(|rest| {
            records
                .remove(&joined(path, &rest))
                .map(|record| (rest, record))
        });
        taken.collect()
    }

    /// Puts what [`Created::take`] returned at `path`.
    pub(crate) fn put(&self, path: &Path, taken: Vec<(PathBuf, (Birth, Privileges))>) {
        lock(&self.records).extend(
            taken
                .into_iter()
                .map(|(rest, record)| (joined(path, &rest), record)),
        );
    }

    pub(super) fn place<'a>(&self, call: &'a Call, path: &Path) -> Place<'a> {
        let authority = &call.tree.authority;
        if !self.is_used.load(SeqCst) {
            return authority.at(path);
        }
        let mut walked = PathBuf::from("/");
        let mut place = authority.at(&walked);
        for name in path.iter().skip(1) {
            walked.push(name);
            place.enter(name);
            let record = lock(&self.records).get(&walked).cloned();
            // Something outside may have put another file there since.
            if let Some((born, privileges)) = record
                && call.open_mounted(&walked).and_then(birth) == Ok(born)
            {
                place.add(&privileges);
            }
        }
        place
    }
}
