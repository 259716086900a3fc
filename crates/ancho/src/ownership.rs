//! Grants that root can use only by its capabilities, which no sandbox has. A container's
//! workspace is often such a folder.

use std::os::unix::fs::MetadataExt;

use ancho_policy::{Grant, Policy, Rights};
use ancho_sandbox::watch::text::plain;
use rustix::process::{getegid, geteuid, getgroups};

/// A warning and its remedy, for the first grant that root's sandbox cannot use.
pub fn foreign_grant(policy: &Policy) -> Option<(String, String)> {
    if !geteuid().is_root() {
        return None;
    }
    let mut named = policy.grants.iter().filter(|grant| !grant.additive);
    named.find_map(complaint)
}

fn complaint(grant: &Grant) -> Option<(String, String)> {
    let file = grant.path.metadata().ok()?;
    let (user, group) = (file.uid(), file.gid());
    let mut groups = getgroups()
        .unwrap_or_default()
        .into_iter()
        .chain([getegid()]);
    let permissions = if groups.any(|own| own.as_raw() == group) {
        file.mode() >> 3
    } else {
        file.mode()
    };
    let lacks = |right, bit| grant.privileges.reach().contains(right) && permissions & bit == 0;
    let verb = if user == 0 {
        return None;
    } else if lacks(Rights::READ, 0o4) {
        "read"
    } else if lacks(Rights::APPEND, 0o2) {
        "write"
    } else {
        return None;
    };
    let path = plain(&grant.path);
    Some((
        format!(
            "the program cannot {verb} {path}: it belongs to user {user}, and root has no privilege in a sandbox"
        ),
        format!(
            "run ancho as that user: setpriv --reuid={user} --regid={group} --clear-groups ancho ..."
        ),
    ))
}
