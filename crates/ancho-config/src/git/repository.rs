//! Finds a repository's folders and hooks, as git does.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::harmless::local_path;
use super::settings::{is_among, with_home};
use super::syntax;
use crate::paths::real;
use crate::source::open_regular;

/// The most bytes that are read of one of git's text files.
pub(super) const LARGEST_TEXT: usize = 8 << 20;

/// The hooks of githooks(5).
#[rustfmt::skip]
pub(super) const HOOKS: &[&str] = &[
    "applypatch-msg", "commit-msg", "fsmonitor-watchman", "p4-changelist", "p4-post-changelist",
    "p4-pre-submit", "p4-prepare-changelist", "post-applypatch", "post-checkout", "post-commit",
    "post-index-change", "post-merge", "post-receive", "post-rewrite", "post-update",
    "pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push", "pre-rebase",
    "pre-receive", "prepare-commit-msg", "proc-receive", "push-to-checkout",
    "reference-transaction", "sendemail-validate", "update",
];

/// A repository. Its paths are resolved.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    /// The top of the working tree, where git runs hooks. For a bare repository, its own folder.
    pub(super) checkout: PathBuf,
    /// `$GIT_DIR`: the folder with this checkout's `HEAD` and index.
    pub(super) git_dir: PathBuf,
    /// `$GIT_COMMON_DIR`: the folder with the objects, hooks and configuration.
    pub(super) common_dir: PathBuf,
}

/// The start of the regular file `path`, or nothing if it cannot be read.
pub(super) fn read(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let read = |file: File| file.take(LARGEST_TEXT as u64).read_to_end(&mut bytes);
    match open_regular(path).and_then(read) {
        Ok(_) => bytes,
        Err(_) => Vec::new(),
    }
}

/// Where the path in `file`, after `prefix`, leads from the folder of that file.
fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = read(file);
    let mut path = text.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\r' | b'\n'] = path {
        path = rest;
    }
    let path = path.split(|byte| *byte == 0).next()?;
    if path.is_empty() {
        return None;
    }
    Some(real(&file.parent()?.join(OsStr::from_bytes(path))))
}

/// The entries of `folder` that have the name of a hook.
pub(super) fn hooks_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| HOOKS.iter().any(|hook| entry.file_name() == *hook))
        .map(|entry| entry.path())
        .collect()
}

impl Repository {
    /// The repository of the `.git` in the resolved folder `checkout`.
    pub(super) fn at(checkout: &Path) -> Option<Repository> {
        let entry = checkout.join(".git");
        let git_dir = if entry.metadata().ok()?.is_dir() {
            real(&entry)
        } else {
            pointer(&entry, "gitdir: ")?
        };
        Some(Repository::new(checkout, git_dir))
    }

    pub(super) fn new(checkout: &Path, git_dir: PathBuf) -> Repository {
        Repository {
            checkout: checkout.to_owned(),
            common_dir: pointer(&git_dir.join("commondir"), "").unwrap_or(git_dir.clone()),
            git_dir,
        }
    }

    /// The bare repository that the resolved `folder` is.
    pub(super) fn bare(folder: &Path) -> Option<Repository> {
        let has = |name| folder.join(name).symlink_metadata().is_ok();
        let is_bare = has("HEAD") && (has("commondir") || has("objects") && has("refs"));
        is_bare.then(|| Repository::new(folder, folder.to_owned()))
    }

    /// The repository around the working directory, if its folders may be granted.
    pub(super) fn here() -> Option<Repository> {
        Repository::around(&std::env::current_dir().ok()?)
    }

    /// The repository around the resolved `folder`, if its folders may be granted.
    pub(super) fn around(folder: &Path) -> Option<Repository> {
        let repository = folder.ancestors().find_map(Repository::at)?;
        Some(repository).filter(Repository::is_genuine)
    }

    /// The linked worktrees, each with the checkout that it names. That may have gone.
    pub(super) fn worktrees(&self) -> Vec<Repository> {
        let linked = |git_dir: PathBuf| {
            let link = pointer(&git_dir.join("gitdir"), "");
            let checkout = link.as_deref().and_then(Path::parent);
            Repository::new(checkout.unwrap_or(&git_dir), git_dir.clone())
        };
        folders_in(&self.common_dir.join("worktrees"))
            .map(linked)
            .collect()
    }

    /// The repositories that this one keeps for its submodules. One that is not checked out has its
    /// own folder as its checkout.
    pub(super) fn modules(&self) -> Vec<Repository> {
        let mut found = Vec::new();
        // A submodule's name may hold slashes.
        let mut pending = Vec::from_iter(folders_in(&self.git_dir.join("modules")));
        while let Some(folder) = pending.pop() {
            if !folder.join("HEAD").exists() {
                pending.extend(folders_in(&folder));
                continue;
            }
            let checkout = named_checkout(&folder).unwrap_or(folder.clone());
            found.push(Repository::new(&checkout, folder));
        }
        found
    }

    /// The remotes that are folders, of those that its own configuration names.
    pub(super) fn local_remotes(&self) -> Vec<Repository> {
        let settings = syntax::parse(&read(&self.common_dir.join("config")));
        let urls = settings
            .iter()
            .filter(|(name, _)| is_among(name, &["remote.*.url", "remote.*.pushurl"]));
        self.remotes_at(&Vec::from_iter(
            urls.map(|(_, url)| url.to_string_lossy().into_owned()),
        ))
    }

    /// The repositories that those of `urls` which are paths lead to.
    pub(super) fn remotes_at(&self, urls: &[String]) -> Vec<Repository> {
        let mut found = Vec::new();
        for path in urls.iter().filter_map(|url| local_path(url)) {
            for suffix in ["", ".git"] {
                let mut path = path.components().as_path().as_os_str().to_owned();
                path.push(suffix);
                let folder = real(&self.checkout.join(with_home(&path)));
                found.extend(Repository::at(&folder));
                if folder.join("HEAD").exists() {
                    found.push(Repository::new(&folder, folder.clone()));
                }
            }
        }
        found
    }

    /// Whether the repository lies outside its checkout, as a linked worktree's or a submodule's.
    pub(super) fn is_outside(&self) -> bool {
        !self.git_dir.starts_with(&self.checkout)
    }

    /// Whoever wrote the checkout wrote its `.git` file, and could name any repository in it. So
    /// one that lies elsewhere counts only if it points back.
    fn is_genuine(&self) -> bool {
        if !self.is_outside() {
            return self.common_dir.starts_with(&self.checkout);
        }
        if let Some(back) = pointer(&self.git_dir.join("gitdir"), "") {
            return back == self.checkout.join(".git")
                && self.git_dir.parent() == Some(&self.common_dir.join("worktrees"))
                && self.common_dir.join("HEAD").is_file()
                && self.common_dir.join("objects").is_dir();
        }
        self.common_dir == self.git_dir
            && named_checkout(&self.git_dir).is_some_and(|named| named == self.checkout)
    }
}

/// Where `core.worktree` in the configuration of `git_dir` leads.
fn named_checkout(git_dir: &Path) -> Option<PathBuf> {
    let settings = syntax::parse(&read(&git_dir.join("config")));
    let (_, path) = settings.iter().rfind(|(name, _)| name == "core.worktree")?;
    Some(real(&git_dir.join(path)))
}

/// The folders in `folder`, without links to folders.
pub(super) fn folders_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.map(|entry| entry.path())
}
