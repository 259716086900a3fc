//! Random sequences of granted calls give the same results, errors and tree as they do bare.

use std::fs;
use std::time::Duration;

use ancho_testkit::*;
use rustix::fs::{XattrFlags, getxattr, setxattr};

/// Chosen to take in seed 178, a rare one: it calls `rmdir` on a file in an unwritable folder.
const FIRST_SEED: usize = 150;
const SEEDS: usize = 50;
const STEPS: usize = 100;

/// Each call with its result, and then the tree as it is seen from outside.
fn transcript(t: &Scene, launcher: &str, first_seed: usize) -> String {
    let folder = t.mkdir("play");
    let calls = t.sh(&format!(
        "exec {launcher} $CALLS {first_seed} {SEEDS} {STEPS}"
    ));
    let calls = calls.timeout(Duration::from_secs(300));
    let calls = calls.current_dir(&folder).succeeds();
    assert_eq!(calls.lines().count(), SEEDS * STEPS);
    let tree = t.command("$CALLS").current_dir(&folder).succeeds();
    fs::remove_dir_all(folder).unwrap();
    calls + &tree
}

fn assert_same_as_bare(t: &Scene, flags: &str) {
    t.define("CALLS", compile("calls", include_str!("calls.c")).display());
    let mut successes = 0;
    for first_seed in (0..crate::effort()).map(|batch| FIRST_SEED + batch * SEEDS) {
        let bare = transcript(t, "", first_seed);
        successes += bare.matches("-> ok").count();
        let confined = transcript(t, &format!("$RUN {flags} --"), first_seed);
        let pairs = bare.lines().zip(confined.lines());
        let differences: Vec<_> = pairs.filter(|(bare, ours)| bare != ours).take(20).collect();
        assert!(differences.is_empty(), "(bare, confined): {differences:#?}");
        assert_eq!(bare.lines().count(), confined.lines().count());
    }
    // Calls that nearly all fail would compare little. One batch alone can fall a little short.
    let calls = crate::effort() * SEEDS * STEPS;
    assert!(successes > calls / 5, "only {successes} of {calls} worked");
}

#[apply(each_engine)]
fn granted_calls_behave_as_they_do_bare(t: &Scene) {
    assert_same_as_bare(t, "-w $W");
}

/// The pattern matches nothing here, but sends the calls to the agent under every engine.
fn a_pattern_changes_nothing_else(t: &Scene) {
    assert_same_as_bare(t, "-w $W --deny '**/.env'");
}
variants!(a_pattern_changes_nothing_else:
    view = Variant::VIEW, agent = Variant::AGENT, lean = Variant::LEAN);

/// `cp` asks for the size of the list, and of each value, before it reads them.
#[apply(each_engine)]
fn a_copy_keeps_its_extended_attributes(t: &Scene) {
    setxattr(t.put("file", ""), "user.x", b"value", XattrFlags::empty()).unwrap();
    t.run("-w $W --deny **/.env -- cp -a file copy").succeeds();
    let mut value = [0; 16];
    let length = getxattr(t.path("copy"), "user.x", &mut value[..]).unwrap();
    assert_eq!(&value[..length], b"value");
}
