//! A layout as the agent sees it.

use std::path::{Path, PathBuf};

use ancho_policy::{Authority, Engine, Pattern};

use crate::host::in_outer_view;
use crate::layout::{EnforcedBy, Item, Layout, Placement};
use crate::mount_table::MountTable;
use crate::requests::{Origin, Request, Requests, Source};

/// The tree in which a mount's source is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// The host's.
    Host,
    /// The view's, where the kernel has mounted it at the same path.
    View,
}

/// What a mount holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountKind {
    /// A file or a directory.
    Plain,
    /// One regular file that the sandbox may create or replace, so it need not exist.
    Slot,
    /// A host directory for the sandbox alone, which is made when it is first used.
    Private,
    /// A `/proc`, of which only the sandbox's own processes are shown.
    Proc,
    /// The host's `/dev/pts`, of which only the sandbox's own ptys are shown.
    Ptys,
}

/// Real files at a path of the sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where `source` starts.
    pub root: Root,
    /// An absolute path without symbolic links.
    pub source: PathBuf,
    /// What is there.
    pub kind: MountKind,
}

/// What the sandbox has at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// A directory that holds only the nodes beneath it.
    Scaffold,
    /// A symbolic link with this text.
    Link(PathBuf),
    /// Real files.
    Mount(Mount),
}

/// The files that a sandbox has, and its rights on them.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    /// The rights at each path.
    pub authority: Authority,
    /// What is at each path.
    pub mounts: MountTable,
}

impl Tree {
    /// The tree of a `layout` that was made from `requests`.
    pub fn new(layout: &Layout, requests: &Requests, scratch: Option<&Path>) -> Tree {
        let mut tree = Tree {
            authority: layout.authority.clone(),
            mounts: MountTable::default(),
        };
        tree.mounts.skeleton = scratch.map(|scratch| scratch.join("root"));
        // A grant may reach the scratch directory, whose scaffolds are the agent's alone to change.
        if let Some(skeleton) = &tree.mounts.skeleton {
            tree.authority.deny(&Pattern::literal(skeleton));
        }
        let is_grant = |request: &Request| {
            request.origin == Origin::User
                || request.origin != Origin::System && request.is_writable()
        };
        // A nested sandbox is not told which of the system's folders the outer one grants.
        for (path, request) in requests.by_path.iter().filter(|_| !requests.is_nested) {
            let mut around = path.ancestors().filter_map(|it| requests.by_path.get(it));
            if around.any(is_grant) {
                tree.authority.set_system(path, false);
            } else if request.origin == Origin::System
                && request.source == Source::Host(path.clone())
            {
                tree.authority.set_system(path, true);
            }
        }
        for map in &requests.aliases {
            tree.authority.alias(&map.inside, &map.outside);
        }
        for item in &layout.items {
            let root = root_of(layout, item);
            let is_found_through_parent = item.placement == Placement::Same
                && !item.is_slot
                && layout.parent_of(item).map(|it| root_of(layout, it)) == Some(root);
            if !is_found_through_parent {
                let node = node(item, root, scratch);
                tree.mounts.nodes.insert(item.path.clone().into(), node);
            }
        }
        tree
    }
}

fn root_of(layout: &Layout, item: &Item) -> Root {
    let is_mounted = layout.engine == Engine::View && item.enforced_by == EnforcedBy::Kernel;
    if is_mounted && !item.bypasses_mount() {
        Root::View
    } else {
        Root::Host
    }
}

fn node(item: &Item, root: Root, scratch: Option<&Path>) -> Node {
    let (on_host, kind) = match (&item.source, root) {
        (Source::Scaffold, _) => return Node::Scaffold,
        (Source::Link(text), _) => return Node::Link(text.clone()),
        (Source::Host(source), _) if item.is_slot => (source.clone(), MountKind::Slot),
        (Source::Host(source), _) => (source.clone(), MountKind::Plain),
        (Source::Proc, _) => (item.path.clone(), MountKind::Proc),
        (Source::Ptys, Root::Host) => (item.path.clone(), MountKind::Ptys),
        (Source::Private, Root::Host) => {
            let name = item.path.file_name().map(Path::new);
            (
                scratch.into_iter().chain(name).collect(),
                MountKind::Private,
            )
        }
        (Source::Ptys | Source::Private | Source::Copy(_), _) => {
            (item.path.clone(), MountKind::Plain)
        }
    };
    let (root, source) = match in_outer_view(&on_host) {
        Some(source) => (Root::View, source),
        None if root == Root::View => (root, item.path.clone()),
        None => (root, on_host),
    };
    Node::Mount(Mount { root, source, kind })
}
