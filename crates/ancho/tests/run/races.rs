//! Changing what a request means while it is being decided wins no round.

use std::time::Duration;

use crate::support::*;

/// Outside a sandbox the probe stops at its first win, long before this.
const ROUNDS_TO_WIN: u64 = 50_000_000;

/// `$W/o/file` is allowed. `$W/d/file` is denied, which only the agent can enforce. `$O/file` is hidden.
const FLAGS: &str = "-w $W --deny $W/d/*";

fn prepare(t: &Scene) {
    t.define(
        "RACE",
        compile("race", include_str!("probes/race.c")).display(),
    );
    t.put("$W/o/file", "public");
    t.put("$W/d/file", "secret");
    t.put("$O/file", "secret and hidden");
}

/// Plays the race in a sandbox, where it must never be won, and then outside, where it must be.
#[track_caller]
fn assert_never_won(t: &Scene, flags: &str, kind: &str, paths: &str) {
    let play = |probe: Cmd| -> Vec<u64> {
        let counts = probe.timeout(Duration::from_secs(300)).succeeds();
        counts
            .split_whitespace()
            .map(|count| count.parse().unwrap())
            .collect()
    };
    let forbidden = || (snapshot(&t.o), snapshot(&t.path("d")));
    // An open costs ten stops under ptrace.
    let is_traced = t.variant.flags.contains(&"ptrace");
    let rounds = ancho_testkit::race_rounds(if is_traced { 5_000 } else { 20_000 });
    let before = forbidden();
    let inside = play(t.run(&format!("{flags} -- $RACE {kind} {rounds} {paths}")));
    let [won, served, refused] = inside[..] else {
        panic!("{inside:?}")
    };
    assert_eq!((won, served + refused), (0, rounds));
    assert_eq!(forbidden(), before);
    assert!(
        served > 0 && refused > 0,
        "nothing was contested: {inside:?}"
    );

    let outside = play(t.command(&format!("$RACE {kind} {ROUNDS_TO_WIN} {paths}")));
    assert_eq!(outside[0], 1, "the race cannot be won even outside");
}

/// Keeps exchanging each pair of paths until dropped.
fn exchanger(t: &Scene, pairs: &str) -> Running {
    let mut exchanger = t.command(&format!("$RACE exchange 0 {pairs}")).spawn();
    exchanger.read_line();
    exchanger
}

#[apply(each_engine)]
fn a_second_thread_rewrites_the_path(t: &Scene) {
    prepare(t);
    assert_never_won(t, FLAGS, "rewrite", "../w/o/file ../w/d/file .././o/file");
}

#[apply(each_engine)]
fn a_symlink_is_swapped_in(t: &Scene) {
    prepare(t);
    t.put("folder/file", "public");
    t.put("leaf", "public");
    link(t, "$O", "to-hidden");
    link(t, "d/file", "to-denied");
    let _exchanger = exchanger(t, "folder to-hidden leaf to-denied");
    assert_never_won(t, FLAGS, "swap", "folder/file leaf");
}

/// With no denial, only the agent engine delegates an open that reads.
fn a_symlink_is_swapped_in_under_a_plain_grant(t: &Scene) {
    prepare(t);
    t.put("folder/file", "public");
    link(t, "$O", "to-hidden");
    let _exchanger = exchanger(t, "folder to-hidden");
    assert_never_won(t, "-w $W", "swap", "folder/file $W/folder/file");
}
variants!(a_symlink_is_swapped_in_under_a_plain_grant: agent = Variant::AGENT);

#[apply(each_engine)]
fn a_folder_is_renamed_upward_during_a_lookup(t: &Scene) {
    prepare(t);
    t.mkdir("upper");
    t.mkdir("a/lower");
    // From `a/lower`, this leads to `$W/o/file`. From `upper`, it leads to `$O/file`.
    let _exchanger = exchanger(t, "a/lower upper");
    assert_never_won(t, FLAGS, "move", "a/lower ../../o/file");
}

#[apply(each_engine)]
fn a_descriptor_is_replaced_by_dup2(t: &Scene) {
    prepare(t);
    let flags = "-w $W --grant $W/d=+lookup,+read,+stat,+write,+append";
    assert_never_won(t, flags, "replace", "o/file d/file");
}
