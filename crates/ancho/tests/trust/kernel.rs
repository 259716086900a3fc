//! Random sequences of granted calls give the same results, errors and tree as they do bare. They
//! still do among signals, while files are replaced from outside, and with awkward streams.

use std::time::Duration;
use std::{fs, thread};

use ancho_testkit::*;
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::streams::{closed_pipe, pipe, read_slowly, start, status};

/// Chosen to take in seed 178, a rare one: it calls `rmdir` on a file in an unwritable folder.
const FIRST_SEED: usize = 150;
const SEEDS: usize = 25;
const STEPS: usize = 100;

const PLAIN: &str = "-w $W";
/// The pattern matches nothing here, but sends the calls to the agent under every engine.
const DELEGATED: &str = "-w $W --deny '**/.env'";

/// The command that plays `SEEDS` seeds in `play`. `launcher` goes before it, and `mode` after it.
fn calls(t: &Scene, launcher: &str, first_seed: usize, mode: &str) -> Cmd {
    t.define("CALLS", compile("calls", include_str!("calls.c")).display());
    let line = format!("exec {launcher} $CALLS {first_seed} {SEEDS} {STEPS} {mode}");
    let command = t.sh(&line).current_dir(t.mkdir("play"));
    command.timeout(Duration::from_secs(300))
}

/// Describes what the calls left, as it is seen from outside, and removes it.
fn take_tree(t: &Scene) -> String {
    let tree = t.command("$CALLS").current_dir(t.path("play")).succeeds();
    fs::remove_dir_all(t.path("play")).unwrap();
    tree
}

/// Asserts that `play` gives the same transcript and tree bare and under each of `policies`. It
/// gets the launcher, which is empty for the bare run, and the first seed of a batch.
fn assert_same_as_bare(t: &Scene, policies: &[&str], play: impl Fn(&str, usize) -> String) {
    for first_seed in (0..crate::effort()).map(|batch| FIRST_SEED + 2 * batch * SEEDS) {
        let bare = play("", first_seed) + &take_tree(t);
        for flags in policies {
            let confined = play(&format!("$RUN {flags} --"), first_seed) + &take_tree(t);
            let pairs = bare.lines().zip(confined.lines());
            let differences: Vec<_> = pairs.filter(|(bare, ours)| bare != ours).take(10).collect();
            assert!(
                differences.is_empty(),
                "{flags}: (bare, confined): {differences:#?}"
            );
            assert_eq!(bare.lines().count(), confined.lines().count());
        }
    }
}

/// Calls that nearly all fail would compare little.
#[track_caller]
fn assert_complete(transcript: &str, batches: usize) {
    let (calls, successes) = (batches * SEEDS * STEPS, transcript.matches("-> ok").count());
    assert_eq!(transcript.lines().count(), calls);
    assert!(successes > calls / 6, "only {successes} of {calls} worked");
}

#[apply(each_engine_and_lean)]
fn granted_calls_behave_as_they_do_bare(t: &Scene) {
    assert_same_as_bare(t, &[PLAIN, DELEGATED], |launcher, first_seed| {
        let batches = [first_seed, first_seed + SEEDS];
        let transcript = batches
            .map(|seed| calls(t, launcher, seed, "").succeeds())
            .concat();
        assert_complete(&transcript, 2);
        transcript
    });
}

#[apply(each_engine_and_lean)]
fn a_storm_of_signals_changes_nothing(t: &Scene) {
    assert_same_as_bare(t, &[PLAIN, DELEGATED], |launcher, first_seed| {
        let output = calls(t, launcher, first_seed, "storm").exits(0);
        let signals: usize = output.stderr.trim().parse().unwrap();
        assert!(signals > SEEDS, "only {signals} signals arrived");
        assert_complete(&output.stdout, 1);
        output.stdout
    });
}

/// The first is in a writable folder. The others are granted read-only, by name.
const SAVED: [&str; 3] = ["$W/writable", "$W/protected", "$O/named"];

