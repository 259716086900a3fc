//! Which of a sandbox's paths git would trust, in any repository, also one that is yet to be made.
//!
//! This goes by names alone. It holds because nothing can get such a name by being moved or linked:
//! a file that git trusts has had that name, and so has been judged, from its creation on.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ancho_policy::Change;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::repository::HOOKS;
use super::save::DRAFT;
use super::worktrees::Scripts;

/// What `git init` makes a link to, to learn whether the file system has links.
const LINK_PROBE: &[u8] = b"testing";
/// The folders of a repository that hold hooks or other repositories.
const GUARDED: [&str; 3] = ["hooks", "modules", "worktrees"];
/// The folders that `git refs migrate` moves within a repository.
const MIGRATED: [&str; 3] = ["logs", "refs", "reftable"];

/// What a file is to git.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// `config` or `config.worktree`.
    Settings,
    /// A `.git` that is a file, and names the repository.
    GitFile,
    /// `commondir`, which names the repository of a linked worktree.
    CommonDir,
    Hook,
    /// The name under which ancho writes one of these.
    Draft,
}

/// Each path is the sandbox's.
#[derive(Debug, Default)]
pub(super) struct Layout {
    /// The writable folders.
    pub(super) trees: BTreeSet<PathBuf>,
    /// The repositories that were there at the start, whatever their names.
    pub(super) git_dirs: BTreeSet<PathBuf>,
    /// Their working trees.
    pub(super) checkouts: BTreeSet<PathBuf>,
    /// What git runs from a working tree, for each `$GIT_COMMON_DIR` that has such settings.
    pub(super) scripts: BTreeMap<PathBuf, Scripts>,
    /// The writable grants. One that names a file with a role, or a folder of hooks, opens that.
    pub(super) named: BTreeSet<PathBuf>,
}

/// Some file systems ignore case.
pub(super) fn is_named(path: &Path, name: &str) -> bool {
    path.file_name()
        .is_some_and(|own| own.eq_ignore_ascii_case(name))
}

fn is_hook(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase();
    // A hook may run others of its name, as pre-commit's runs `pre-commit.legacy`.
    let (stem, ending) = name.split_once('.').unwrap_or((&name, ""));
    HOOKS.contains(&stem) && ending != "sample"
}

