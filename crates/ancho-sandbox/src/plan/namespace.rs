//! A layout as the agent sees it.

use std::path::{Path, PathBuf};

use ancho_agent::{Mount, MountKind, Namespace, Node, Root};
use ancho_policy::Engine;

use super::layout::{Fit, Holder, Layout};
use super::nested;
use super::survey::Source;

pub(super) fn namespace(engine: Engine, layout: &Layout, scratch: Option<&Path>) -> Namespace {
    let mut namespace = Namespace::default();
    scratch
        .into_iter()
        .for_each(|scratch| namespace.set_skeleton(scratch.join("root")));
    let root_of = |fit| {
        if engine == Engine::View && fit == Fit::Exact {
            Root::View
        } else {
            Root::Host
        }
    };
    for item in &layout.items {
        let root = root_of(item.fit);
        let mount = |on_host: PathBuf, kind| {
            let (root, source) = match nested::in_outer_view(&on_host) {
                Some(source) => (Root::View, source),
                None if root == Root::View => (root, item.path.clone()),
                None => (root, on_host),
            };
            Node::Mount(Mount { root, source, kind })
        };
        let is_like_parent = item
            .parent
            .is_some_and(|parent| root_of(layout.items[parent].fit) == root)
            && !item.is_slot;
        let node = match &item.source {
            _ if item.holder == Holder::Same && is_like_parent => continue,
            Source::Scaffold => Node::Scaffold,
            Source::Link(text) => Node::Link(text.clone()),
            Source::Host(source) => mount(
                source.clone(),
                if item.is_slot {
                    MountKind::Slot
                } else {
                    MountKind::Plain
                },
            ),
            Source::Proc => mount(item.path.clone(), MountKind::Proc),
            Source::Ptys if root == Root::Host => mount(item.path.clone(), MountKind::Ptys),
            Source::Private if root == Root::Host => mount(
                scratch
                    .iter()
                    .copied()
                    .chain(item.path.file_name().map(Path::new))
                    .collect(),
                MountKind::Private,
            ),
            Source::Ptys | Source::Private | Source::Copy(_) => {
                mount(item.path.clone(), MountKind::Plain)
            }
        };
        namespace.insert(&item.path, node);
    }
    namespace
}
