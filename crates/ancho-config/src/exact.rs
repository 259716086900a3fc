//! The files of a command whose author has no authority but its grants.

use std::path::{Path, PathBuf};

use ancho_plan::requests::{Origin, Requests, system};
use ancho_plan::{Error, Resolver};
use ancho_policy::{Policy, Rights};
use rustix::fs::FileType;

/// Resolves a policy whose author has no authority but its grants, as a script's `exec` has, and
/// trusts nothing that such an author could have arranged. A grant whose path holds a link is
/// dropped, and so is a dependency that is not the system's.
pub fn resolve(
    policy: &Policy,
    dependencies: &[PathBuf],
    has_terminal: bool,
    resolver: &mut Resolver,
) -> Result<Requests, Error> {
    let (mut policy, mut dependencies) = (policy.clone(), dependencies.to_vec());
    dependencies.retain(|path| {
        let found = resolver.existing(path);
        found.is_ok_and(|found| system::holds(&found.path))
    });
    policy.grants.retain(|grant| {
        let may_create = grant.privileges.rights().contains(Rights::APPEND);
        let found = resolver.resolve(&grant.path);
        found.is_ok_and(|it| {
            it.links.is_empty() && (it.kind.is_some() || may_create && it.has_parent)
        })
    });
    let mut requests = Requests::unprotected(&policy, &dependencies, resolver)?;
    requests.by_path.retain(|path, request| {
        if request.kind != Some(FileType::Socket) {
            request.origin = request.origin.min(Origin::Tool);
        }
        has_terminal || request.origin != Origin::System || path != Path::new("/dev/tty")
    });
    Ok(requests)
}
