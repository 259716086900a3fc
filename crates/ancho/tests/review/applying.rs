//! What `ancho apply` keeps, and choosing among the changes.

use std::os::unix::fs::MetadataExt;

use ancho_testkit::{Host, Scene, User, Variant, apply, each_engine_as_root, scene, skip};

use crate::support::*;

#[apply(each_layer)]
fn modes_times_links_and_attributes_are_kept(t: &Scene) {
    t.sh("mkdir folder; touch file plain folder/in; setfattr -n user.old -v 1 file")
        .succeeds();
    same_as_bare(
        t,
        "echo new >new; setfattr -n user.a -v b new folder; setfattr -x user.old file; chmod 751 new
         mkdir -m 1777 sticky; mkdir -p ro/ro; touch ro/ro/file; chmod 555 ro/ro ro; ln -s no//where/ link
         touch -hd '2001-02-03 04:05:06.789' new link plain ro folder",
    );
}

#[apply(each_layer)]
fn files_that_nobody_may_read_are_applied(t: &Scene) {
    review(t, "mkdir -p a/b; echo in >a/b/file; chmod 0 a/b/file a/b a");
    assert_eq!(changes(t), ["added a/", "added a/b/", "added a/b/file"]);
    assert!(t.ancho("diff").succeeds().contains("+in"));
    apply(t);
    let open = "for it in a a/b a/b/file; do stat -c %a $it; chmod 700 $it; done; cat a/b/file";
    assert_eq!(t.sh(open).succeeds(), "0\n0\n0\nin\n");
}

#[apply(each_layer)]
fn a_read_only_folder_is_changed_and_stays_read_only(t: &Scene) {
    t.sh("mkdir ro gone; touch ro/old ro/file gone/file; chmod 555 ro gone")
        .succeeds();
    same_as_bare(
        t,
        "echo new >ro/file; chmod 755 ro gone; rm -r ro/old gone; touch ro/new; chmod 555 ro",
    );
}

#[apply(each_layer)]
fn each_type_can_take_the_place_of_another(t: &Scene) {
    t.sh("mkdir -p a/in b/in; touch a/in/x b/y c d; ln -s c e; ln -s c f")
        .succeeds();
    same_as_bare(
        t,
        "rm -r a b c d e f; echo >a; ln -s a b; mkdir c e; touch c/in; ln -s a d; mkfifo f",
    );
}

#[apply(each_layer)]
fn set_id_bits_are_dropped(t: &Scene) {
    t.put("old", "");
    let output = review(t, "touch new; chmod 6755 new old; stat -c %a new");
    assert_eq!(output.stdout, "6755\n");
    apply(t);
    assert_eq!(t.command("stat -c %a new old").succeeds(), "755\n755\n");
}

#[apply(each_layer)]
fn holes_stay_holes(t: &Scene) {
    t.sh("truncate -s 20G old").succeeds();
    let script = "echo start >new; truncate -s 10G new; echo end >>new; truncate -s 11G new";
    t.run_sh("--review -w $W", script).succeeds();
    t.ancho("diff").exits(125).complains("too large");
    apply(t);
    let new = t.path("new").metadata().unwrap();
    assert!(new.len() == 11 << 30 && new.blocks() < 1000);
    assert_eq!(
        t.sh("dd if=new bs=4 skip=2560M count=1").succeeds(),
        "end\n"
    );
}

#[apply(each_layer)]
fn a_file_with_a_name_outside_the_grant_keeps_its_content_there(t: &Scene) {
    t.put("$O/shared", "old\n");
    t.command("ln $O/shared file").succeeds();
    review(t, "echo new >>file");
    apply(t);
    assert_eq!(t.read("file") + &t.read("$O/shared"), "old\nnew\nold\n");
}

#[apply(each_layer)]
fn only_and_except_choose_and_the_rest_is_kept(t: &Scene) {
    t.sh("mkdir gone; touch gone/a gone/b file").succeeds();
    review(
        t,
        "mkdir -p new/deep; touch new/deep/a new/b; rm -r gone; echo new >file",
    );
    t.ancho("apply --only nothing")
        .exits(125)
        .complains("changes nothing at");
    t.ancho("apply --only new/deep/a --only ./file")
        .exits(0)
        .complains("keeps 4 more");
    assert!(t.exists("new/deep/a") && !t.exists("new/b") && t.exists("gone/a"));
    t.put("file", "edited since");
    t.ancho("apply --except gone/b").succeeds();
    assert_eq!(changes(t), ["removed gone/", "removed gone/b"]);
    apply(t);
    assert_eq!(t.list("."), ["file", "new"]);
    assert_eq!(t.read("file"), "edited since");
}

