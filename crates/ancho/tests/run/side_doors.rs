//! Ways around a grant that lead through something that the sandbox rightly has.

use ancho_testkit::{Scene, apply, each_engine};

#[apply(each_engine)]
fn a_read_only_file_cannot_be_changed_through_standard_input(t: &Scene) {
    let acts = [
        "sh -c 'echo changed >/dev/stdin'",
        r#"python3 -c 'import os; os.truncate("/dev/stdin", 0)'"#,
    ];
    for act in acts {
        t.put("conf", "kept");
        t.sh(&format!(
            "$ANCHO run {} -w . -r conf -- {act} <conf",
            t.engine_flags()
        ))
        .fails();
        assert_eq!(t.read("conf"), "kept");
        t.sh(&format!("{act} <conf")).succeeds();
        assert_ne!(t.read("conf"), "kept");
    }
}

#[apply(each_engine)]
fn a_program_that_may_only_be_executed_cannot_be_read(t: &Scene) {
    t.command("cp /bin/true tool").succeeds();
    t.command("cksum tool").succeeds();
    let output = t
        .run_sh("--grant tool=+exec,+stat", "./tool && echo ran; cksum tool")
        .fails();
    assert_eq!(output.stdout, "ran\n");
}

#[apply(each_engine)]
fn the_keepers_limits_cannot_be_changed(t: &Scene) {
    t.run_sh("", "prlimit --pid $$ --nofile=50:50").succeeds();
    t.run_sh("", "prlimit --pid $PPID --nofile=50:50")
        .fails()
        .complains("No such process");
}

#[apply(each_engine)]
fn a_denied_file_is_not_said_to_be_readable(t: &Scene) {
    t.put(".env", "secret");
    t.run_sh("-w .", "test -r .env").succeeds();
    t.run_sh("-w . --deny .env", "test -r .env").exits(1);
}

#[apply(each_engine)]
fn a_tracer_cannot_hide_behind_its_victims(t: &Scene) {
    // The run would hang, and the test time out, if the tracer were never killed.
    let tracer = ancho_testkit::compile("tracer", include_str!("probes/tracer.c"));
    t.run("--").arg(tracer).succeeds();
}
