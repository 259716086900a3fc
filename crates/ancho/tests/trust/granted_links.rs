//! A link in a granted path is followed only where the kernel would follow it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};

use ancho_testkit::*;

const STRANGER: u32 = 12345;
/// Prints the number of each path that the command in `$1` cannot use.
const ACTS: &str = r#"number=0
for path in shared/link shared/way shared/way/ indirect shared/way/file shared/own private/link; do
    number=$((number + 1))
    $1 $path 2>/dev/null >&2 || printf $number
done"#;

/// Makes a folder like `/tmp` and an ordinary one, in which a stranger has left links.
fn plant(t: &Scene) {
    t.put("$O/file", "");
    t.put("acts", ACTS);
    t.put_program("grant", t.expand("#!/bin/sh\nexec $RUN -r $1 -- true"));
    t.put_program(
        "map",
        t.expand("#!/bin/sh\nexec $RUN --map /mapped=$1 -- true"),
    );
    fs::set_permissions(t.mkdir("shared"), Permissions::from_mode(0o1777)).unwrap();
    t.mkdir("private");
    for (link, target) in [
        ("shared/link", "$O/file"),
        ("shared/way", "$O"),
        ("private/link", "$O"),
    ] {
        symlink(t.path(target), t.path(link)).unwrap();
        lchown(t.path(link), Some(STRANGER), None).unwrap();
    }
    t.sh("ln -s $O shared/own; ln -s shared/link indirect")
        .succeeds();
}

fn a_strangers_link_is_not_granted_where_links_are_protected(t: &Scene) {
    plant(t);
    let of_kernel = t.sh("sh acts 'stat -L'").succeeds();
    for act in ["./grant", "./map"] {
        assert_eq!(t.sh(&format!("sh acts {act}")).succeeds(), of_kernel);
    }
    if of_kernel.is_empty() {
        skip!("fs.protected_symlinks is off");
    }
    assert_eq!(of_kernel, "1234");
}
variants!(a_strangers_link_is_not_granted_where_links_are_protected:
    agent = Variant::AGENT.for_root(true));

#[test]
fn no_link_is_granted_on_a_nosymfollow_mount() {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    let t = scene!();
    t.mkdir("disk");
    let run = |option, path| {
        let script = format!(
            "mount -t tmpfs -o {option} none disk; : >disk/file; ln -s file disk/link
            ln -s . disk/way; $RUN -r disk/{path} -- true"
        );
        t.command("unshare -Urm sh -ec").arg(t.expand(&script))
    };
    run("nosymfollow", "file").succeeds();
    for path in ["link", "way/file"] {
        run("rw", path).succeeds();
        run("nosymfollow", path)
            .exits(125)
            .complains("cannot grant disk/");
    }
}
