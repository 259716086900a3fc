//! The changes that the policy's editor judges, after the grants.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use ancho_policy::{Change, Rights};
use ancho_sys::Errno;
use rustix::fs::OFlags;

use super::{Entry, Files};
use crate::Result;

impl Files<'_> {
    /// Checks that the editor has nothing against `change` to `path`.
    pub(crate) fn require_unguarded(&self, path: &Path, change: Change<'_>) -> Result<()> {
        let Some(editor) = &self.system.editor else {
            return Ok(());
        };
        editor
            .check(path, change)
            .map_err(|it| self.refusal(path, it))
    }

    /// The editor's stand-in for `path`, if the sandbox must not hold that file open with `flags`.
    pub(crate) fn draft(&self, path: &Path, flags: OFlags) -> Result<Option<OwnedFd>> {
        let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        let Some(editor) = self.system.editor.as_ref().filter(|_| writes) else {
            return Ok(None);
        };
        let _guard = self.lock_entries([]);
        let draft = editor.draft(path, flags.bits(), &|| Ok(self.open_parent(path)?));
        draft.map_err(|it| self.refusal(path, it))
    }

    /// Hands a rename to the editor. `None` if that does not take it.
    pub(crate) fn edit(&self, from: &Entry<'_>, to: &Entry<'_>) -> Option<Result<()>> {
        let is_denied = from.is_denied() || to.is_denied();
        let editor = self.system.editor.as_ref().filter(|_| !is_denied)?;
        let is_writable = to.place.rights().contains(Rights::WRITE);
        let saved = editor.replace(to.directory.as_fd(), &from.path, &to.path, is_writable)?;
        Some(saved.map_err(|it| self.refusal(&to.path, it)))
    }

    fn refusal(&self, path: &Path, error: io::Error) -> Errno {
        match Errno::from_io_error(&error) {
            Some(Errno::ACCESS) => self.audit.refuse(path, Rights::WRITE, Errno::ACCESS),
            other => other.unwrap_or(Errno::IO),
        }
    }
}
