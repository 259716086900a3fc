//! Real directories that stand for scaffolds, so that a sandbox can enter and list them.
//!
//! They are made on demand, by descriptor: whoever else can write the host's temporary directory
//! must not be able to steer the agent with a symbolic link.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_plan::mount_table::joined;
use ancho_plan::{MountKind, Node, Root};
use ancho_sys::Errno;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, ResolveFlags};

use super::{Checked, Files, own_path, reopen};
use crate::Result;

const DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);

/// Opens the host's `path`. If it is missing, makes its parents, and has `create` make it.
fn open_or_make(
    path: &Path,
    create: impl FnOnce(OwnedFd, &OsStr) -> Result<()>,
) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    match (open(), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            match create(make_directories(parent)?, name) {
                Ok(()) | Err(Errno::EXIST) => open(),
                Err(errno) => Err(errno),
            }
        }
        (opened, _) => opened,
    }
}

pub(super) fn make_directories(path: &Path) -> Result<OwnedFd> {
    open_or_make(path, |directory, name| {
        rustix::fs::mkdirat(directory, name, DIRECTORY_MODE)
    })
}

/// Opens the directory behind a private `/tmp` or `/dev/shm`, which is made when it is first used.
pub(super) fn open_private(path: &Path) -> Result<OwnedFd> {
    open_or_make(path, |_, _| {
        let directory = make_directories(path)?;
        rustix::fs::chmod(own_path(&directory), Mode::from_raw_mode(0o1777))
    })
}

impl Files<'_> {
    /// The host's path of the stand-in for `path`, unless scaffolds are in the view.
    pub(super) fn stand_in(&self, path: &Path) -> Option<PathBuf> {
        let skeleton = self.mounts.skeleton.as_ref()?;
        Some(joined(skeleton, path.strip_prefix("/").ok()?))
    }

    /// The sandbox's path for which the host's path `real` is the stand-in.
    pub(super) fn scaffold_for(&self, real: &Path) -> Option<PathBuf> {
        let rest = real.strip_prefix(self.mounts.skeleton.as_ref()?).ok()?;
        Some(joined(Path::new("/"), rest))
    }

    /// Opens the scaffold, or the mount table's link, at `path`.
    pub(super) fn open_scaffold(&self, path: &Path) -> Result<OwnedFd> {
        match (self.stand_in(path), self.mounts.node_at(path)) {
            (None, _) => self.open_exactly(Root::View, path),
            (Some(stand_in), Some(Node::Link(text))) => {
                open_or_make(&stand_in, |directory, name| {
                    rustix::fs::symlinkat(text, directory, name)
                })
            }
            (Some(stand_in), _) => make_directories(&stand_in),
        }
    }

    /// If `directory` is a stand-in, gives it an entry for each thing that the sandbox has there. A
    /// private directory gets one for each node beneath it, beside its own files.
    pub(crate) fn prepare_listing(&self, directory: &Checked<'_>) -> Result<()> {
        let (mounts, path) = (self.mounts, &directory.path);
        let mut entries = match mounts.node_at(path) {
            _ if mounts.skeleton.is_none() => return Ok(()),
            Some(Node::Scaffold) => self.nodes_in(path),
            Some(Node::Mount(mount)) if mount.kind == MountKind::Private => self.nodes_in(path),
            Some(Node::Mount(mount))
                if mount.kind == MountKind::Proc && mount.root == Root::Host =>
            {
                self.proc_entries(&mount.source)
            }
            _ => return Ok(()),
        };
        // Each change fails harmlessly if another worker, listing too, has just made it.
        for entry in Dir::new(reopen(directory, OFlags::RDONLY)?)?.flatten() {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_own_file = mounts
                .within(MountKind::Private, &path.join(name))
                .is_some();
            if entries.remove(name).is_none() && !is_own_file {
                let _ = rustix::fs::unlinkat(directory, name, AtFlags::REMOVEDIR)
                    .or_else(|_| rustix::fs::unlinkat(directory, name, AtFlags::empty()));
            }
        }
        for (name, is_directory) in entries {
            let _ = match mounts.node_at(&path.join(&name)) {
                Some(Node::Link(text)) => rustix::fs::symlinkat(text, directory, name),
                _ if is_directory => rustix::fs::mkdirat(directory, name, DIRECTORY_MODE),
                _ => rustix::fs::mknodat(directory, name, FileType::RegularFile, Mode::RUSR, 0),
            };
        }
        Ok(())
    }

    /// The nodes directly beneath `path` that exist, and whether each is a directory.
    fn nodes_in(&self, path: &Path) -> BTreeMap<OsString, bool> {
        let mut entries = BTreeMap::new();
        for (name, node) in self.mounts.children(path) {
            let open = || self.open_mounted(&path.join(name));
            if !matches!(node, Node::Mount(_)) {
                entries.insert(name.to_owned(), *node == Node::Scaffold);
            } else if let Ok(stat) = open().and_then(rustix::fs::fstat) {
                let kind = FileType::from_raw_mode(stat.st_mode);
                entries.insert(name.to_owned(), kind.is_dir());
            }
        }
        entries
    }
}
