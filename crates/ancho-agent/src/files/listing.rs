//! Entries that are put in a real directory so that listing it shows what the namespace has there.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};

use super::skeleton::DIRECTORY_MODE;
use super::{MountKind, Node, Object, Root, reopen};
use crate::{Call, Result};

impl Call<'_> {
    /// If `directory` is a stand-in, gives it an entry for each thing that is in the real one. A
    /// private directory gets one for each node beneath it, beside its own files.
    pub(crate) fn prepare_listing(&self, directory: &Object) -> Result<()> {
        let Object { path, fd, .. } = directory;
        let located = self.tree.namespace.locate(path);
        let mut entries = match located.node {
            _ if !located.is_exact() || self.tree.namespace.skeleton().is_none() => return Ok(()),
            Node::Scaffold => self.scaffold_entries(path),
            Node::Mount(mount) if mount.kind == MountKind::Private => self.scaffold_entries(path),
            Node::Mount(mount) if mount.kind == MountKind::Proc && mount.root == Root::Host => {
                self.proc_entries(&mount.source)
            }
            _ => return Ok(()),
        };
        // Each change fails harmlessly if another worker, listing too, has just made it.
        for name in &self.placeholders(directory)? {
            if entries.remove(name).is_none() {
                let _ = rustix::fs::unlinkat(fd, name, AtFlags::REMOVEDIR)
                    .or_else(|_| rustix::fs::unlinkat(fd, name, AtFlags::empty()));
            }
        }
        for (name, kind) in entries {
            let _ = match kind {
                FileType::Directory => rustix::fs::mkdirat(fd, name, DIRECTORY_MODE),
                FileType::Symlink => match self.tree.namespace.locate(&path.join(&name)).node {
                    Node::Link(text) => rustix::fs::symlinkat(text, fd, name),
                    _ => Ok(()),
                },
                _ => rustix::fs::mknodat(fd, name, FileType::RegularFile, Mode::RUSR, 0),
            };
        }
        Ok(())
    }

    /// The entries of `directory` that are there only to be listed.
    fn placeholders(&self, Object { path, fd, .. }: &Object) -> Result<Vec<OsString>> {
        if self.tree.namespace.is_private(path) {
            let nodes = self.tree.namespace.children(path).map(|(name, _)| name);
            let exists =
                |name: &&OsStr| rustix::fs::statat(fd, *name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            return Ok(nodes.filter(exists).map(OsStr::to_owned).collect());
        }
        let listing = Dir::new(reopen(fd, OFlags::RDONLY)?)?.flatten();
        let names = listing.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        Ok(names.collect())
    }

    fn scaffold_entries(&self, path: &Path) -> BTreeMap<OsString, FileType> {
        let entries = self
            .tree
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
        let members = self.agent.family.members().into_iter();
        common
            .chain(members.map(|process| (process.to_string().into(), FileType::Directory)))
            .collect()
    }
}
