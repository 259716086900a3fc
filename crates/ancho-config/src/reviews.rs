//! The folder of kept reviews, which no sandbox may use.
//!
//! It holds copies of other sandboxes' files, and records that say where `ancho apply` will write.

use std::path::PathBuf;

use ancho_policy::{Pattern, Policy, Rights};

use crate::paths::Resolved;
use crate::protect::protect;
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

/// Denies the folder to a sandbox whose grants reach it. A denial sends every open through the agent,
/// so while the folder is missing, and the policy has no other, it is only kept from being made.
pub(crate) fn hide(policy: &mut Policy, reach: &Reach) {
    if policy.grants.is_empty() && policy.maps.is_empty() {
        return;
    }
    for folder in folders() {
        let resolved = Resolved::new(&folder);
        let is_granted = !Rights::LOOK.contains(reach.rights(&resolved.path))
            || reach.can_redirect(&resolved)
            || reach
                .writable
                .iter()
                .any(|it| it.starts_with(&resolved.path));
        if !is_granted {
            continue;
        } else if folder.exists() || !policy.denials.is_empty() {
            policy.denials.push(Pattern::literal(folder));
        } else {
            protect(policy, reach, &folder);
        }
    }
}
