//! Where a lookup passes from one mount to another, which `RESOLVE_NO_XDEV` forbids.

use std::path::Path;

use rustix::fs::{AtFlags, OFlags, StatxAttributes, StatxFlags};

use super::{MountKind, Node, Root};
use crate::Call;

impl Call<'_> {
    /// Whether something is mounted at `path`, by the kernel or by the sandbox's namespace.
    pub(super) fn is_mount_point(&self, path: &Path) -> bool {
        let namespace = &self.tree.namespace;
        let located = namespace.locate(path);
        let opened = match located.node {
            Node::Mount(mount) => {
                let is_hosts = matches!(mount.kind, MountKind::Plain | MountKind::Slot);
                if located.is_exact() && !(is_hosts && mount.source == path) {
                    return true;
                } else if !self.place(path).is_visible() {
                    return false;
                }
                self.open_mounted(path)
            }
            // Without a view it stands for the host's directory, whose mounts `/proc` lists.
            Node::Scaffold if located.is_exact() => {
                let root = namespace.skeleton().map_or(Root::View, |_| Root::Host);
                self.agent.open_exactly(root, path, OFlags::PATH)
            }
            _ => return false,
        };
        opened
            .and_then(|fd| rustix::fs::statx(fd, c"", AtFlags::EMPTY_PATH, StatxFlags::empty()))
            .is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }
}
