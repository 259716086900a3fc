//! The store of kept reviews, and later runs that add to one.

use ancho_testkit::{Scene, Variant, apply, eventually, scene};

use crate::support::*;

#[apply(each_layer)]
fn a_later_run_continues_where_the_first_stopped(t: &Scene) {
    define_rename(t);
    t.sh("mkdir folder; touch gone folder/file").succeeds();
    review(
        t,
        "mkdir bin; printf '#!/bin/sh\\nls\\n' >bin/new; chmod +x bin/new; rm gone; touch brief",
    );
    let id = json(t)["id"].as_str().unwrap().to_owned();
    let listed = t
        .run(&format!("--continue={id} -w $W -r $W/bin -- bin/new"))
        .succeeds();
    assert_eq!(listed, "bin\nbrief\nfolder\n");
    review_with(
        t,
        "--continue -w $W -w $O",
        "rm brief; $RENAME folder moved; touch $O/more",
    );
    assert_eq!(t.ancho("changes --list").succeeds().lines().count(), 1);
    assert!(!t.exists("$O/more"));
    apply(t);
    assert_eq!(t.list("."), ["bin", "moved"]);
    assert!(t.exists("$O/more"));
}

#[apply(each_layer)]
fn a_later_run_sees_what_was_done_outside_meanwhile(t: &Scene) {
    t.sh("mkdir gone; for it in edited removed applied both gone/x; do echo old >$it; done")
        .succeeds();
    review(t, "echo in | tee applied >both");
    t.ancho("apply --only applied").succeeds();
    t.sh("rm -r removed gone; for it in added edited applied both; do echo out >$it; done")
        .succeeds();
    let output = review_with(
        t,
        "--continue -w $W",
        "grep . *; echo more | tee -a edited >>applied",
    );
    assert_eq!(
        output.stdout,
        "added:out\napplied:out\nboth:in\nedited:out\n"
    );
    let expected = [
        "changed applied",
        "changed both [also changed outside]",
        "changed edited",
    ];
    assert_eq!(changes(t), expected);
}

#[apply(each_layer)]
fn a_held_link_does_not_choose_what_a_later_run_is_granted(t: &Scene) {
    t.put("$O/secret", "secret");
    t.put("$O/tools.toml", t.expand("[tools]\nread = '$W/lib'"));
    t.sh("mkdir lib; ln -s $O own").succeeds();
    review(t, "rmdir lib; ln -s $O lib");
    let read = |flags: &str| t.run(&format!("--continue -w $W {flags} -- cat lib/secret"));
    assert_eq!(read("-r own").succeeds(), "secret");
    assert_eq!(read("-p $O/tools.toml").exits(1).stdout, "");
    for flags in ["-r lib", "--map /lent=lib", "--map /work=$W -r /work/lib"] {
        read(flags).exits(125).complains("has made the link");
    }
    assert_eq!(changes(t), ["changed lib [link leads out]"]);
}

#[apply(each_layer)]
fn a_review_is_continued_by_one_run_at_a_time(t: &Scene) {
    let mut running = t
        .run_sh("--review -w $W", "touch new; echo; read line")
        .spawn();
    running.read_line();
    t.run("--continue -w $W -- true")
        .exits(125)
        .complains("is running");
}

#[apply(each_layer)]
fn a_review_cannot_grow_around_what_it_holds(t: &Scene) {
    t.mkdir("inner");
    review_with(t, "--review -w inner", "touch inner/new");
    t.run("--continue -w $W -- true")
        .exits(125)
        .complains("by itself");
    assert_eq!(changes(t), ["added inner/new"]);
}

#[apply(each_layer)]
fn a_dry_run_lists_the_changes_and_keeps_nothing(t: &Scene) {
    t.put("old", "");
    let output = t
        .run_sh("--dry-run -w $W", "rm old; touch new; echo said; exit 7")
        .exits(7);
    assert_eq!(
        output.stderr,
        "added    new\nremoved  old\ndry run: dropped 2 changes\n"
    );
    assert_eq!(output.stdout, "said\n");
    assert!(t.list(".") == ["old"] && !t.exists(STORE));
}

