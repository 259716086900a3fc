//! The hooks and scripts in the working tree of a worktree that a sandbox adds.
//!
//! A setting such as `core.hooksPath = .husky/_` holds in each worktree, and names that worktree's
//! own files. git must be able to check those out, so they may be written, but only as copies.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};

/// What a repository's settings make git run from its working tree.
#[derive(Clone, Debug)]
pub(super) struct Scripts {
    /// The host's path of the checkout that has the originals.
    pub(super) checkout: PathBuf,
    /// The files and folders, relative to that.
    pub(super) paths: Vec<PathBuf>,
}

/// The host's path of the original of each such file or folder in the new worktrees.
#[derive(Debug, Default)]
pub(super) struct Originals(BTreeMap<PathBuf, PathBuf>);

impl Originals {
    pub(super) fn add(&mut self, checkout: &Path, scripts: &Scripts) {
        let pairs = scripts.paths.iter();
        let pairs = pairs.map(|path| (checkout.join(path), scripts.checkout.join(path)));
        self.0.extend(pairs);
    }

    /// The file of which `path` must be a copy, if any.
    pub(super) fn of(&self, path: &Path) -> Option<PathBuf> {
        let mut above = path.ancestors();
        let (top, original) = above.find_map(|up| self.0.get_key_value(up))?;
        Some(
            original
                .iter()
                .chain(path.strip_prefix(top).ok()?)
                .collect(),
        )
    }

    /// Whether `path` is one of the copies, is beneath one, or leads to one.
    pub(super) fn involve(&self, path: &Path) -> bool {
        self.of(path).is_some() || self.0.keys().any(|copy| copy.starts_with(path))
    }
}

/// Whether `directory` holds nothing but its `.git`, and so no script that has not been judged.
pub(super) fn is_fresh(directory: BorrowedFd<'_>) -> bool {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let entries = rustix::fs::openat(directory, ".", flags, Mode::empty()).and_then(Dir::new);
    entries.is_ok_and(|mut entries| {
        entries.all(|entry| entry.is_ok_and(|it| [c".", c"..", c".git"].contains(&it.file_name())))
    })
}
