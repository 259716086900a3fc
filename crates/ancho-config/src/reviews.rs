//! The folder of kept reviews, which no sandbox may use.
//!
//! It holds copies of other sandboxes' files, and records that say where `ancho apply` will write.

use std::path::{Path, PathBuf};

use ancho_policy::{Pattern, Policy, Rights};

use crate::paths::{Resolved, real};
use crate::reach::Reach;

const NAME: &str = "ancho/reviews";

/// Where the changes of `--review` are kept. It exists only while some are.
pub fn reviews_folder() -> Option<PathBuf> {
    folders().next()
}

/// The folder in use, and then the one that an ancho without `XDG_STATE_HOME` uses.
fn folders() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let default = variable("HOME").map(|home| home.join(".local/state"));
    let states = variable("XDG_STATE_HOME").into_iter().chain(default);
    states.filter(|it| it.is_absolute()).map(|it| it.join(NAME))
}

/// Each path at which reviews may be kept, as it is spelled and with its links resolved.
pub fn review_paths() -> Vec<PathBuf> {
    folders().flat_map(|it| [real(&it), it]).collect()
}

/// Denies the folder to a policy that was not loaded by this crate, if its grants reach it.
pub fn hide_reviews(policy: &mut Policy) {
    let reach = Reach::of(policy);
    hide(policy, &reach);
}

/// Denies the folder to a sandbox whose grants reach it, even if no review is kept yet.
///
/// A denial sends every open through the agent. A sandbox that may read all of `/` can read the
/// originals of the copies anyway, so it is spared that while the folder is missing.
pub(crate) fn hide(policy: &mut Policy, reach: &Reach) {
    if policy.grants.is_empty() && policy.maps.is_empty() {
        return;
    }
    let reads_all = policy.denials.is_empty() && reach.can_read(Path::new("/"));
    for folder in folders() {
        let resolved = Resolved::new(&folder);
        let mut writable = reach.writable.iter();
        let can_change =
            reach.can_change(&resolved) || writable.any(|it| it.starts_with(&resolved.path));
        let can_read = !Rights::LOOK.contains(reach.rights(&resolved.path));
        if can_change || can_read && (!reads_all || folder.exists()) {
            policy.denials.push(Pattern::literal(folder));
        }
    }
}
