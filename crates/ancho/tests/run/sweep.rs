//! The promise about files in one sandbox for each test, which an emulated kernel can afford.

use crate::support::*;

const TREE: &str = "$W/tree";

fn renew(t: &Scene, tree: &str) {
    let _ = std::fs::remove_dir_all(t.path(tree));
    sample_tree(t, tree);
}

/// Asserts that each act on `tree` works outside, and in the sandbox fails and changes nothing.
fn refuses_all(t: &Scene, flags: &str, tree: &str, acts: &[String]) {
    add_probe(t);
    for act in acts {
        renew(t, tree);
        assert_eq!(t.command(&format!("$ACT {act}")).succeeds(), "ok\n");
    }
    renew(t, tree);
    let before = snapshot(&t.path(tree));
    let mut session = Session::start(t, flags);
    let allowed: Vec<_> = acts.iter().filter(|act| session.can(act)).collect();
    assert!(allowed.is_empty(), "under `{flags}`: {allowed:?}");
    assert_eq!(snapshot(&t.path(tree)), before);
}

#[apply(each_engine_and_lean)]
fn nothing_ungranted_can_be_reached(t: &Scene) {
    let looks = if t.variant.engine == "lean" {
        &[]
    } else {
        LOOKS
    };
    refuses_all(t, "", TREE, &at(TREE, &[READS, looks, CHANGES].concat()));
}

#[apply(each_engine_and_lean)]
fn nothing_read_only_can_be_changed(t: &Scene) {
    let acts = [at(TREE, CHANGES), at("$W/tree/file", DESCRIPTOR_CHANGES)];
    refuses_all(t, "-w $W -r $W/tree", TREE, &acts.concat());
}

#[apply(each_engine_and_lean)]
fn everything_writable_can_be_changed(t: &Scene) {
    let mut session = Session::start(t, "-w $W");
    let acts = [
        at(TREE, &[READS, CHANGES].concat()),
        at("$W/tree/file", DESCRIPTOR_CHANGES),
    ];
    for act in acts.concat() {
        renew(t, TREE);
        assert_eq!(session.attempt(&act), "ok", "{act}");
    }
}
