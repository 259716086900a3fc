//! The ways in which tools that hold changes back are known to go wrong.

use std::os::unix::fs::MetadataExt;

use ancho_testkit::{Scene, apply, each_engine_and_lean};

use crate::support::*;

#[apply(each_engine_and_lean)]
fn a_renamed_folder_keeps_its_contents(t: &Scene) {
    define_rename(t);
    t.put("old/deep/er/file", "kept");
    t.put("old/sealed/file", "kept too");
    t.mkdir("empty");
    t.sh(
        "ln -s deep old/link; mkfifo old/fifo; setfattr -n user.note -v it old/deep
          chmod 555 old/sealed; touch -d 2001-02-03 old/deep old/deep/er/file",
    )
    .succeeds();
    same_as_bare(
        t,
        "$RENAME old new; test ! -e old; cat new/link/er/file
         $RENAME new/deep empty; ls -A . new empty; stat -c '%a %Y' empty empty/er/file",
    );
    assert_eq!(t.read("empty/er/file"), "kept");
}

#[apply(each_layer)]
fn a_rename_that_must_fail_does_and_changes_nothing(t: &Scene) {
    define_rename(t);
    t.put("one/file", "1");
    t.put("two/file", "2");
    let output = review(
        t,
        "! $RENAME one two; ! $RENAME one one/in; cat one/* two/*; ls -A",
    );
    output.complains("not empty").complains("no changes");
    assert_eq!(output.stdout, "12one\ntwo\n");
}

#[apply(each_layer)]
fn two_folders_can_be_exchanged(t: &Scene) {
    t.put("one/a", "1");
    t.put("two/b", "2");
    let exchange =
        "import ctypes; assert ctypes.CDLL(None).renameat2(-100, b'one', -100, b'two', 2) == 0";
    same_as_bare(t, &format!("python3 -ISc \"{exchange}\"; ls one two"));
    assert_eq!(t.read("one/b"), "2");
}

#[apply(each_layer)]
fn the_children_of_a_deleted_folder_do_not_come_back(t: &Scene) {
    t.put("folder/inner/old", "old");
    same_as_bare(
        t,
        "rm -r folder; mkdir -p folder/inner; touch folder/new; ls -R folder",
    );
    assert!(!t.exists("folder/inner/old"));
}

#[apply(each_layer)]
fn a_folder_that_is_not_empty_cannot_be_removed(t: &Scene) {
    t.put("folder/file", "");
    same_as_bare(t, "rmdir folder 2>&1 || :; rm folder/file; rmdir folder");
}

#[apply(each_layer)]
fn a_link_does_not_lead_the_copy_out_of_the_tree(t: &Scene) {
    t.put("$O/secret", "hidden");
    t.sh("ln -s $O/secret file; ln -s $O folder; cat file folder/secret")
        .succeeds();
    let output = review(
        t,
        "! cat file; ! cat folder/secret; ! (echo lost >file); touch -h file folder",
    );
    assert_eq!(output.stdout, "");
    t.sh(&format!("grep -rs hidden {STORE}/*/0")).fails();
    apply(t);
    assert_eq!(t.read("$O/secret"), "hidden");
}

#[apply(each_layer)]
fn applying_follows_no_link_that_the_sandbox_replaced_or_made(t: &Scene) {
    t.put("$O/victim", "safe");
    t.put("folder/victim", "");
    t.sh("ln -s $O was-folder; ln -s $O/victim was-file")
        .succeeds();
    review(
        t,
        "rm was-folder was-file; mkdir was-folder; echo new | tee was-file >was-folder/victim
         rm -r folder; ln -s $O folder",
    );
    apply(t);
    assert_eq!(t.read("$O/victim"), "safe");
    assert_eq!(
        t.read("was-file") + &t.read("was-folder/victim"),
        "new\nnew\n"
    );
}

