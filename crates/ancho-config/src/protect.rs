//! Keeps a sandbox from changing the files that say what runs, or is granted, after it.

use std::path::{Path, PathBuf};

use ancho_policy::Policy;

use crate::paths::Resolved;
use crate::reach::Reach;

/// Makes `path` read-only if it exists, and impossible to create if it does not. A writable grant
/// that names it lifts both.
pub(crate) fn protect(policy: &mut Policy, reach: &Reach, path: &Path) {
    let Ok(path) = std::path::absolute(path) else {
        return;
    };
    // A missing path sends changes through the agent, so it is listed only where that is needed.
    let could_be_made = || {
        let resolved = Resolved::new(&path);
        reach.can_change(&resolved) && !reach.writable.contains(&resolved.path)
    };
    if !policy.protected.contains(&path) && (path.exists() || could_be_made()) {
        policy.protected.push(path);
    }
}

/// The plug-ins of `policy`, and the program that loads them.
pub(crate) fn plugin_files(policy: &Policy) -> Vec<PathBuf> {
    let plugins = policy.rules.plugins.iter();
    let mut files: Vec<_> = plugins.map(|plugin| plugin.path.clone()).collect();
    if !files.is_empty() {
        files.extend(rule_host());
    }
    // A missing one stops the run, with an error of its own.
    files.retain(|file| file.exists());
    files
}

fn rule_host() -> Option<PathBuf> {
    match std::env::var_os("ANCHO_RULE_HOST").filter(|path| !path.is_empty()) {
        Some(path) => Some(path.into()),
        None => Some(
            std::env::current_exe()
                .ok()?
                .with_file_name("ancho-rule-host"),
        ),
    }
}
