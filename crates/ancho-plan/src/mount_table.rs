//! The sandbox's mount table: what is at each path that it can name.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::{Mount, MountKind, Node, Root};

/// What is at each path of a sandbox. The root is a scaffold unless something is put there.
///
/// It holds only paths, so a file that is replaced from outside is found anew by its name.
#[derive(Clone, Debug, Default)]
pub struct MountTable {
    pub(crate) nodes: BTreeMap<OsString, Node>,
    /// The host directory in which the agent makes a real directory for each scaffold, if they
    /// are not a view's.
    pub skeleton: Option<PathBuf>,
}

/// Joins without the trailing slash that an empty `rest` would leave.
pub fn joined(start: &Path, rest: &Path) -> PathBuf {
    if is_empty(rest) {
        start.to_owned()
    } else {
        start.join(rest)
    }
}

/// Whether nothing is left of a path.
pub fn is_empty(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

impl MountTable {
    /// The deepest node at or above `path`, and the rest of the path beneath it. `path` is absolute
    /// and has no empty name, `.` or `..`.
    pub fn locate<'p>(&self, path: &'p Path) -> (&Node, &'p Path) {
        for above in path.ancestors() {
            if let Some(node) = self.nodes.get(above.as_os_str()) {
                return (node, path.strip_prefix(above).unwrap_or(path));
            }
        }
        (&Node::Scaffold, path.strip_prefix("/").unwrap_or(path))
    }

    /// The node at exactly `path`.
    pub fn node_at(&self, path: &Path) -> Option<&Node> {
        let (node, rest) = self.locate(path);
        is_empty(rest).then_some(node)
    }

    /// The mount that holds `path`, and the rest of the path beneath it.
    pub fn mount_of<'p>(&self, path: &'p Path) -> Option<(&Mount, &'p Path)> {
        match self.locate(path) {
            (Node::Mount(mount), rest) => Some((mount, rest)),
            _ => None,
        }
    }

    /// The rest of `path` beneath a mount of this kind.
    pub fn within<'p>(&self, kind: MountKind, path: &'p Path) -> Option<&'p Path> {
        let (mount, rest) = self.mount_of(path)?;
        (mount.kind == kind).then_some(rest)
    }

    /// The real path of what is at `path`, in its mount's root.
    pub fn source_of(&self, path: &Path) -> Option<PathBuf> {
        let (mount, rest) = self.mount_of(path)?;
        Some(joined(&mount.source, rest))
    }

    /// Every node, parents first.
    pub fn nodes(&self) -> impl Iterator<Item = (&Path, &Node)> {
        let nodes = self.nodes.iter();
        nodes.map(|(path, node)| (Path::new(path), node))
    }

    /// The nodes directly beneath `directory`.
    pub fn children(&self, directory: &Path) -> impl Iterator<Item = (&OsStr, &Node)> {
        self.nodes()
            .filter(move |(path, _)| path.parent() == Some(directory))
            .filter_map(|(path, node)| Some((path.file_name()?, node)))
    }

    /// Every path at which the real path `source` is shown.
    pub fn names_of(&self, source: &Path) -> Vec<PathBuf> {
        let mut names = vec![source.to_owned()];
        for (inside, node) in self.nodes() {
            if let Node::Mount(mount) = node
                && mount.source.as_os_str() != inside.as_os_str()
                && let Ok(rest) = source.strip_prefix(&mount.source)
            {
                names.push(joined(inside, rest));
            }
        }
        // Another node may cover a name.
        names.retain(|name| self.source_of(name).as_deref() == Some(source));
        names
    }

    /// Whether `path` is a directory that shows only the way to grants.
    pub fn is_scaffold(&self, path: &Path) -> bool {
        self.node_at(path) == Some(&Node::Scaffold)
    }

    /// Whether `path` may be in a private directory, which covers the host's of the same name.
    pub fn is_private(&self, path: &Path) -> bool {
        self.mount_of(path).is_some_and(|(mount, _)| {
            let is_temporary = matches!(mount.source.to_str(), Some("/tmp" | "/dev/shm"));
            mount.kind == MountKind::Private || mount.root == Root::View && is_temporary
        })
    }

    /// The host's path for what a grant of `path` would show.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        match self.mount_of(path) {
            Some((mount, rest)) if mount.kind != MountKind::Private => joined(&mount.source, rest),
            _ => path.to_owned(),
        }
    }
}
