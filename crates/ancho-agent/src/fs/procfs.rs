//! A `/proc` that shows only the sandbox's processes, and in which `self` is the caller.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ancho_plan::{MountKind, Root};
use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};

use super::descriptor::into_path;
use super::{Files, Found, own_path};
use crate::Result;

/// The process or thread that a path beneath `/proc` is about.
pub(super) fn task_of(rest: &Path) -> Option<i32> {
    rest.iter().next()?.to_str()?.parse().ok()
}

impl Files<'_> {
    /// Whether `path`, which is in a `/proc`, is about no process outside the sandbox.
    pub(super) fn shows_in_proc(&self, path: &Path) -> bool {
        let Some((mount, rest)) = self.mounts.mount_of(path) else {
            return false;
        };
        match (task_of(rest), mount.root) {
            (Some(task), Root::Host) => self.caller.interceptor.family.contains(task),
            // The keeper is process 1 of a view.
            (Some(task), Root::View) => task != 1,
            // Its subdirectories name the devices and servers that the host has mounted.
            (None, _) => !rest.parent().is_some_and(|above| above.starts_with("fs")),
        }
    }

    /// The names in the host's `/proc` that are shown, and whether each is a directory.
    pub(super) fn proc_entries(&self, source: &Path) -> BTreeMap<OsString, bool> {
        let mut entries = BTreeMap::new();
        for entry in std::fs::read_dir(source).into_iter().flatten().flatten() {
            if task_of(entry.file_name().as_ref()).is_none() {
                entries.insert(entry.file_name(), entry.path().is_dir());
            }
        }
        for process in self.caller.interceptor.family.members() {
            entries.insert(process.to_string().into(), true);
        }
        entries
    }

    /// Whether the symbolic link at `path` leads to what a process holds, and not to a path.
    pub(super) fn is_magic_link(&self, path: &Path) -> bool {
        let rest = self.mounts.within(MountKind::Proc, path);
        rest.and_then(task_of).is_some()
    }

    /// The agent's own path to the magic link at `path`, and the directory that it passes through.
    fn magic_link(&self, path: &Path) -> Result<(PathBuf, OwnedFd)> {
        let directory = self.open_parent(path)?;
        // This is asked after the open, which pins the task that had the number.
        if !self.shows_in_proc(path) {
            return Err(Errno::NOENT);
        }
        let name = path.file_name().ok_or(Errno::NOENT)?;
        Ok((Path::new(&own_path(&directory)).join(name), directory))
    }

    /// The file that the magic link at `path` leads to.
    pub(super) fn behind_magic_link(&self, path: &Path) -> Result<Found<'_>> {
        let (link, _directory) = self.magic_link(path)?;
        let fd = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let held = self.identify_behind(&link, fd)?;
        // These may be directories of the host's that are not granted. A process must not come to
        // hold one, since it could pass that to one that has the fast path.
        if path.ends_with("root") || path.ends_with("cwd") && held.stat.st_nlink > 0 {
            return self.find_exactly(&held.path);
        }
        Ok(held)
    }

    /// The text of a symbolic link, as the sandbox sees it.
    pub(crate) fn read_link(&self, link: &Found<'_>) -> Result<Vec<u8>> {
        let in_proc = self.mounts.within(MountKind::Proc, &link.path);
        if let Some(name @ ("self" | "thread-self")) = in_proc.and_then(Path::to_str) {
            return self.own_proc_link(name).map(String::into_bytes);
        }
        let text = rustix::fs::readlinkat(&link.fd, c"", Vec::new())?.into_bytes();
        if self.is_magic_link(&link.path) && text.starts_with(b"/") {
            let (link, _directory) = self.magic_link(&link.path)?;
            let name = self.name_behind(&link, &into_path(text))?;
            return Ok(name.into_os_string().into_vec());
        }
        // A link on the way to a grant can be followed, as a directory there can be crossed.
        if !link.rights.contains(Rights::READ_SYMLINK) {
            let directory = link.path.parent().unwrap_or(&link.path);
            let rights = self.place(directory).rights();
            self.audit
                .require(directory, rights, Rights::READ_SYMLINK)?;
        }
        Ok(text)
    }

    /// The text of `/proc/self` or `/proc/thread-self`.
    fn own_proc_link(&self, name: &str) -> Result<String> {
        // The last number of each field is the one in the caller's own PID namespace.
        let status = self.caller.status()?;
        let innermost = |field| status.words(field).last().ok_or(Errno::SRCH);
        let (process, thread) = (innermost("NStgid")?, innermost("NSpid")?);
        if name == "self" {
            Ok(process.to_owned())
        } else {
            Ok(format!("{process}/task/{thread}"))
        }
    }
}
