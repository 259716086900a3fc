//! The kernel finds a free descriptor before an open has any effect. The agent learns that there is
//! none only when it hands the file over.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use ancho_sys::Errno;
use rustix::fs::{AtFlags, FileType};

use super::Entry;
use crate::call::Call;
use crate::{Agent, Result};

/// Where an open has just created its file.
pub(crate) struct NewFile {
    path: PathBuf,
    directory: OwnedFd,
    name: OsString,
}

impl From<Entry<'_>> for NewFile {
    fn from(entry: Entry<'_>) -> NewFile {
        NewFile {
            path: entry.path,
            directory: entry.directory,
            name: entry.name,
        }
    }
}

impl NewFile {
    /// Removes the file, unless someone has put it to use. Else a retry with `O_EXCL` would fail.
    pub(crate) fn take_back(&self, agent: &Agent) {
        let _entries = agent.entries.write();
        let is_unused = || {
            rustix::fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(
                |stat| FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size == 0,
            )
        };
        if !agent.staging.remove(&self.path)
            && is_unused()
            && rustix::fs::unlinkat(&self.directory, &self.name, AtFlags::empty()).is_ok()
        {
            agent.created.take(&self.path);
        }
    }
}

impl Call<'_> {
    /// Fails with `EMFILE` if the caller can be seen to have no room for a descriptor.
    pub(crate) fn require_room(&self) -> Result<()> {
        let Some(limit) = ancho_sys::file::descriptor_limit(self.thread) else {
            return Ok(());
        };
        // A traced caller gets the descriptor through a socket, which takes a number too.
        let needed = 1 + u64::from(self.agent.setup.table.is_traced());
        let links = format!("/proc/{}/fd", self.thread);
        // Since Linux 6.2 this size is the number that are open.
        let open = rustix::fs::stat(&links).map_or(0, |stat| stat.st_size as u64);
        if open > 0 && open + needed <= limit {
            return Ok(());
        }
        let Ok(listing) = std::fs::read_dir(links) else {
            return Ok(());
        };
        let numbers = listing.filter_map(|link| link.ok()?.file_name().to_str()?.parse().ok());
        let taken = numbers.filter(|number: &u64| *number < limit).count() as u64;
        match taken + needed <= limit {
            true => Ok(()),
            false => Err(Errno::MFILE),
        }
    }
}
