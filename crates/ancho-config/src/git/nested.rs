//! Finds the repositories that lie within a working tree.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::ignored::{is_ignored, rules_in};
use super::repository::Repository;
use super::stamp::Stamp;

/// The `statfs` types of ext4, XFS, tmpfs and overlayfs, on which only a folder that holds no folder
/// has two links. On others, such as CIFS, every folder may.
const COUNTING_LINKS: [u32; 4] = [0xef53, 0x5846_5342, 0x0102_1994, 0x794c_7630];

/// A search of one resolved folder for repositories, bare ones included. As for `git add`, it does
/// not go beneath a folder that a `.gitignore` ignores.
#[derive(Clone, Debug)]
pub(super) struct Search {
    top: PathBuf,
    /// The folders that have a `.git` or a `HEAD`.
    candidates: Vec<PathBuf>,
    /// Each folder and `.gitignore` that the result depends on.
    seen: Vec<(PathBuf, Stamp)>,
}

impl Search {
    pub(super) fn of(top: &Path) -> Search {
        let mut search = Search {
            top: top.to_owned(),
            candidates: Vec::new(),
            seen: Vec::new(),
        };
        let counts_links =
            rustix::fs::statfs(top).is_ok_and(|it| COUNTING_LINKS.contains(&(it.f_type as u32)));
        let device = top.metadata().map(|top| top.dev()).ok();
        let is_leaf =
            |folder: &Metadata| counts_links && folder.nlink() == 2 && Some(folder.dev()) == device;
        // Each folder comes with the ignore rules of those above it, the nearest last.
        let mut pending = vec![(top.to_owned(), Vec::new())];
        while let Some((folder, mut rules)) = pending.pop() {
            let found = search.note(&folder);
            let has = |name| folder.join(name).symlink_metadata().is_ok();
            if has(".git") || has("HEAD") {
                search.candidates.push(folder.clone());
            }
            // Most folders are leaves, and listing them is most of the cost.
            if found.as_ref().is_some_and(is_leaf) || is_ignored(&folder, true, &rules) {
                continue;
            }
            if search.note(&folder.join(".gitignore")).is_some() {
                rules.push(rules_in(&folder));
            }
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) && entry.file_name() != ".git"
                {
                    pending.push((entry.path(), rules.clone()));
                }
            }
        }
        search
    }

    /// Notes that the result depends on `path`, and returns what is there.
    fn note(&mut self, path: &Path) -> Option<Metadata> {
        let file = path.symlink_metadata().ok()?;
        self.seen.push((path.to_owned(), Stamp::of(&file)));
        Some(file)
    }

    /// The repositories that were found.
    pub(super) fn repositories(&self) -> Vec<Repository> {
        let mut found = Vec::new();
        for folder in &self.candidates {
            found.extend(Repository::at(folder));
            found.extend(Repository::bare(folder));
        }
        found
    }

    /// The repositories that are there now.
    pub(super) fn repeat(&self) -> Vec<Repository> {
        if self.seen.iter().all(|(path, stamp)| stamp.holds_for(path)) {
            return self.repositories();
        }
        Search::of(&self.top).repositories()
    }
}
