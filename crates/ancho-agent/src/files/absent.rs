//! A quick "not found" for a path with `..`, which is most of a compiler's search for its headers.
//!
//! A walk takes such a path in several steps. Here the kernel is handed all of it, with flags that
//! can open nothing, and the only answer that is used is `ENOENT`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::descriptor::may_be_removed;
use super::probe::OPENS_NOTHING;
use super::{Root, Target};
use crate::call::Call;

impl Call<'_> {
    /// Whether it is certain that a walk from `start` would find nothing at `target`.
    pub(super) fn is_absent(&self, start: &Path, target: &Target) -> bool {
        let names = target.path.split(|byte| *byte == b'/');
        // A watcher is told what was wanted, and a removed directory still has a parent.
        if !names.clone().any(|name| name == b"..")
            || !target.resolve.is_empty()
            || self.trail.is_kept()
            || may_be_removed(start)
        {
            return false;
        }
        let (mut path, mut has_descended) = (start.to_owned(), true);
        let mut tree = None;
        let mut is_in_tree = |path: &Path| {
            let found = self.agent.tree_at(path);
            found.is_some_and(|root| *tree.get_or_insert(root) == root)
                && self.agent.place(path).is_visible()
        };
        for name in names {
            match name {
                b"" | b"." => {}
                b".." if std::mem::take(&mut has_descended) && !is_in_tree(&path) => return false,
                b".." => _ = path.pop(),
                _ => {
                    path.push(OsStr::from_bytes(name));
                    has_descended = true;
                }
            }
        }
        let (true, Some(root)) = (is_in_tree(&path), tree) else {
            return false;
        };
        let whole = start.join(OsStr::from_bytes(&target.path));
        self.lacks(root, &whole)
    }

    /// A rename could lead a `..` to a hidden directory, and the answer would then tell what is
    /// not in that. With `IN_ROOT` the kernel gives up instead.
    fn lacks(&self, root: Root, path: &Path) -> bool {
        let agent = self.agent;
        let open_host = || agent.open_exactly(root, Path::new("/"), OFlags::PATH).ok();
        let top = match root {
            Root::Host => agent.host_root.get_or_init(open_host).as_ref(),
            Root::View => agent.view.as_deref(),
        };
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        let open = |top| rustix::fs::openat2(top, path, OPENS_NOTHING, Mode::empty(), resolve);
        top.is_some_and(|top| open(top).err() == Some(Errno::NOENT))
    }
}
