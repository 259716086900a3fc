//! What is at each path that a sandbox can name: Ostia's personal view of the file system.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::Authority;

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

/// Real files at a path of the namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where `source` starts.
    pub root: Root,
    /// An absolute path without symbolic links.
    pub source: PathBuf,
    /// What is there.
    pub kind: MountKind,
}

/// What the namespace puts at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Node {
    /// A directory that holds only the nodes beneath it.
    Scaffold,
    /// A symbolic link with this text.
    Link(PathBuf),
    /// Real files.
    Mount(Mount),
}

#[derive(Clone, Debug, Default)]
struct Tree {
    /// `None` beneath a mount, for a real directory on the way to another node.
    node: Option<Node>,
    children: BTreeMap<OsString, Tree>,
}

/// The sandbox's tree of names. Its root is a scaffold unless something is put there.
#[derive(Clone, Debug, Default)]
pub struct Namespace {
    tree: Tree,
    /// Each host path that is shown at another path, and that path.
    moved: Vec<(PathBuf, PathBuf)>,
    skeleton: Option<PathBuf>,
}

/// The deepest node at or above a path.
pub(super) struct Located<'a> {
    pub(super) node: &'a Node,
    /// The rest of the path, beneath the node.
    pub(super) rest: &'a Path,
}

impl Located<'_> {
    pub(super) fn is_exact(&self) -> bool {
        self.rest.as_os_str().is_empty()
    }
}

impl Mount {
    pub(super) fn path_of(&self, rest: &Path) -> PathBuf {
        joined(&self.source, rest)
    }

    /// Likewise for the `rest` of `inside`. Most mounts are at their own path, and need no copy.
    pub(super) fn source_of<'a>(&self, inside: &'a Path, rest: &Path) -> Cow<'a, Path> {
        let [text, source, tail] = [inside, &self.source, rest].map(|it| it.as_os_str().as_bytes());
        match text.strip_prefix(source) {
            Some([]) if tail.is_empty() => Cow::Borrowed(inside),
            Some([b'/', after @ ..]) if after == tail => Cow::Borrowed(inside),
            _ => Cow::Owned(self.path_of(rest)),
        }
    }
}

/// Joins without the trailing slash that an empty `rest` would leave.
pub(super) fn joined(start: &Path, rest: &Path) -> PathBuf {
    if rest.as_os_str().is_empty() {
        start.to_owned()
    } else {
        start.join(rest)
    }
}

impl Namespace {
    /// Puts `node` at the absolute path `inside`.
    pub fn insert(&mut self, inside: &Path, node: Node) {
        if let Node::Mount(mount) = &node
            && mount.source != inside
        {
            self.moved.push((mount.source.clone(), inside.to_owned()));
        }
        let names = inside.iter().skip(1);
        let tree = names.fold(&mut self.tree, |tree, name| {
            tree.children.entry(name.to_owned()).or_default()
        });
        tree.node = Some(node);
    }

    /// Has scaffolds stand in the host directory `path`, made on demand, rather than in the view.
    pub fn set_skeleton(&mut self, path: PathBuf) {
        self.skeleton = Some(path);
    }

    pub(super) fn skeleton(&self) -> Option<&Path> {
        self.skeleton.as_deref()
    }

    /// Finds the node for `path`, which is absolute and has no empty name, `.` or `..`.
    pub(super) fn locate<'a>(&'a self, path: &'a Path) -> Located<'a> {
        let mut rest = path.as_os_str().as_bytes();
        rest = rest.strip_prefix(b"/").unwrap_or(rest);
        let mut tree = &self.tree;
        let mut found = (tree.node.as_ref().unwrap_or(&Node::Scaffold), rest);
        loop {
            let mut parts = rest.splitn(2, |byte| *byte == b'/');
            let name = OsStr::from_bytes(parts.next().unwrap_or_default());
            let Some(child) = tree.children.get(name) else {
                let rest = Path::new(OsStr::from_bytes(found.1));
                return Located {
                    node: found.0,
                    rest,
                };
            };
            (tree, rest) = (child, parts.next().unwrap_or_default());
            found = tree.node.as_ref().map_or(found, |node| (node, rest));
        }
    }

    /// The nodes directly beneath `path`.
    pub(super) fn children(&self, path: &Path) -> impl Iterator<Item = (&OsStr, &Node)> {
        let tree = path
            .iter()
            .skip(1)
            .try_fold(&self.tree, |tree, name| tree.children.get(name));
        let children = tree.into_iter().flat_map(|tree| &tree.children);
        children.filter_map(|(name, tree)| Some((name.as_os_str(), tree.node.as_ref()?)))
    }

    /// The sandbox's name for what the kernel calls `path`. Of several, the one with most rights.
    pub(crate) fn inside(&self, path: PathBuf, authority: &Authority) -> PathBuf {
        let mut sources = self
            .moved
            .iter()
            .map(|(source, _)| source)
            .chain(&self.skeleton);
        let text = path.as_os_str().as_bytes();
        if !sources.any(|source| text.starts_with(source.as_os_str().as_bytes())) {
            return path;
        }
        if let Some(rest) = self
            .skeleton()
            .and_then(|skeleton| path.strip_prefix(skeleton).ok())
        {
            return joined(Path::new("/"), rest);
        }
        let others = self
            .moved
            .iter()
            .filter_map(|(source, inside)| Some(joined(inside, path.strip_prefix(source).ok()?)));
        let mut names: Vec<PathBuf> = others.collect();
        if names.is_empty() {
            return path;
        }
        let here = self.locate(&path);
        if matches!(here.node, Node::Mount(mount) if mount.path_of(here.rest) == path) {
            names.push(path.clone());
        }
        let rights = |name: &PathBuf| authority.at(name).rights().bits().count_ones();
        names.into_iter().max_by_key(rights).unwrap_or(path)
    }
}
