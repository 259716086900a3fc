//! `apply` and `discard`, killed at each of their steps in turn.

use ancho_testkit::{Scene, Variant, apply, compile, scene};

use crate::support::*;

const BEFORE: &str =
    "mkdir -p to-file gone ro; echo old | tee edited to-folder to-file/in gone/in ro/in >one
    ln one two; chmod 555 ro; find . -exec touch -d 2001-01-01 {} +";
const SCRIPT: &str =
    "echo new | tee edited ro/in >>one; rm -r gone to-file to-folder; ln -s one to-file
    mkdir to-folder; echo new >to-folder/in; setfattr -n user.a -v b to-folder
    chmod 500 to-folder; touch -d 2002-02-02 to-folder";

/// Calls `check` after `command` has been killed at its first step, its second, and so on.
fn at_each_step(t: &Scene, command: &str, mut check: impl FnMut()) -> usize {
    t.define(
        "KILL",
        compile("kill_at", include_str!("kill_at.c")).display(),
    );
    for step in 1.. {
        t.sh(&format!("chmod -R u+w .; rm -rf ./*; {BEFORE}"))
            .succeeds();
        review(t, SCRIPT);
        let output = t
            .command(&format!("$KILL {step} $ANCHO {command}"))
            .output();
        if output.code() == Some(0) {
            return step;
        }
        assert_eq!(output.code(), Some(137), "{output}");
        eprintln!("killed at step {step}");
        check();
    }
    unreachable!()
}

/// Whether the review's record is still there. It is the last thing to go.
fn is_kept(t: &Scene) -> bool {
    !t.ancho("changes --list").succeeds().is_empty()
}

#[apply(each_layer)]
fn apply_finishes_after_being_killed(t: &Scene) {
    t.sh(&format!("cd $O; {BEFORE}; {SCRIPT}")).succeeds();
    let steps = at_each_step(t, "apply", || {
        for name in ["edited", "ro/in"] {
            assert!(["old\n", "new\n"].contains(&&*t.read(name)));
        }
        if is_kept(t) {
            t.ancho("apply").succeeds();
        }
        assert_same_trees(&t.w, &t.o);
    });
    assert!(steps > 50, "{steps}");
}

/// What is missing from a copy would count as removed.
#[test]
fn half_a_discarded_review_is_never_applied() {
    let t = &scene!(Variant::AGENT);
    t.sh(&format!("cd $O; {BEFORE}")).succeeds();
    let mut is_first = true;
    at_each_step(t, "discard", || {
        // Killed before its first step, it has done nothing.
        let command = if is_first { "discard" } else { "apply" };
        is_first = false;
        if is_kept(t) {
            t.ancho(command).succeeds();
        }
        assert_same_trees(&t.w, &t.o);
    });
}
