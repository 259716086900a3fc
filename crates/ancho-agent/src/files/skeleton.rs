//! Real directories that stand for scaffolds, so that a sandbox can enter and list them.
//!
//! They are made on demand, by descriptor: whoever else can write the host's temporary directory
//! must not be able to steer the agent with a symbolic link.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};

use super::namespace::joined;
use super::{Node, Root, own_path};
use crate::{Call, Result, lock};

pub(super) const DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);

impl Call<'_> {
    /// Opens the scaffold or link at `path`.
    pub(super) fn open_scaffold(&self, path: &Path) -> Result<OwnedFd> {
        let Some(stand_in) = self.stand_in(path) else {
            return self.agent.open_exactly(Root::View, path, OFlags::PATH);
        };
        let Node::Link(text) = self.tree.namespace.locate(path).node else {
            return self.make_directories(&stand_in);
        };
        self.make(&stand_in, |directory, name| {
            rustix::fs::symlinkat(text, directory, name)
        })
    }

    /// Makes a private directory, if this is its first use.
    pub(super) fn make_private(&self, path: &Path) {
        let mut made = lock(&self.agent.private);
        if !made.iter().any(|made| made == path)
            && let Ok(directory) = self.make_directories(path)
        {
            let _ = rustix::fs::chmod(own_path(&directory), Mode::from_raw_mode(0o1777));
            made.push(path.to_owned());
        }
    }

    fn make_directories(&self, path: &Path) -> Result<OwnedFd> {
        self.make(path, |directory, name| {
            rustix::fs::mkdirat(directory, name, DIRECTORY_MODE)
        })
    }

    /// Opens the host's `path`, having `create` make it, and its parents, if it is missing.
    fn make(
        &self,
        path: &Path,
        create: impl FnOnce(OwnedFd, &OsStr) -> Result<()>,
    ) -> Result<OwnedFd> {
        let open = || self.agent.open_exactly(Root::Host, path, OFlags::PATH);
        let (Err(Errno::NOENT), Some((parent, name))) =
            (open(), path.parent().zip(path.file_name()))
        else {
            return open();
        };
        match create(self.make_directories(parent)?, name) {
            Ok(()) | Err(Errno::EXIST) => open(),
            Err(errno) => Err(errno),
        }
    }

    fn stand_in(&self, path: &Path) -> Option<PathBuf> {
        Some(joined(
            self.tree.namespace.skeleton()?,
            path.strip_prefix("/").ok()?,
        ))
    }
}
