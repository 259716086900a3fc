//! Files that are changed outside, during the run or after it.

use ancho_testkit::{Scene, apply};

use crate::support::*;

/// What the sandbox does, what is done outside, and the path that is then in conflict.
const CASES: [(&str, &str, &str); 10] = [
    ("echo in >>a", "echo out >>a", "a"),
    ("echo in >>b", "rm b", "b"),
    ("rm c", "echo out >>c", "c"),
    ("echo in >new", "echo out >new", "new"),
    ("rm -r d", "touch d/extra", "d/extra"),
    ("sed -i s/old/in/ e", "chmod 600 e", "e"),
    ("sed -i s/old/in/ f", "rm f", "f"),
    // Neither the size nor the time of modification gives this one away.
    ("echo in >>g", "echo OLD >g; touch -r a0 g", "g"),
    ("echo in >>h/file", "mv h h0; mv $O/other h", "h/file"),
    ("mv i j", "echo out >>i/file", "i/file"),
];

fn prepare(t: &Scene) -> (String, String) {
    for name in [
        "a",
        "b",
        "c",
        "d/file",
        "e",
        "f",
        "g",
        "h/file",
        "i/file",
        "$O/other/file",
    ] {
        t.put(name, "old\n");
    }
    t.command("cp -p g a0").succeeds();
    (
        CASES.map(|it| it.0).join("; "),
        CASES.map(|it| it.1).join("; "),
    )
}

fn assert_refused(t: &Scene) {
    let before = tree(&t.w);
    let output = t.ancho("apply").exits(125);
    for (_, _, path) in CASES {
        output.complains(&format!("\n  {path}\n"));
    }
    assert_eq!(tree(&t.w), before);
    t.ancho("apply --force").succeeds();
    assert_eq!(t.read("b"), "old\nin\n");
}

#[apply(each_layer)]
fn a_change_after_the_run_is_named_and_kept(t: &Scene) {
    let (inside, outside) = prepare(t);
    review(t, &inside);
    t.sh(&outside).succeeds();
    assert_refused(t);
}

#[apply(each_layer)]
fn a_change_during_the_run_is_named_and_kept(t: &Scene) {
    let (inside, outside) = prepare(t);
    let mut running = t
        .run_sh("--review -w $W", &format!("{inside}; echo; read line"))
        .spawn();
    running.read_line();
    t.sh(&outside).succeeds();
    running.send("\n");
    running.wait().complains("also changed outside");
    assert_refused(t);
}

#[apply(each_layer)]
fn a_change_between_the_programs_read_and_its_write_is_a_conflict(t: &Scene) {
    t.put("file", "old\n");
    let script = "text=$(cat file); echo; read line; echo $text in >file";
    let mut running = t.run_sh("--review -w $W", script).spawn();
    running.read_line();
    t.put("file", "out\n");
    running.send("\n");
    running.wait();
    assert_eq!(json(t)["changes"][0]["conflict"], true);
}

#[apply(each_layer)]
fn other_changes_outside_are_left_alone(t: &Scene) {
    t.sh("mkdir folder old; touch folder/edited folder/removed folder/ours old/x same")
        .succeeds();
    let script = "echo in >folder/ours; : >>same; echo; read line";
    let mut running = t.run_sh("--review -w $W", script).spawn();
    running.read_line();
    t.sh("echo out >folder/edited; rm -r old").succeeds();
    running.send("\n");
    running.wait();
    t.sh("rm folder/removed; touch folder/added; chmod 700 folder; echo out >same")
        .succeeds();
    assert_eq!(changes(t), ["changed folder/ours"]);
    apply(t);
    let shown = t
        .sh("ls . folder; stat -c %a folder; cat folder/* same")
        .succeeds();
    assert_eq!(
        shown,
        ".:\nfolder\nsame\n\nfolder:\nadded\nedited\nours\n700\nout\nin\nout\n"
    );
}

#[apply(each_layer)]
fn a_folder_that_is_swapped_before_the_program_writes_is_a_conflict(t: &Scene) {
    t.put("folder/file", "old\n");
    t.put("$O/other/file", "other\n");
    let script = "cat folder/file; read line; echo in >>folder/file";
    let mut running = t.run_sh("--review -w $W", script).spawn();
    running.read_line();
    t.sh("mv folder $O; mv $O/other folder").succeeds();
    running.send("\n");
    running.wait();
    t.ancho("apply").exits(125).complains("folder/file");
}
