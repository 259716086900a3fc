//! git, which runs what a repository's hooks and settings name, later and outside the sandbox.
//!
//! Nothing here starts git, since that would run those very things.

mod guard;
pub(crate) mod index;
mod inherit;
mod nested;
mod planted;
mod repository;
mod settings;
pub(crate) mod syntax;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use ancho_policy::Policy;

use self::guard::Guard;
pub(crate) use self::inherit::parameters;
pub use self::planted::{GitCommand, Repositories};
use self::repository::Repository;
use self::settings::{Scope, Settings};
use crate::LoadError;
use crate::reach::{Reach, allow_change};

/// Protects what git would run in the checkouts that `policy` can write. With the `git` profile,
/// also opens their repositories for commits.
pub(crate) fn apply(
    policy: &mut Policy,
    reach: &Reach,
    has_profile: bool,
) -> Result<Repositories, LoadError> {
    let mut tops: BTreeSet<PathBuf> = reach.writable.clone();
    tops.retain(|path| path.is_dir());
    if !has_profile {
        return Ok(close_all(policy, reach, tops));
    }
    let here = Repository::here();
    inherit::grant_files(policy, reach, here.as_ref())?;
    let mut guard = Guard::new(policy, reach);
    // The user's settings decide what the profile grants.
    for file in settings::user_files() {
        guard.protect(&file);
    }
    let included = Settings::read(None).all;
    for file in included.iter().filter_map(|setting| setting.included()) {
        guard.protect(&file);
    }
    let checkout = here.map(|repository| repository.checkout);
    tops.extend(checkout.filter(|checkout| allow_change(reach.rights(checkout))));
    Ok(open_all(guard, tops))
}

/// The nearest repository at or above each of `folders`.
fn enclosing(folders: &BTreeSet<PathBuf>) -> Vec<Repository> {
    let mut seen = BTreeSet::new();
    let mut found = Vec::new();
    for folder in folders {
        let mut unseen = folder.ancestors().take_while(|up| seen.insert(*up));
        found.extend(unseen.find_map(Repository::at));
    }
    found
}

fn close_all(policy: &mut Policy, reach: &Reach, mut tops: BTreeSet<PathBuf>) -> Repositories {
    let mut guard = Guard::new(policy, reach);
    let mut open = Vec::new();
    for repository in enclosing(&tops) {
        let entry = repository.checkout.join(".git");
        let is_open = if tops.contains(&repository.checkout) {
            reach.writable.contains(&entry)
        } else {
            allow_change(reach.rights(&entry))
        };
        if is_open {
            tops.insert(repository.checkout.clone());
            open.push(repository);
        } else {
            tops.remove(&repository.checkout);
            guard.close(&repository);
        }
    }
    Repositories::new(Vec::from_iter(tops), Vec::new(), guard.protected, open)
}

fn open_all(mut guard: Guard<'_>, tops: BTreeSet<PathBuf>) -> Repositories {
    let mut found = enclosing(&tops);
    let mut trees: Vec<PathBuf> = Vec::new();
    for top in &tops {
        let is_in_checkout = found.iter().any(|it| top.starts_with(&it.checkout));
        let is_in_repository = found.iter().any(|it| top.starts_with(&it.common_dir));
        if is_in_checkout && !is_in_repository && !trees.iter().any(|it| top.starts_with(it)) {
            trees.push(top.clone());
        }
    }
    let mut tops = Vec::from_iter(tops);
    tops.extend(found.iter().map(|repository| repository.checkout.clone()));
    for tree in &trees {
        found.extend(nested::repositories(tree));
    }
    // A bare repository in a working tree is tracked data as a rule, which git must be able to
    // check out. Changes to it are reported.
    for repository in found.iter().filter(|it| it.checkout != it.git_dir) {
        guard.open(repository);
    }
    Repositories::new(tops, trees, guard.protected, found)
}

/// The value of `${git:PART}`.
pub(crate) fn find(part: &str) -> Option<OsString> {
    let repository = Repository::here();
    if part == "excludes" {
        // The repository's own settings could name any file.
        let settings = Settings::read(repository.as_ref());
        let mut of_user = settings.holding().filter(|it| it.scope == Scope::User);
        let path = of_user.rfind(|it| it.is("core.excludesFile"))?.path();
        return Some(path).filter(|path| path.is_absolute()).map(Into::into);
    }
    let repository = repository?;
    if let Some((side @ ("inner" | "outer"), name)) = part.split_once('/') {
        // A link that leads out may have been planted, so it must not earn its target a grant.
        let path = repository.git_dir.join(name);
        let is_within = |real: &Path| {
            real.starts_with(&repository.git_dir) || real.starts_with(&repository.checkout)
        };
        let is_inner = path.canonicalize().is_ok_and(|real| is_within(&real));
        let is_wanted = is_inner == (side == "inner");
        return is_wanted.then(|| path.into());
    }
    let path = match part {
        "checkout" => repository.checkout,
        "outside-dir" if repository.is_outside() => repository.git_dir,
        "outside-common" if repository.is_outside() => repository.common_dir,
        "link" if repository.is_outside() => repository.checkout.join(".git"),
        _ => return None,
    };
    Some(path.into())
}
