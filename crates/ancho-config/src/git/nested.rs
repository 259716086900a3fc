//! Finds the repositories that lie within a working tree.

use std::path::Path;
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::repository::{Repository, read};

/// The repositories in the resolved folder `top` and beneath it, bare ones included. As for
/// `git add`, the search does not go beneath a folder that a `.gitignore` ignores.
pub(super) fn repositories(top: &Path) -> Vec<Repository> {
    let mut found = Vec::new();
    // Each folder comes with the ignore rules of those above it, the nearest last.
    let mut pending = vec![(top.to_owned(), Vec::<Rc<Gitignore>>::new())];
    while let Some((folder, mut rules)) = pending.pop() {
        let entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().collect();
        let has = |name: &str| entries.iter().any(|entry| entry.file_name() == name);
        if has(".git") {
            found.extend(Repository::at(&folder));
        }
        if has("HEAD") && (has("commondir") || has("objects") && has("refs")) {
            found.push(Repository::new(&folder, folder.clone()));
        }
        if has(".gitignore") {
            rules.push(Rc::new(ignore_rules(&folder)));
        }
        for entry in entries {
            if entry.file_name() == ".git" || !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            let path = entry.path();
            if is_ignored(&path, &rules) {
                found.extend(Repository::at(&path));
            } else {
                pending.push((path, rules.clone()));
            }
        }
    }
    found
}

fn is_ignored(folder: &Path, rules: &[Rc<Gitignore>]) -> bool {
    let mut verdicts = rules.iter().map(|rules| rules.matched(folder, true));
    let nearest = verdicts.rfind(|verdict| !verdict.is_none());
    nearest.is_some_and(|verdict| verdict.is_ignore())
}

fn ignore_rules(folder: &Path) -> Gitignore {
    let file = folder.join(".gitignore");
    let mut builder = GitignoreBuilder::new(folder);
    // git follows no link here, and takes braces literally where the library sees alternatives.
    if !file.is_symlink() {
        for line in String::from_utf8_lossy(&read(&file)).lines() {
            // A line that is no pattern matches nothing.
            let _ = builder.add_line(None, &line.replace('{', "[{]").replace('}', "[}]"));
        }
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
