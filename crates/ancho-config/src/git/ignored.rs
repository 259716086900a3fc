//! The files that git ignores.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::repository::{Repository, read};
use super::settings::{Settings, in_config_home};

/// The rules of one file.
type Rules = Rc<Gitignore>;

/// Whether `path` is ignored. `rules` are those of the folders above it, the nearest last.
pub(super) fn is_ignored(path: &Path, is_folder: bool, rules: &[Rules]) -> bool {
    let mut verdicts = rules.iter().map(|rules| rules.matched(path, is_folder));
    let nearest = verdicts.rfind(|verdict| !verdict.is_none());
    nearest.is_some_and(|verdict| verdict.is_ignore())
}

/// The rules of the `.gitignore` in `folder`. git follows no link there.
pub(super) fn rules_in(folder: &Path) -> Rules {
    let file = folder.join(".gitignore");
    if file.is_symlink() {
        return Rc::new(Gitignore::empty());
    }
    rules_from(&file, folder)
}

fn rules_from(file: &Path, folder: &Path) -> Rules {
    let mut builder = GitignoreBuilder::new(folder);
    let text = read(file);
    let text = String::from_utf8_lossy(&text);
    for line in text.trim_start_matches('\u{feff}').lines() {
        // git takes braces literally, where the library sees alternatives. A line that is no
        // pattern matches nothing.
        let _ = builder.add_line(None, &line.replace('{', "[{]").replace('}', "[}]"));
    }
    Rc::new(builder.build().unwrap_or_else(|_| Gitignore::empty()))
}

/// The topmost files and folders that are ignored in the checkout of `repository`, but for those
/// in the folder `spared` or on the way to it. Symbolic links are left out.
pub(super) fn outside(
    repository: &Repository,
    settings: &Settings<'_>,
    spared: &Path,
) -> Vec<PathBuf> {
    let top = &repository.checkout;
    let global = settings
        .get("core.excludesFile")
        .map(|it| top.join(it.path()));
    let files = [
        global.unwrap_or_else(|| in_config_home("ignore")),
        repository.common_dir.join("info/exclude"),
    ];
    let mut pending = vec![(
        top.clone(),
        Vec::from(files.map(|file| rules_from(&file, top))),
    )];
    let mut found = Vec::new();
    while let Some((folder, mut rules)) = pending.pop() {
        rules.push(rules_in(&folder));
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else {
                continue;
            };
            if path == spared || kind.is_symlink() || entry.file_name() == ".git" {
                continue;
            }
            if !spared.starts_with(&path) && is_ignored(&path, kind.is_dir(), &rules) {
                found.push(path);
            } else if kind.is_dir() {
                pending.push((path, rules.clone()));
            }
        }
    }
    found
}
