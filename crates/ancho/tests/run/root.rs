//! Root's programs get no more than anyone's, and nobody's program becomes root's.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[apply(each_engine_as_root)]
fn roots_powers_are_gone(t: &Scene) {
    t.define("OTHER", User::ordinary().uid);
    under(t, "-w $W").refuses(&[
        "make_null_device new",
        "give_away file $OTHER",
        "become $OTHER",
        "chroot $W",
        "raw_socket",
    ]);
}

#[apply(each_engine_as_root)]
fn root_does_not_override_permissions(t: &Scene) {
    let anothers = |t: &Scene| {
        set_permissions(t.path("file"), Permissions::from_mode(0o600)).unwrap();
        User::ordinary().own(t.path("file"));
    };
    under(t, "-w $W")
        .given(&anothers)
        .refuses(&["read file", "write file", "chmod file"]);
}

#[apply(each_engine_as_root)]
fn kernel_settings_cannot_be_written(t: &Scene) {
    // The host name is that of a namespace made for this one command.
    if !t.command("unshare -u true").output().status.success() {
        skip!("this host allows no namespaces");
    }
    let rename = |prefix| {
        let script = format!("{prefix} sh -c 'echo changed >/proc/sys/kernel/hostname'; uname -n");
        t.command("unshare -u sh -c")
            .arg(t.expand(&script))
            .succeeds()
    };
    assert_eq!(rename(""), "changed\n");
    assert_eq!(rename("$RUN --"), t.command("uname -n").succeeds());
}

#[apply(each_engine)]
fn a_setuid_program_gains_nothing(t: &Scene) {
    if !User::current().is_root() {
        skip!("needs root");
    }
    t.sh("chmod 700 $W").succeeds();
    t.command("install -m 4755 /usr/bin/id $W/id")
        .user(User::ROOT)
        .succeeds();
    assert_eq!(t.command("./id -u").succeeds(), "0\n");
    assert_eq!(
        t.run("-r $W -- ./id -u").succeeds(),
        format!("{}\n", t.user.uid)
    );
}
