//! The repository around the working directory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::find::{is_real, text_of};

/// The value of `${git:PART}`.
pub(super) fn find(part: &str) -> Option<OsString> {
    let repository = Repository::around(&std::env::current_dir().ok()?)?;
    let path = match part {
        "checkout" => repository.checkout,
        "dir" => repository.own,
        "common" => repository.common,
        "main" if repository.common != repository.own => repository.common,
        _ => return None,
    };
    Some(path.into())
}

struct Repository {
    checkout: PathBuf,
    /// The folder with this checkout's `HEAD` and index.
    own: PathBuf,
    /// The folder with the objects, hooks and configuration.
    common: PathBuf,
}

impl Repository {
    fn around(folder: &Path) -> Option<Repository> {
        let checkout = folder.ancestors().find(|up| is_real(&up.join(".git")))?;
        let entry = checkout.join(".git");
        let (own, common) = match entry.is_dir() {
            true => (entry.clone(), entry),
            false => linked(checkout, &entry)?,
        };
        Some(Repository {
            checkout: checkout.to_owned(),
            own,
            common,
        })
    }
}

/// Follows a `.git` file. Whoever wrote the checkout wrote that file, so it counts only if the
/// repository that it names points back.
fn linked(checkout: &Path, entry: &Path) -> Option<(PathBuf, PathBuf)> {
    let follow = |from: &Path, text: &str| from.join(text.trim()).canonicalize().ok();
    let own = follow(checkout, text_of(entry)?.strip_prefix("gitdir:")?)?;
    let worktrees = own
        .parent()
        .filter(|folder| folder.ends_with("worktrees"))?;
    let common = worktrees.parent()?.to_owned();
    (follow(&own, &text_of(&own.join("gitdir"))?)? == entry).then_some((own, common))
}