/// Saves each file as an editor does, by renaming a new one over it.
fn save(t: &Scene, version: usize) {
    for name in SAVED.iter().rev() {
        let new = t.put(&format!("{name}.new"), format!("{version}\n"));
        fs::rename(new, t.path(name)).unwrap();
    }
}

/// Runs `command`, and saves the files again and again until it ends.
fn among_saves(t: &Scene, command: Cmd) -> Output {
    save(t, 1);
    let running = command.spawn();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| running.wait());
        for version in (2..).take_while(|_| !waiter.is_finished()) {
            save(t, version);
            // This only leaves the program some of the processor.
            thread::sleep(Duration::from_millis(1));
        }
        waiter.join().unwrap()
    })
}

#[apply(each_engine)]
fn a_save_does_not_fail_a_start(t: &Scene) {
    let run = "$RUN -w $W -r $W/protected -r $O/named -- cat $W/protected $O/named";
    let script = format!("for run in $(seq 100); do {run} || exit; done");
    let output = among_saves(t, t.sh(&script));
    assert!(output.status.success(), "{output}");
    assert_eq!(output.stdout.lines().count(), 200);
}

#[apply(each_engine)]
fn saves_from_outside_are_seen_and_lift_no_protection(t: &Scene) {
    let policies = [PLAIN, DELEGATED].map(|flags| format!("{flags} -r $W/protected -r $O/named"));
    let policies = policies.each_ref().map(String::as_str);
    assert_same_as_bare(t, &policies, |launcher, first_seed| {
        let mode = format!("saves {}", SAVED.join(" "));
        let output = among_saves(t, calls(t, launcher, first_seed, &mode));
        assert!(output.status.success(), "{output}");
        let opened_for_writing: usize = output.stderr.trim().parse().unwrap();
        assert_eq!(opened_for_writing > 0, launcher.is_empty(), "{launcher}");
        assert!(!launcher.is_empty() || !output.stdout.contains("stale"));
        assert_complete(&output.stdout, 1);
        output.stdout
    });
}

#[apply(each_engine_and_lean)]
fn two_runs_share_a_slow_pipe(t: &Scene) {
    assert_same_as_bare(t, &[PLAIN], |launcher, first_seed| {
        let (reader, writer) = pipe(t);
        let batches = [first_seed, first_seed + SEEDS];
        let runs = batches.map(|seed| start(calls(t, launcher, seed, ""), &writer));
        drop(writer);
        let mixed = read_slowly(reader);
        assert_eq!(runs.map(|mut run| status(&mut run)), [0, 0]);
        assert_complete(&mixed, 2);
        // The sort is stable, so the lines of each seed keep the order in which they arrived.
        let mut lines: Vec<&str> = mixed.split_inclusive('\n').collect();
        lines.sort_by_key(|line| line.split('.').next());
        lines.concat()
    });
}

/// The tree shows that the program got no further than its first line.
#[apply(each_engine_and_lean)]
fn a_closed_pipe_stops_the_calls_at_the_same_point(t: &Scene) {
    assert_same_as_bare(t, &[PLAIN, DELEGATED], |launcher, first_seed| {
        let mut run = start(calls(t, launcher, first_seed, ""), &closed_pipe(t));
        assert_eq!(status(&mut run), 141);
        String::new()
    });
}

/// `cp` asks for the size of the list, and of each value, before it reads them.
#[apply(each_engine)]
fn a_copy_keeps_its_extended_attributes(t: &Scene) {
    setxattr(t.put("file", ""), "user.x", b"value", XattrFlags::empty()).unwrap();
    t.run("-w $W --deny **/.env -- cp -a file copy").succeeds();
    let mut value = [0; 16];
    let length = getxattr(t.path("copy"), "user.x", &mut value[..]).unwrap();
    assert_eq!(&value[..length], b"value");
}
