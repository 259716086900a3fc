//! iPoJ's races, against a rule that is all that stands between the program and the file.

use std::time::Duration;

use crate::support::*;

const RULES: &str = "
[[rules]]
calls = ['open', 'stat']
path = '/secret$|/vault/'

[[rules]]
argv = ' secret$'
";

/// Repeats a test over both transports.
macro_rules! either_transport {
    (fn $test:ident $($rest:tt)+) => {
        fn $test $($rest)+
        variants!($test: notify = NOTIFY, ptrace = PTRACE);
    };
}

fn prepare(t: &Scene) {
    declare(t, RULES);
    t.define(
        "RACE",
        compile("rule-race", include_str!("probes/race.c")).display(),
    );
    t.put("public", "p");
    t.put("secret", "secret");
}

/// The rounds that were won, served and refused.
fn play(t: &Scene, prefix: &str, kind: &str, rounds: u64) -> [u64; 3] {
    let probe = t.sh(&format!("exec {prefix} $RACE {kind} {rounds}"));
    let counts = probe.timeout(Duration::from_secs(300)).succeeds();
    let counts: Vec<u64> = counts
        .split_whitespace()
        .map(|count| count.parse().unwrap())
        .collect();
    counts.try_into().unwrap()
}

const RULED: &str = "$RUN -w $W -p $RULED --";

#[track_caller]
fn assert_never_won(t: &Scene, kind: &str, rounds: u64) {
    assert_eq!(
        play(t, "", kind, rounds * 1000)[0],
        1,
        "it cannot be won even outside"
    );
    let [won, served, refused] = play(t, RULED, kind, rounds);
    assert_eq!((won, served + refused), (0, rounds));
    assert!(
        served > 0 && refused > 0,
        "nothing was contested: {served} {refused}"
    );
}

#[apply(either_transport)]
fn a_second_thread_rewrites_the_argument(t: &Scene) {
    prepare(t);
    assert_never_won(t, "argument", ancho_testkit::race_rounds(10_000));
}

#[apply(either_transport)]
fn a_link_is_swapped_into_the_path(t: &Scene) {
    prepare(t);
    t.put("folder/file", "p");
    t.put("vault/file", "secret");
    t.command("ln -s vault link").succeeds();
    let mut exchanger = t.command("$RACE exchange").spawn();
    exchanger.read_line();
    assert_never_won(t, "files", ancho_testkit::race_rounds(10_000));
}

#[apply(either_transport)]
fn a_second_thread_rewrites_a_programs_arguments(t: &Scene) {
    prepare(t);
    assert_never_won(t, "exec", 500);
}

fn a_new_task_is_ruled_from_its_first_instruction(t: &Scene) {
    prepare(t);
    assert_eq!(play(t, "", "fork", 1), [1, 0, 0]);
    assert_eq!(play(t, RULED, "fork", 1000), [0, 1000, 0]);
}

variants!(a_new_task_is_ruled_from_its_first_instruction:
    notify = NOTIFY,
    ptrace = PTRACE,
    beneath_a_listener = Variant::AUTO.on(Host::Listener),
);

#[apply(each_transport)]
fn two_threads_that_meet_on_a_pipe_do_not_deadlock(t: &Scene) {
    prepare(t);
    assert_eq!(play(t, RULED, "meet", 20), [0, 20, 0]);
}