#[apply(each_layer)]
fn changes_can_be_applied_while_the_sandbox_runs(t: &Scene) {
    t.put("old", "");
    let script = "mkdir new; echo 1 | tee new/a >new/b; rm old; echo; read line
                  rm new/a; echo 2 >>new/b; echo back >old; echo; read line";
    let mut running = t.run_sh("--review -w $W", script).spawn();
    running.read_line();
    assert_eq!(json(t)["running"], true);
    t.ancho("discard").exits(125).complains("is running");
    t.ancho("apply").exits(0).complains("applied 4 changes");
    assert!(t.exists("new/a") && !t.exists("old") && changes(t).is_empty());
    running.send("\n");
    running.read_line();
    assert_eq!(changes(t), ["removed new/a", "changed new/b", "added old"]);
    t.ancho("apply").succeeds();
    running.send("\n");
    running.wait().complains("no changes");
    assert!(!t.exists("new/a") && t.read("new/b") == "1\n2\n" && !t.exists(STORE));
}

#[apply(each_layer)]
fn a_tree_too_deep_to_list_can_be_discarded(t: &Scene) {
    let dig = "perl -e 'for (1..400) { mkdir q(d) and chdir q(d) or die }'";
    let output = t
        .run_sh("--review -w $W", &format!("{dig}; exit 3"))
        .exits(3);
    output.complains("are kept as review");
    t.sh("ulimit -n 200; $ANCHO discard").succeeds();
    assert!(!t.exists(STORE) && !t.exists("d"));
}

#[apply(each_engine_as_root)]
fn root_keeps_each_files_owner(t: &Scene) {
    t.put("theirs", "old\n");
    t.sh("chown 5:60 theirs; chmod 666 theirs").succeeds();
    review(t, "echo new >>theirs");
    apply(t);
    assert_eq!(
        t.sh("stat -c %u:%g theirs; cat theirs").succeeds(),
        "5:60\nold\nnew\n"
    );
}

#[test]
fn another_users_file_is_written_in_place() {
    if !User::current().is_root() {
        skip!("needs root");
    }
    let t = &scene!(Variant::AGENT);
    let make = "mkdir closed; echo old | tee shared >closed/shared; chmod 666 shared closed/shared";
    t.sh(make).user(User::ROOT).succeeds();
    review(t, "echo new | tee -a shared >>closed/shared");
    apply(t);
    let shown = t
        .sh("stat -c %u shared closed/shared; cat shared closed/shared")
        .succeeds();
    assert_eq!(shown, "0\n0\nold\nnew\nold\nnew\n");
}

#[apply(each_layer)]
fn after_a_full_disk_the_same_command_finishes(t: &Scene) {
    if !Host::allows_views() {
        skip!("this host allows no user and mount namespaces");
    }
    let script = "mount -t tmpfs -o size=256k small $O; cd $O; echo old | tee big >gone
        $RUN --review -w $O -- sh -c 'echo 1 >a; yes | head -c 150k >big; rm gone'
        head -c 200k /dev/zero >filler
        $ANCHO apply || echo $?; ls -A; cat big; rm filler
        $ANCHO apply; ls -A; wc -c <big";
    let output = t
        .command("unshare -Urm sh -ec")
        .arg(t.expand(script))
        .exits(0);
    output.complains("no space left").complains("still kept");
    assert_eq!(
        output.stdout,
        "125\na\nbig\nfiller\ngone\nold\na\nbig\n153600\n"
    );
}

#[apply(each_layer)]
fn a_removal_that_fails_is_reported_and_kept(t: &Scene) {
    if !User::current().is_root() {
        skip!("needs root");
    }
    t.put("folder/file", "");
    review(t, "rm folder/file");
    t.command("chown 0 folder").user(User::ROOT).succeeds();
    t.ancho("apply")
        .exits(125)
        .complains("cannot remove")
        .complains("folder/file");
    t.user.own(t.path("folder"));
    apply(t);
    assert!(!t.exists("folder/file"));
}
