//! Whether the kernel could be made to execute a denied file, which Landlock would allow.
//!
//! The agent cannot check the new image of a process that a debugger traces. It needs no check if
//! no denied file is executable, and the sandbox can neither make such a file nor change its mode.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_plan::{MountKind, Node};
use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Access, Dir, FileType, OFlags};

use super::{Files, reopen};
use crate::Result;

impl Files<'_> {
    /// Fails with `EPERM` unless it is certain that no denied file is executable.
    pub(crate) fn require_no_denied_program(&self) -> Result<()> {
        // The sandbox must not move a directory from where the search has yet to go.
        let _guard = self.system.entries.0.read();
        let mut pending = Vec::new();
        for (path, node) in self.mounts.nodes() {
            if matches!(node, Node::Mount(mount) if mount.kind != MountKind::Proc) {
                pending.push(path.to_owned());
            }
        }
        while let Some(path) = pending.pop() {
            match self.search_for_denied_program(&path, &mut pending) {
                Ok(()) | Err(Errno::NOENT) => {}
                Err(_) => return Err(self.audit.refuse(&path, Rights::EXEC, Errno::PERM)),
            }
        }
        Ok(())
    }

    /// Looks at one file, and adds the entries of a directory that need a look to `pending`.
    fn search_for_denied_program(&self, path: &Path, pending: &mut Vec<PathBuf>) -> Result<()> {
        let place = self.tree.authority.at(path);
        if !place.may_hold_denied() {
            return Ok(());
        }
        let file = self.found(path.to_owned(), Rights::empty(), self.open_mounted(path)?)?;
        let may_execute = file.access(Access::EXEC_OK) != Err(Errno::ACCESS);
        if file.kind().is_file() && place.is_denied() && may_execute {
            return Err(Errno::PERM);
        }
        // The owner of a closed directory can open it again.
        let is_own = file.stat.st_uid == rustix::process::geteuid().as_raw();
        if !file.is_directory() || !(may_execute || is_own) {
            return Ok(());
        }
        for entry in Dir::new(reopen(&file.fd, OFlags::RDONLY)?)? {
            let (entry, mut inner) = (entry?, place.clone());
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            inner.enter(name);
            let may_list = matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
            if (may_list || inner.is_denied()) && name != "." && name != ".." {
                pending.push(path.join(name));
            }
        }
        Ok(())
    }
}
