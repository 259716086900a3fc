//! How a path of the namespace relates to the host's, for explaining a refusal.

use std::path::{Path, PathBuf};

use super::{MountKind, Namespace, Node, Root};

impl Namespace {
    /// Whether `path` is a directory that shows only the way to grants.
    pub fn is_scaffold(&self, path: &Path) -> bool {
        let located = self.locate(path);
        located.is_exact() && *located.node == Node::Scaffold
    }

    /// Whether `path` may be in a private directory, which covers the host's of the same name.
    pub fn is_private(&self, path: &Path) -> bool {
        let Node::Mount(mount) = self.locate(path).node else {
            return false;
        };
        let is_temporary = ["/tmp", "/dev/shm"]
            .map(Path::new)
            .contains(&&*mount.source);
        mount.kind == MountKind::Private || mount.root == Root::View && is_temporary
    }

    /// The host's path for what a grant of `path` would show.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        let located = self.locate(path);
        match located.node {
            Node::Mount(mount) if mount.kind != MountKind::Private => mount.path_of(located.rest),
            _ => path.to_owned(),
        }
    }
}
