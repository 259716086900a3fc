//! Commands whose author has no authority but the grants, such as a script's `exec`.

use std::path::{Path, PathBuf};

use ancho_policy::{Grant, Policy};

use super::survey::Survey;
use super::system;
use crate::chain::Resolver;

/// Drops the needs that are not the system's, and returns `policy` without the grants that pass a link.
pub(super) fn narrow(policy: &Policy, needs: &mut Vec<PathBuf>, resolver: &mut Resolver) -> Policy {
    let is_system = |path: &Path| {
        path == Path::new(crate::needs::cache::PATH)
            || system::PROGRAMS.iter().any(|tree| path.starts_with(tree))
    };
    needs.retain(|need| {
        resolver
            .existing(need)
            .is_ok_and(|chain| is_system(&chain.path))
    });
    let mut narrowed = policy.clone();
    narrowed
        .grants
        .retain(|grant| direct_path(grant, resolver).is_some());
    narrowed
}

/// Where `grant` leads, unless there is nothing or it passes a link.
pub(super) fn direct_path(grant: &Grant, resolver: &mut Resolver) -> Option<PathBuf> {
    let chain = resolver.existing(&grant.path).ok()?;
    chain.links.is_empty().then_some(chain.path)
}

/// Takes away `/dev/tty`, unless it is granted.
pub(super) fn hide_terminal(survey: &mut Survey) {
    survey
        .requests
        .retain(|path, request| !request.is_system || path != Path::new("/dev/tty"));
}
