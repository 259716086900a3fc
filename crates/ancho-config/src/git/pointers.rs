//! The text of a new `.git` file or `commondir`. Each says where git finds hooks and settings.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::layout::{Layout, is_named};
use crate::paths::real;

/// A `.git` file that leads to a guarded repository.
pub(super) struct GitFile {
    pub(super) text: Vec<u8>,
    pub(super) git_dir: PathBuf,
    /// Whether that stays guarded only while no folder on the way to it becomes a link.
    pub(super) must_pin: bool,
}

/// Where the relative or absolute `path` leads from `folder`, if its `..` all come first. One that
/// follows a name would depend on whether that name is a link.
pub(super) fn lexical(folder: &Path, path: &Path) -> Option<PathBuf> {
    let mut target = folder.to_owned();
    let mut has_name = false;
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if has_name => return None,
            Component::ParentDir => _ = target.pop(),
            _ => {
                target.push(part);
                has_name = true;
            }
        }
    }
    Some(target)
}

/// What is saved for `text` in the `.git` file `file`, if it names a submodule or a worktree.
pub(super) fn git_file(layout: &Layout, file: &Path, text: &[u8]) -> Option<GitFile> {
    let named = text.strip_prefix(b"gitdir: ")?;
    let named = named.strip_suffix(b"\n").unwrap_or(named);
    if named.iter().any(u8::is_ascii_control) {
        return None;
    }
    let named = Path::new(OsStr::from_bytes(named));
    // In a guarded folder, a tracked file named `config` would be taken for settings.
    let checkout = file.parent().filter(|it| !layout.may_be_git_dir(it))?;
    let target = lexical(checkout, named)?;
    let holds_repositories = |up: &Path| {
        (is_named(up, "modules") || is_named(up, "worktrees")) && layout.may_be_git_dir(up)
    };
    if !layout.may_be_git_dir(&target) || !target.ancestors().skip(1).any(holds_repositories) {
        return None;
    }
    let line = |path: &Path| [b"gitdir: ", path.as_os_str().as_bytes(), b"\n"].concat();
    // Wherever its folder is moved, such a path leads into a `.git`, which cannot be a new link.
    // A worktree has the settings of its repository, so which that is must not change.
    let is_worktree = target.parent().is_some_and(|it| is_named(it, "worktrees"));
    let must_pin = is_worktree || named.iter().find(|name| *name != "..") != Some(".git".as_ref());
    if must_pin && real(&target) != target {
        return None;
    }
    Some(GitFile {
        text: line(if must_pin { &target } else { named }),
        git_dir: target,
        must_pin,
    })
}

/// The one text that the `commondir` file `file` may have: the repository that keeps this worktree.
pub(super) fn common_dir(layout: &Layout, file: &Path) -> Option<Vec<u8>> {
    let worktrees = file.ancestors().nth(2)?;
    // Only a `.git` can be moved as a whole, and would take the file to another repository.
    let is_fixed = !is_named(file.parent()?, ".git");
    let is_kept = is_named(worktrees, "worktrees") && layout.may_be_git_dir(worktrees.parent()?);
    (is_fixed && is_kept).then(|| b"../..\n".to_vec())
}
