//! `--processes`.

use crate::support::*;

#[apply(each_engine_and_root)]
fn exactly_that_many_may_run(t: &Scene) {
    let (report, output) = reported(t, "--processes 9 -- $LOAD children 8");
    assert_eq!(
        (output.code(), &*output.stdout),
        (Some(0), "8\n"),
        "{report}"
    );
    let (report, output) = reported(t, "--processes 9 -- $LOAD children 40");
    let limit = &report["limits"]["processes"];
    if limit["enforced_by"] == "supervision" {
        assert_eq!(
            (&report["verdict"], &limit["ended_the_run"]),
            (&json!("signaled"), &json!(true))
        );
        output.complains("--processes 9");
    } else {
        assert_eq!(
            (output.code(), &*output.stdout),
            (Some(0), "8\n"),
            "{report}"
        );
    }
}

#[apply(each_engine)]
fn processes_that_have_ended_do_not_count(t: &Scene) {
    t.run_sh(
        "--processes 2",
        "i=0; while [ $i -lt 60 ]; do /bin/true; i=$((i + 1)); done",
    )
    .succeeds();
}

#[apply(each_engine_and_root)]
fn a_fork_bomb_is_stopped_and_leaves_nothing(t: &Scene) {
    let (report, _) = reported(t, "--processes 20 -- $LOAD bomb 200 $W");
    let was_held = report["peak_processes"].as_u64() <= Some(20);
    let was_ended = report["limits"]["processes"]["ended_the_run"] == true;
    assert!(was_held != was_ended, "{report}");
    assert!(processes_of(t).is_empty());
}

#[test]
fn none_is_refused() {
    scene!()
        .run("--processes 0 -- true")
        .exits(125)
        .complains("--processes");
}