impl Layout {
    /// The writable folder that holds `path`.
    pub(super) fn tree_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors()
            .filter(|up| self.trees.contains(*up))
            .last()
    }

    /// Whether `path` is guarded as a `$GIT_DIR`.
    ///
    /// A submodule's name may hold slashes, so any folder in `modules` could be one. So could any in
    /// a new `.git`, which may be moved there. A ref may be named `config`, so `refs` is left out.
    pub(super) fn may_be_git_dir(&self, path: &Path) -> bool {
        let mut is_guarded_part = true;
        for up in path.ancestors() {
            if self.git_dirs.contains(up) {
                return is_guarded_part && self.tree_of(path).is_some();
            } else if is_named(up, ".git") {
                return self.tree_of(path).is_some();
            } else if is_named(up, "refs") || self.checkouts.contains(up) {
                break;
            }
            is_guarded_part = GUARDED.iter().any(|name| is_named(up, name));
        }
        false
    }

    pub(super) fn role(&self, path: &Path) -> Option<Role> {
        let (folder, name) = (path.parent()?, path.file_name()?);
        let is = |name| is_named(path, name);
        let role = if is(".git") {
            Role::GitFile
        } else if is(DRAFT) {
            Role::Draft
        } else if (is("config") || is("config.worktree")) && self.may_be_git_dir(folder) {
            Role::Settings
        } else if is("commondir") && self.may_be_git_dir(folder) {
            Role::CommonDir
        } else if is_named(folder, "hooks") && is_hook(name) && self.may_be_git_dir(folder) {
            Role::Hook
        } else {
            return None;
        };
        let is_open =
            self.named.contains(path) || role == Role::Hook && self.named.contains(folder);
        (self.tree_of(path).is_some() && !is_open).then_some(role)
    }

    /// Refuses a change that would put something unjudged where git trusts it.
    ///
    /// A file or a folder is refused with `EXDEV`. `mv` then copies it, and each file is judged.
    pub(super) fn check(&self, path: &Path, change: Change<'_>) -> Result<(), Errno> {
        let has_role = self.role(path).is_some();
        let is_in_repository = || self.may_be_git_dir(path);
        let (from, kind) = match change {
            Change::Truncate => return refuse_if(has_role, Errno::ACCESS),
            Change::Symlink(text) => {
                let is_probe = text == LINK_PROBE && !has_role && !is_named(path, "hooks");
                let is_in_open_hooks = path
                    .parent()
                    .is_some_and(|folder| is_named(folder, "hooks") && self.named.contains(folder));
                let is_guarded = has_role || is_in_repository() && !is_in_open_hooks;
                return refuse_if(is_guarded && !is_probe, Errno::ACCESS);
            }
            Change::Link(from, _) if self.role(from).is_some() => return Err(Errno::XDEV),
            Change::Link(from, mode) | Change::Rename(from, mode) => {
                (from, FileType::from_raw_mode(mode))
            }
        };
        let is_refused = match kind {
            // What lies outside the writable grants, as in the private `/tmp`, has not been judged.
            FileType::Directory if self.tree_of(from).is_none() => self.tree_of(path).is_some(),
            // `git submodule absorbgitdirs` moves a whole repository into another.
            FileType::Directory if is_named(from, ".git") => {
                is_in_repository() && is_named(path, "hooks")
            }
            FileType::Directory if self.is_migration(from, path) => false,
            FileType::Directory | FileType::Symlink => has_role || is_in_repository(),
            _ => has_role,
        };
        refuse_if(is_refused, Errno::XDEV)
    }

    /// Whether the folder `from` keeps its name and stays guarded at `to`, and so does all in it.
    fn is_migration(&self, from: &Path, to: &Path) -> bool {
        let keeps_name = |name: &&str| is_named(from, name) && is_named(to, name);
        let folder = from.parent().and_then(Path::file_stem);
        folder == Some("ref_migration".as_ref())
            && MIGRATED.iter().any(keeps_name)
            && self.may_be_git_dir(from)
    }
}

fn refuse_if(is_refused: bool, errno: Errno) -> Result<(), Errno> {
    if is_refused { Err(errno) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout() -> Layout {
        let set = |paths: &[&str]| paths.iter().map(PathBuf::from).collect();
        Layout {
            trees: set(&["/w", "/bare"]),
            git_dirs: set(&["/w/.git", "/bare"]),
            checkouts: set(&["/w", "/w/.git/trees/one"]),
            named: set(&["/w", "/bare", "/w/open/.git/hooks"]),
            ..Layout::default()
        }
    }

    #[test]
    fn a_file_has_a_role_only_where_git_would_read_it() {
        for (path, role) in [
            ("/w/a/.git", Some(Role::GitFile)),
            ("/w/a/.GIT/Config", Some(Role::Settings)),
            ("/w/.git/modules/a/b/config", Some(Role::Settings)),
            ("/w/.git/worktrees/a/commondir", Some(Role::CommonDir)),
            ("/w/a/.git/hooks/pre-commit.legacy", Some(Role::Hook)),
            ("/bare/hooks/update", Some(Role::Hook)),
            ("/w/a/.git/hooks/pre-commit.sample", None),
            ("/w/open/.git/hooks/pre-commit", None),
            ("/w/.git/modules/a/logs/refs/heads/feature/config", None),
            ("/w/a/.git/refs/meta/config", None),
            ("/bare/main/src/config", None),
            ("/w/.git/trees/one/config", None),
            ("/w/src/config", None),
            ("/tmp/a/.git/config", None),
        ] {
            assert_eq!(layout().role(path.as_ref()), role, "{path}");
        }
    }
}
