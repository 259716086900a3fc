//! `--cpu`.

use crate::support::*;

#[apply(each_engine_and_lean)]
fn a_busy_program_is_ended(t: &Scene) {
    let report = is_ended(t, "--cpu 200ms", "spin 5000", "cpu");
    let used = report["cpu_time"].as_f64().unwrap();
    assert!((0.2..4.0).contains(&used), "{report}");
}

#[apply(each_engine)]
fn waiting_is_free(t: &Scene) {
    let report = fits(t, "--cpu 300ms", "spin 20");
    assert!(report["wall_time"].as_f64() > Some(0.4), "{report}");
}

#[apply(each_engine)]
fn children_that_have_ended_still_count(t: &Scene) {
    for load in ["relay 5000", "relay_orphans 5000", "relay_unseen 5000"] {
        is_ended(t, "--cpu 150ms", load, "cpu");
    }
}

#[apply(each_engine)]
fn no_child_counts_twice(t: &Scene) {
    let report = fits(t, "--cpu 10s", "relay 300");
    let used = report["cpu_time"].as_f64().unwrap();
    assert!((0.29..0.55).contains(&used), "{report}");
}

#[apply(each_engine)]
fn the_limit_holds_while_ancho_is_stopped(t: &Scene) {
    add_load(t);
    // With a terminal, ancho stops when the program does. `script` would continue it, were it the
    // command itself.
    t.put_program(
        "job",
        t.expand(
            "#!/bin/sh\n$RUN -w $W --cpu 500ms -- $LOAD stop_and_spin 5000 $W\necho $? >status\n",
        ),
    );
    let job = t.command("script -qec ./job /dev/null").spawn();
    let named = |name: &str| processes_of(t).into_iter().find(|it| it.name == name);
    eventually("ancho has stopped", || {
        named("ancho").is_some_and(|ancho| ancho.state == 'T')
    });
    eventually("the sandbox has ended", || named("load").is_none());
    assert!(!t.exists("finished"));
    let ancho = named("ancho").unwrap().pid;
    t.sh(&format!("kill -CONT {ancho}")).succeeds();
    job.wait();
    assert_eq!(t.read("status"), "137\n");
}
