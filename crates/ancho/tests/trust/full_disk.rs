//! A full disk under the private folder, or under a file that ancho writes.

use ancho_testkit::*;

use crate::faults::{RUN, TEMPORARY, assert_no_process_or_mount_is_left, attempt, prepare};

const FILL: &str = "! cat /dev/zero >$DISK/filler 2>/dev/null";
const ADVICE: &str = "help: free some space";

/// Runs `script` with a small file system of its own at `$DISK`, which is `TMPDIR` too.
fn on_small_disk(t: &Scene, options: &str, script: &str) -> Output {
    t.define("DISK", t.expand(TEMPORARY));
    let script = format!("mount -t tmpfs -o size=64k,{options} small $DISK || exit 99; {script}");
    attempt(t, t.command("unshare -Urm sh -c").arg(t.expand(&script)))
}

macro_rules! prepare {
    ($t:expr) => {
        if !Host::allows_views() {
            skip!("this host allows no user and mount namespaces");
        }
        prepare($t);
    };
}

#[apply(each_engine_and_lean)]
fn with_no_room_for_the_private_folder(t: &Scene) {
    prepare!(t);
    for inodes in 1..6 {
        let script = format!("$RUN {RUN}; echo $?; ls -A $DISK");
        let output = on_small_disk(t, &format!("nr_inodes={inodes}"), &script);
        if output.stdout != "confined\n0\n" {
            assert_eq!(output.stdout, "125\n", "{output}");
            output.complains("space left on device");
        }
    }
    assert_no_process_or_mount_is_left(t);
}

/// A view keeps its private files in memory instead.
#[apply(each_engine_and_lean)]
fn a_program_that_fills_its_private_folder_is_told_and_the_room_comes_back(t: &Scene) {
    prepare!(t);
    let fill = r#"'head -c 1M /dev/zero >"${TMPDIR:-/tmp}/file"'"#;
    let script = format!("$RUN -- sh -c {fill}; echo $?; ls -A $DISK");
    let output = on_small_disk(t, "rw", &script);
    if t.variant.engine == "view" {
        assert_eq!(output.stdout, "0\n", "{output}");
    } else {
        assert_eq!(output.complains("No space left").stdout, "1\n", "{output}");
    }
}

#[test]
fn a_log_that_cannot_be_started_starts_nothing() {
    let t = &scene!();
    prepare!(t);
    let run = format!("$RUN --log $DISK/log {RUN}; echo $?");
    let output = on_small_disk(t, "rw", &format!("{run}; rm $DISK/log; {FILL}; {run}"));
    assert_eq!(output.complains(ADVICE).stdout, "confined\n0\n125\n");
}

#[apply(each_engine)]
fn a_log_that_fills_up_is_said_to_be_incomplete_and_denials_go_on(t: &Scene) {
    prepare!(t);
    t.put("$O/secret", "secret");
    let flood = "'for try in $(seq 500); do true <$O/secret && exit 9; done 2>&-; exit 7'";
    let script = format!("$RUN --log $DISK/log -- sh -c {flood}; echo $?");
    let output = on_small_disk(t, "rw", &script);
    assert_eq!(output.complains("the log is incomplete").stdout, "7\n");
}

#[test]
fn a_report_that_cannot_be_written_fails_the_run_and_leaves_no_earlier_one() {
    let t = &scene!();
    prepare!(t);
    let script = "$RUN --report $DISK/report -- true; grep -c verdict $DISK/report
        $RUN --report $DISK/report -w $DISK -- sh -c 'cat /dev/zero >$DISK/filler'
        echo $?; cat $DISK/report";
    let output = on_small_disk(t, "rw", script);
    output
        .complains("cannot write the report")
        .complains(ADVICE);
    assert_eq!(output.stdout, "1\n125\n");
}

#[test]
fn learning_keeps_the_earlier_policy_and_leaves_no_part_of_a_new_one() {
    let t = &scene!();
    prepare!(t);
    let variables = format!("--env LONG={}", "a".repeat(8000));
    let script = format!(
        "echo earlier >$DISK/old; {FILL}
        for name in old new; do $ANCHO learn -o $DISK/$name {variables} -- true; echo $?; done
        cat $DISK/old; ls $DISK"
    );
    let output = on_small_disk(t, "rw", &script);
    assert_eq!(
        output.complains(ADVICE).stdout,
        "125\n125\nearlier\nfiller\nold\n"
    );
}
