//! `--memory`.

use crate::support::*;

/// The load holds its memory until it is killed, however late the sample.
fn is_too_much(t: &Scene, kind: &str) {
    add_load(t);
    is_killed(t.run(&format!("--memory 32M --env HOLD=1 -- $LOAD {kind} 48")));
}

/// Keeps standard input open until the run has ended.
#[track_caller]
fn is_killed(command: Cmd) {
    let run = command.spawn();
    eventually("the run has ended", || !run.is_alive());
    run.wait().complains("--memory 32M");
}

#[apply(each_engine)]
fn java_fits_and_a_hog_and_a_loop_get_their_verdicts(t: &Scene) {
    let hello =
        r#"class Hello { public static void main(String[] a) { System.out.println("hello"); } }"#;
    t.put("Hello.java", hello);
    t.command("javac -J-XX:TieredStopAtLevel=1 Hello.java")
        .succeeds();
    let (java, output) = reported(t, "--memory 256M --timeout 50s -r $W -- java Hello");
    assert_eq!(
        (&*output.stdout, &java["verdict"]),
        ("hello\n", &json!("exited"))
    );
    let (hog, _) = reported(t, "--memory 256M --timeout 50s -- $LOAD private 512");
    assert_eq!(hog["verdict"], "memory");
    assert!(hog["peak_memory"].as_u64() >= Some(256 * MIB), "{hog}");
    let (endless, _) = reported(
        t,
        "--memory 256M --timeout 500ms -- sh -c 'while :; do :; done'",
    );
    assert_eq!(
        (&endless["verdict"], &endless["exit_code"]),
        (&json!("timeout"), &json!(124))
    );
}

#[apply(each_engine_and_lean)]
fn the_whole_tree_counts(t: &Scene) {
    fits(t, "--memory 96M", "split 64");
    is_ended(t, "--memory 32M", "private 96", "memory");
    is_too_much(t, "split");
}

#[apply(each_engine)]
fn every_kind_of_memory_counts(t: &Scene) {
    for kind in [
        "shared",
        "tmp",
        "shm",
        "unlinked",
        "memfd",
        "undumpable",
        "headless",
    ] {
        is_too_much(t, kind);
    }
}

#[apply(each_engine)]
fn a_folder_that_cannot_be_listed_hides_nothing(t: &Scene) {
    let script = "mkdir -m 300 /tmp/d; head -c 48M /dev/zero >/tmp/d/f; cat";
    is_killed(t.run_sh("--memory 32M", script));
}

#[apply(each_engine)]
fn shared_pages_count_once(t: &Scene) {
    for kind in ["forked", "forked_shm", "forked_memfd", "vforked"] {
        let report = fits(t, "--memory 48M", &format!("{kind} 32"));
        let peak = report["peak_memory"].as_u64().unwrap();
        assert!((31 * MIB..48 * MIB).contains(&peak), "{kind}: {report}");
    }
}

#[apply(each_engine)]
fn address_space_and_granted_files_are_free(t: &Scene) {
    fits(t, "--memory 16M", "reserve 65536");
    t.run_sh(
        "--memory 16M -w $W",
        "head -c 32M /dev/zero >file; sleep 0.1",
    )
    .succeeds();
}

#[test]
fn a_size_without_a_unit_is_not_taken_for_a_tiny_limit() {
    let t = scene!();
    t.run("--memory 256 -- true").exits(125).complains("256M");
    t.run("--memory lots -- true")
        .exits(125)
        .complains("not a size");
}