#[apply(each_layer)]
fn what_a_killed_dry_run_leaves_is_swept_away(t: &Scene) {
    let mut running = t
        .run_sh("--dry-run -w $W", "touch new; echo; read line")
        .spawn();
    running.read_line();
    running.stop();
    t.ancho("apply").exits(125).complains("no review");
    eventually("the next run sweeps", || {
        review(t, "true");
        !t.exists(STORE)
    });
}

#[test]
fn without_an_id_the_newest_review_of_this_folder_is_meant() {
    let t = &scene!();
    t.ancho("changes")
        .exits(125)
        .complains("no review was started");
    review(t, "touch first");
    review(t, "touch second");
    t.run("--review -w $O -- touch third")
        .current_dir(&t.o)
        .succeeds();
    assert_eq!(changes(t), ["added second"]);
    t.ancho("discard").succeeds();
    assert_eq!(changes(t), ["added first"]);
    for wrong in ["00000000", "..", "''"] {
        t.ancho(&format!("apply {wrong}"))
            .exits(125)
            .complains("there is no review");
    }
}

#[test]
fn a_policy_file_can_ask_for_a_review() {
    let t = &scene!();
    t.put("$O/review.toml", "review = true");
    t.put("$O/continue.toml", "continue = 'newest'");
    t.put("$O/dry.toml", "dry-run = true");
    for name in ["review", "continue", "dry"] {
        review_with(
            t,
            &format!("-w $W -p $O/{name}.toml"),
            &format!("touch {name}"),
        );
    }
    assert_eq!(changes(t), ["added continue", "added review"]);
    let learn = t.ancho("learn -o $O/learned.toml -p $O/dry.toml -- touch learned");
    learn.exits(125).complains("while learning");
}

#[test]
fn a_later_format_or_a_damaged_record_is_refused_and_left_alone() {
    let t = &scene!();
    review(t, "touch new");
    let record = format!("{STORE}/*/review.json");
    t.sh(&format!(
        "sed -i 's/\"version\": 1/\"version\": 2/' {record}"
    ))
    .succeeds();
    t.ancho("apply").exits(125).complains("its format is 2");
    t.sh(&format!("truncate -s 30 {record}")).succeeds();
    t.ancho("discard")
        .exits(125)
        .complains("copy what you need");
    t.sh(&format!("ls {STORE}/*/0/w/new")).succeeds();
}

/// The files are written out here, so that a change to the format cannot pass unseen.
#[test]
fn a_review_in_format_1_opens() {
    let t = &scene!();
    t.put("gone", "");
    let folder = format!("{STORE}/0123abcd");
    let record = r#"{"version": 1, "directory": "$W", "command": "make", "started": 1,
        "is_dry": false, "roots": [{"path": "$W", "layer": "copy"}]}"#;
    t.put(&format!("{folder}/review.json"), t.expand(record));
    t.put(&format!("{folder}/running"), "");
    t.put(&format!("{folder}/0/w/new"), "held");
    let stamp = r#"stat -c '[%i,33188,%g,1,0,%.9Y,%.9Z]' gone | tr -d '.\n'"#;
    t.define("STAMP", t.sh(stamp).succeeds());
    let bases = "\n[\"$W/gone\",{\"set\":{\"real\":{\"was\":$STAMP}}}]\n[\"$W/torn\",{\"se";
    t.put(&format!("{folder}/bases"), t.expand(bases));
    assert_eq!(changes(t), ["removed gone", "added new"]);
    apply(t);
    assert_eq!(t.read("new"), "held");
}

#[test]
fn a_store_that_cannot_be_written_starts_nothing() {
    let t = &scene!(Variant::AUTO);
    let run = t
        .run("--review -w $W -- touch new")
        .env("XDG_STATE_HOME", "/proc/none");
    run.exits(125).complains("XDG_STATE_HOME");
    t.run("--review -w $W -- no-such-program").exits(127);
    assert!(!t.exists("new") && !t.exists(STORE));
}

#[apply(each_layer)]
fn runs_at_once_do_not_meet(t: &Scene) {
    let script = "for n in 1 2 3 4 5 6; do $RUN --dry-run -w . -- touch $n 2>$O/$n & done; wait";
    t.sh(script).succeeds();
    for name in 1..=6 {
        let listed = format!("added    {name}\ndry run: dropped 1 change\n");
        assert_eq!(t.read(&format!("$O/{name}")), listed);
    }
}