#[apply(each_layer)]
fn applying_follows_no_link_that_was_made_meanwhile(t: &Scene) {
    t.put("$O/victim", "safe");
    t.put("folder/victim", "old");
    t.put("file", "old");
    review(t, "echo new | tee file >folder/victim");
    t.sh("rm -r folder file; ln -s $O folder; ln -s $O/victim file")
        .succeeds();
    t.ancho("apply").exits(125).complains("changed outside");
    t.ancho("apply --force").succeeds();
    assert_eq!(t.read("$O/victim"), "safe");
    assert_eq!(t.read("file") + &t.read("folder/victim"), "new\nnew\n");
}

#[apply(each_layer)]
fn a_fifo_hangs_nothing(t: &Scene) {
    t.command("mkfifo old gone").succeeds();
    let script = "mkfifo new; rm gone; chmod 600 old; echo through >old & cat old";
    review(t, script);
    t.ancho("diff").succeeds();
    t.ancho("discard").succeeds();
    same_as_bare(t, script);
}

#[apply(each_layer)]
fn hard_links_are_not_split(t: &Scene) {
    define_rename(t);
    t.sh("mkdir far moved; echo 1 >a; ln a far/b; echo 2 >c; ln c moved/d; echo 3 >e; echo 4 >f; ln f g")
        .succeeds();
    same_as_bare(
        t,
        "echo more >>a; cat far/b; $RENAME moved there; chmod 600 there/d; stat -c '%a %h' c
         ln e e2; echo 5 >new; ln new new2; sed -i s/4/four/ f; cat g",
    );
    let inode = |name| t.path(name).metadata().unwrap().ino();
    assert_eq!(inode("a"), inode("far/b"));
    assert_eq!(t.read("far/b"), "1\nmore\n");
}

#[apply(each_layer)]
fn a_deleted_name_can_be_made_exclusively(t: &Scene) {
    t.put("lock", "old");
    same_as_bare(
        t,
        "set -C; (: >lock) 2>&1 || :; rm lock; echo new >lock; cat lock",
    );
}

#[apply(each_engine_and_lean)]
fn a_new_program_runs(t: &Scene) {
    t.put("script", "#!/bin/sh\necho script\n");
    same_as_bare(
        t,
        "cp /bin/echo new; ./new binary; chmod +x script; ./script",
    );
}

#[apply(each_layer)]
fn ignored_files_are_held_back_too(t: &Scene) {
    t.put(".gitignore", "ignored\n");
    t.put("ignored/old", "old");
    t.command("git init -q").succeeds();
    review(t, "rm ignored/old; touch ignored/new");
    assert_eq!(changes(t), ["added ignored/new", "removed ignored/old"]);
}

#[apply(each_engine_and_lean)]
fn nothing_is_real_while_the_program_runs(t: &Scene) {
    t.put("file", "old");
    let before = tree(&t.w);
    let script = "echo new >file; mkdir folder; chmod 700 .; echo done; read line";
    let mut running = t.run_sh("--review -w $W", script).spawn();
    running.read_line();
    assert_eq!(tree(&t.w), before);
    running.stop();
    assert_eq!(tree(&t.w), before);
    ancho_testkit::eventually("the sandbox has gone", || json(t)["running"] == false);
    apply(t);
    assert_eq!(t.read("file"), "new\n");
}

#[apply(each_layer)]
fn a_tree_of_over_300_000_entries_is_held_back(t: &Scene) {
    only_in_make_compat!();
    let long = std::time::Duration::from_secs(900);
    let fill = "for n in $(seq 310); do mkdir $n; (cd $n; touch $(seq 1000)); done";
    t.sh(fill).timeout(long).succeeds();
    let run = t.run_sh("--review -w $W", "rm -r 7; echo new >310/1000");
    run.timeout(long).exits(0).complains("kept 1002 changes");
    assert!(t.exists("7/1"));
    t.ancho("apply").timeout(long).succeeds();
    assert!(!t.exists("7") && t.read("310/1000") == "new\n");
}
