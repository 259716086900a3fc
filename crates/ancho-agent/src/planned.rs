//! A plan's tree as the agent holds it.

use crate::{Mount, MountKind, Namespace, Node, Root, Tree};

impl From<ancho_plan::Tree> for Tree {
    fn from(planned: ancho_plan::Tree) -> Tree {
        let mut namespace = Namespace::default();
        if let Some(skeleton) = planned.skeleton {
            namespace.set_skeleton(skeleton);
        }
        for (path, node) in planned.nodes {
            let node = match node {
                ancho_plan::Node::Scaffold => Node::Scaffold,
                ancho_plan::Node::Link(text) => Node::Link(text),
                ancho_plan::Node::Mount(mount) => Node::Mount(Mount {
                    root: match mount.root {
                        ancho_plan::Root::Host => Root::Host,
                        ancho_plan::Root::View => Root::View,
                    },
                    source: mount.source,
                    kind: match mount.kind {
                        ancho_plan::MountKind::Plain => MountKind::Plain,
                        ancho_plan::MountKind::Slot => MountKind::Slot,
                        ancho_plan::MountKind::Private => MountKind::Private,
                        ancho_plan::MountKind::Proc => MountKind::Proc,
                        ancho_plan::MountKind::Ptys => MountKind::Ptys,
                    },
                }),
            };
            namespace.insert(&path, node);
        }
        Tree {
            authority: planned.authority,
            namespace,
        }
    }
}
