//! `lean` gives up hiding names and a private `/tmp`, and nothing else.

use crate::support::*;

#[test]
fn ungranted_files_cannot_be_read_or_changed() {
    under(&scene!(Variant::LEAN), "-w $W")
        .refuses(&at("$O", READS))
        .refuses(&at("$O", CHANGES))
        .refuses(&["fchmod_mode3 $O/file", "setflags_mode3 $O/file"]);
}

#[test]
fn a_read_grant_allows_no_change() {
    under(&scene!(Variant::LEAN), "-r $O")
        .allows(&at("$O", READS))
        .refuses(&at("$O", CHANGES))
        .refuses(&at("$O/file", DESCRIPTOR_CHANGES));
}

#[test]
fn a_write_grant_allows_everything() {
    under(&scene!(Variant::LEAN), "-w $W")
        .allows(&at("$W", CHANGES))
        .allows(&at("file", DESCRIPTOR_CHANGES));
}

#[test]
fn a_read_grant_inside_a_write_grant_holds() {
    under(&scene!(Variant::LEAN), "-w $W -r $W/kept")
        .given(&|t| sample_tree(t, "kept"))
        .refuses(&at("kept", CHANGES));
}

#[test]
fn tmpdir_is_private_and_removed() {
    let t = scene!(Variant::LEAN);
    let script = "set -e; ls -A $TMPDIR; mkdir $TMPDIR/closed; touch $TMPDIR/closed/file
        chmod 0 $TMPDIR/closed; printf %s $TMPDIR";
    let folder = t.run_sh("", script).succeeds();
    assert!(folder.starts_with('/') && !t.exists(&folder), "{folder}");
}

#[test]
fn the_hosts_tmp_stays_closed() {
    let t = scene!(Variant::LEAN);
    let _folder = folder_in(&t, "/tmp");
    t.put("$T/file", "");
    under(&t, "").refuses(&["read $T/file", "write $T/file", "chmod $T/file"]);
}

#[test]
fn the_help_says_what_is_given_up() {
    let help = scene!().ancho("run --help").succeeds();
    assert!(help.contains("lean") && help.contains("/tmp"), "{help}");
}
