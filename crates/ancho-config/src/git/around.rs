//! Grants what git needs outside the folder in which it is started.

use std::path::Path;

use ancho_policy::{Grant, Policy, Rights};

use super::repository::Repository;
use super::settings::Settings;
use super::{ignored, index};
use crate::paths::{holds_home, real};
use crate::protect::protect;
use crate::reach::{Reach, allow_change};

/// Opens `repository`, which is around the resolved folder `start`, as far as its checkout is open.
/// If the top of that is not granted, it becomes readable, and `start` decides in its place.
pub(super) fn grant(policy: &mut Policy, reach: &Reach, repository: &Repository, start: &Path) {
    let mut rights = reach.rights(&repository.checkout);
    let is_in_subfolder = !rights.contains(Rights::READ);
    if is_in_subfolder {
        rights = reach.rights(start);
        if !rights.contains(Rights::READ) || !is_tracked(repository, start) {
            return;
        }
    }
    let folder = &repository.common_dir;
    if (is_in_subfolder || repository.is_outside()) && !reach.named.contains(folder) {
        let rights = if allow_change(rights) {
            Rights::READ_WRITE
        } else {
            Rights::READ_ONLY
        };
        policy.grants.push(Grant::new(folder, rights).additive());
    }
    if is_in_subfolder {
        show_checkout(policy, repository, start);
    }
}

/// Lets a sandbox that has only the subfolder `start` read what git would read of the rest. git
/// would take each file that it cannot see for deleted, and commit that.
fn show_checkout(policy: &mut Policy, repository: &Repository, start: &Path) {
    let top = &repository.checkout;
    policy.grants.push(Grant::read(top).additive());

    // Secrets are among the files that git ignores. The sandbox can write the index, so a file that
    // is tracked nonetheless is no exception.
    let settings = Settings::read(Some(repository));
    let ignored = ignored::outside(repository, &settings, start).into_iter();
    policy
        .grants
        .extend(ignored.map(|path| Grant::new(path, Rights::LOOK).optional()));
    let reach = Reach::of(policy);
    protect(policy, &reach, &repository.common_dir.join("info/exclude"));

    // What is denied throughout the subfolder is denied throughout the checkout.
    for pattern in &mut policy.denials {
        if pattern.wildcards().starts_with("**") && real(pattern.prefix()) == start {
            *pattern = pattern.with_prefix(top.clone());
        }
    }
}

/// Whether `folder` is part of the project, and does not merely lie in a checkout, as all of a home
/// folder does that is kept in git.
fn is_tracked(repository: &Repository, folder: &Path) -> bool {
    let Ok(rest) = folder.strip_prefix(&repository.checkout) else {
        return false;
    };
    let settings = Settings::read(Some(repository));
    let is_within = |entry: index::Entry<'_>| entry.path.starts_with(rest).then_some(());
    !holds_home(&repository.checkout) && !index::select(repository, &settings, is_within).is_empty()
}
