//! What the kernel refuses in a shared folder or on a `nosymfollow` mount, the agent refuses too.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::os::unix::net::UnixListener;

use ancho_testkit::*;

/// The pattern matches nothing, but sends opens to the agent under every engine.
const CONFINED: &str = "$RUN -w $W --deny '**/.env' --";
const STRANGER: u32 = 12345;
/// Prints the number of each act that is refused for want of permission.
const ACTS: &str = r#"number=0
for act in '<shared/link' '>>shared/dangling' '<>shared/regular' '<>shared/fifo' '<>shared/socket' \
    '<shared/way/target' '<shared/regular' '<>shared/own' '<shared/own-link'; do
    number=$((number + 1))
    case $(sh -c "true $act" 2>&1) in *denied) printf $number;; ?*) printf "?";; esac
done"#;

/// Makes a folder like `/tmp`, in which a stranger has left one file of each kind.
fn plant(t: &Scene) {
    let shared = t.mkdir("shared");
    t.put("target", "");
    t.put("shared/regular", "");
    t.put("shared/own", "");
    t.put("acts", ACTS);
    t.sh("mkfifo shared/fifo; ln -s ../target shared/own-link")
        .succeeds();
    UnixListener::bind(shared.join("socket")).unwrap();
    let give_away = |name| lchown(shared.join(name), Some(STRANGER), None).unwrap();
    for (name, text) in [("link", "../target"), ("dangling", "../new"), ("way", "..")] {
        symlink(text, shared.join(name)).unwrap();
        give_away(name);
    }
    for name in ["regular", "fifo", "socket"] {
        fs::set_permissions(shared.join(name), Permissions::from_mode(0o666)).unwrap();
        give_away(name);
    }
    fs::set_permissions(shared, Permissions::from_mode(0o1777)).unwrap();
}

#[apply(each_engine_and_lean)]
fn a_strangers_files_are_refused_as_this_machine_is_set(t: &Scene) {
    if !User::current().is_root() {
        skip!("needs root, to make another user's files");
    }
    plant(t);
    let bare = t.sh("sh acts").succeeds();
    assert!(bare.contains('5') && !bare.contains('?'), "{bare}");
    assert_eq!(t.sh(&format!("{CONFINED} sh acts")).succeeds(), bare);
    if bare != "12345" {
        skip!("some of fs.protected_symlinks, fs.protected_regular and fs.protected_fifos are off");
    }
}

/// The settings stay as they are. In a mount namespace of the test's own, a file covers them.
fn a_strangers_files_are_refused_where_the_settings_read_as_on(t: &Scene) {
    if !t.command("unshare -m true").output().status.success() {
        skip!("this host allows no mount namespace");
    }
    plant(t);
    let refused_at = |level| {
        t.put("$O/level", level);
        let script = format!(
            "for name in symlinks regular fifos; do
                mount --bind $O/level /proc/sys/fs/protected_$name
            done; {CONFINED} sh acts"
        );
        t.command("unshare -m sh -ec")
            .arg(t.expand(&script))
            .succeeds()
    };
    assert_eq!(refused_at("1\n"), "12345");
    assert!(!t.exists("new"));
    assert_eq!(refused_at("0\n"), "5");
    assert!(t.exists("new"));
}
variants!(a_strangers_files_are_refused_where_the_settings_read_as_on:
    agent = Variant::AGENT.for_root(true), lean = Variant::LEAN.for_root(true));

#[apply(each_engine_and_lean)]
fn no_link_is_followed_on_a_nosymfollow_mount(t: &Scene) {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    t.mkdir("disk");
    t.put(
        "acts",
        "cd disk; cat link way/file; true >dangling; readlink link; ls",
    );
    let run = |option, launcher| {
        let script = format!(
            "mount -t tmpfs -o {option} none disk; echo text >disk/file
            ln -s file disk/link; ln -s . disk/way; ln -s new disk/dangling; {launcher} sh acts"
        );
        t.command("unshare -Urm sh -ec")
            .arg(t.expand(&script))
            .succeeds()
    };
    let followed = "text\ntext\nfile\ndangling\nfile\nlink\nnew\nway\n";
    assert_eq!(run("rw", CONFINED), followed);
    for launcher in ["", CONFINED] {
        assert_eq!(
            run("nosymfollow", launcher),
            "file\ndangling\nfile\nlink\nway\n"
        );
    }
}
