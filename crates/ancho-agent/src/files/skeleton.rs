//! Real directories that stand for scaffolds, so that a sandbox can enter and list them.
//!
//! They are made on demand, by descriptor: whoever else can write the host's temporary directory
//! must not be able to steer the agent with a symbolic link.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_sys::Errno;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

use super::namespace::joined;
use super::{MountKind, Node, Object, Root, own_path, reopen};
use crate::{Agent, Result, lock};

const DIRECTORY_MODE: Mode = Mode::from_raw_mode(0o755);

impl Agent {
    /// Opens the scaffold or link at `path`.
    pub(super) fn open_scaffold(&self, path: &Path) -> Result<OwnedFd> {
        let Some(stand_in) = self.stand_in(path) else {
            return self.open_exactly(Root::View, path, OFlags::PATH);
        };
        let Node::Link(text) = self.setup.namespace.locate(path).node else {
            return self.make_directories(&stand_in);
        };
        self.make(&stand_in, |directory, name| {
            rustix::fs::symlinkat(text, directory, name)
        })
    }

    /// Makes a private directory, if this is its first use.
    pub(super) fn make_private(&self, path: &Path) {
        let mut made = lock(&self.private);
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
        let open = || self.open_exactly(Root::Host, path, OFlags::PATH);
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
            self.setup.namespace.skeleton()?,
            path.strip_prefix("/").ok()?,
        ))
    }

    /// If `directory` is a stand-in, gives it an entry for each thing that is in the real one. A
    /// private directory gets one for each node beneath it, beside its own files.
    pub(crate) fn prepare_listing(&self, directory: &Object) -> Result<()> {
        let Object { path, fd, .. } = directory;
        let located = self.setup.namespace.locate(path);
        let mut entries = match located.node {
            _ if !located.is_exact() || self.setup.namespace.skeleton().is_none() => return Ok(()),
            Node::Scaffold => self.scaffold_entries(path),
            Node::Mount(mount) if mount.kind == MountKind::Private => self.scaffold_entries(path),
            Node::Mount(mount) if mount.kind == MountKind::Proc && mount.root == Root::Host => {
                self.proc_entries(&mount.source)
            }
            _ => return Ok(()),
        };
        let present: Vec<OsString> = if self.setup.namespace.is_private(path) {
            let nodes = self.setup.namespace.children(path).map(|(name, _)| name);
            let exists =
                |name: &&OsStr| rustix::fs::statat(fd, *name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            nodes.filter(exists).map(OsStr::to_owned).collect()
        } else {
            let listing = Dir::new(reopen(fd, OFlags::RDONLY)?)?.flatten();
            listing
                .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
                .collect()
        };
        // Each change fails harmlessly if another worker, listing too, has just made it.
        for name in &present {
            if entries.remove(name).is_none() {
                let _ = rustix::fs::unlinkat(fd, name, AtFlags::REMOVEDIR)
                    .or_else(|_| rustix::fs::unlinkat(fd, name, AtFlags::empty()));
            }
        }
        for (name, kind) in entries {
            let _ = match kind {
                FileType::Directory => rustix::fs::mkdirat(fd, name, DIRECTORY_MODE),
                FileType::Symlink => match self.setup.namespace.locate(&path.join(&name)).node {
                    Node::Link(text) => rustix::fs::symlinkat(text, fd, name),
                    _ => Ok(()),
                },
                _ => rustix::fs::mknodat(fd, name, FileType::RegularFile, Mode::RUSR, 0),
            };
        }
        Ok(())
    }

    fn scaffold_entries(&self, path: &Path) -> BTreeMap<OsString, FileType> {
        let entries = self
            .setup
            .namespace
            .children(path)
            .filter_map(|(name, node)| {
                let kind = match node {
                    Node::Link(_) => FileType::Symlink,
                    Node::Mount(mount) if mount.kind != MountKind::Private => {
                        let stat = self
                            .open_mounted(&path.join(name))
                            .and_then(rustix::fs::fstat)
                            .ok()?;
                        FileType::from_raw_mode(stat.st_mode)
                    }
                    _ => FileType::Directory,
                };
                Some((name.to_owned(), kind))
            });
        entries.collect()
    }

    fn proc_entries(&self, source: &Path) -> BTreeMap<OsString, FileType> {
        let is_process = |name: &OsString| name.as_bytes().iter().all(u8::is_ascii_digit);
        let common = std::fs::read_dir(source).into_iter().flatten().flatten();
        let common = common
            .filter(|entry| !is_process(&entry.file_name()))
            .map(|entry| {
                let is_directory = entry.path().is_dir();
                (
                    entry.file_name(),
                    if is_directory {
                        FileType::Directory
                    } else {
                        FileType::RegularFile
                    },
                )
            });
        let members = self.family.members().into_iter();
        common
            .chain(members.map(|process| (process.to_string().into(), FileType::Directory)))
            .collect()
    }
}
