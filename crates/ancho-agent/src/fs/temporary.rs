//! Saving a granted file by rename, in a directory that is not granted.
//!
//! `ancho_created` holds the files. This decides where one may be made, and what it may replace.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use ancho_created::is_temporary;
use ancho_plan::MountKind;
use ancho_policy::{Change, Rights};
use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};

use super::{Entry, EntryKind, Files};
use crate::Result;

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
        let open = |flags| self.open_new(&directory, ".".as_ref(), flags, mode);
        let file = self.system.temporaries.create(&entry.path, flags, open)?;
        Ok(Some(file))
    }

    /// Renames the temporary file `from` onto the granted file `slot`.
    pub(crate) fn save(&self, from: &Entry<'_>, slot: &Entry<'_>, may_replace: bool) -> Result<()> {
        if slot.kind != EntryKind::Slot || slot.is_denied() {
            return Err(slot.refuse(Rights::ADD_LINK, Errno::XDEV));
        }
        self.audit
            .require(&slot.path, slot.place.rights(), Rights::FILE)?;
        self.require_unguarded(&slot.path, Change::Rename(&from.path, libc::S_IFREG))?;
        let temporaries = &self.system.temporaries;
        temporaries.save(&from.path, &slot.directory, &slot.name, may_replace)
    }
}
