//! What the agent asks of each change that a sandbox with the `git` profile makes to a file.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ancho_policy::{Change, Editor};
use rustix::fs::OFlags;

use super::copies::Copies;
use super::drafts::Drafts;
use super::editable::Editable;
use super::layout::Role;
use super::notice::Notice;

#[derive(Debug, Default)]
pub(super) struct GitEditor {
    /// The read-only files that may be edited, by the sandbox's paths for them.
    pub(super) files: BTreeMap<PathBuf, Editable>,
    /// What `git worktree remove` removes, by the sandbox's paths.
    pub(super) removable: BTreeSet<PathBuf>,
    /// They last as long as the policy does.
    pub(super) copies: Copies,
    /// Nested sandboxes share these.
    pub(super) drafts: Arc<Drafts>,
}

impl GitEditor {
    /// Saves what the sandbox wrote last, now that it has ended, and says what the user should know.
    pub(super) fn finish(&self) -> Vec<Notice> {
        self.drafts.settle_closed();
        self.drafts.notices.all()
    }
}

impl Editor for GitEditor {
    fn watches(&self, path: &Path) -> bool {
        self.drafts.layout.tree_of(path).is_some()
    }

    fn check(&self, path: &Path, change: Change<'_>) -> io::Result<()> {
        if let Change::Rename(..) = change {
            self.drafts.settle_closed();
        }
        self.drafts.check(path, change)
    }

    fn draft(
        &self,
        path: &Path,
        flags: u32,
        parent: &dyn Fn() -> io::Result<OwnedFd>,
    ) -> io::Result<Option<OwnedFd>> {
        self.drafts
            .open(path, OFlags::from_bits_retain(flags), parent)
    }

    fn replace(
        &self,
        parent: BorrowedFd<'_>,
        from: &Path,
        to: &Path,
        is_writable: bool,
    ) -> Option<io::Result<()>> {
        let mut lock_file = to.as_os_str().to_owned();
        lock_file.push(".lock");
        if from != lock_file {
            return None;
        }
        let file = match self.drafts.layout.role(to) {
            _ if !is_writable => self.files.get(to)?,
            Some(Role::Settings) => &Editable::new_repository(to),
            _ => return None,
        };
        self.drafts.settle_closed();
        Some(file.save(&self.drafts, parent, from.file_name()?, to.file_name()?))
    }

    fn lets_remove(&self, path: &Path) -> bool {
        self.removable.contains(path)
    }

    fn for_nested(&self) -> Arc<dyn Editor> {
        Arc::new(GitEditor {
            drafts: Arc::clone(&self.drafts),
            ..GitEditor::default()
        })
    }
}
