//! Exit statuses, signals, time limits, and that nothing outlives the run.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use crate::support::*;

/// Leaves a process in a session of its own, whose parent is gone, and says so once it runs.
const DAEMON: &str = "(setsid $ACT linger $W &) | head -1 >/dev/null; (setsid $ACT linger $W &)";

#[track_caller]
fn assert_nothing_is_left(t: &Scene) {
    let left: Vec<_> = processes_of(t)
        .into_iter()
        .map(|p| p.command_line)
        .collect();
    assert!(left.is_empty(), "{left:?}");
}

#[apply(each_engine_and_lean)]
fn the_exit_status_is_the_programs(t: &Scene) {
    for code in [0, 1, 42, 255] {
        let output = t.run_sh("", &format!("exit {code}")).exits(code);
        assert_eq!((&*output.stdout, &*output.stderr), ("", ""));
    }
}

#[apply(each_engine_and_lean)]
fn death_by_signal_is_128_plus_its_number(t: &Scene) {
    for signal in [1, 6, 9, 13, 15] {
        let script = format!("$RUN -- sh -c 'kill -{signal} $$; sleep 9'; echo $?");
        assert_eq!(t.sh(&script).succeeds(), format!("{}\n", 128 + signal));
    }
}

#[apply(each_engine_and_lean)]
fn a_missing_program_is_127(t: &Scene) {
    t.run("-- no-such-program")
        .exits(127)
        .complains("no-such-program");
    t.run("-- ./absent").exits(127).complains("absent");
}

#[apply(each_engine_and_lean)]
fn a_program_that_cannot_be_executed_is_126(t: &Scene) {
    t.put("text", "echo ran\n");
    t.put_program("damaged", b"\x7fELF\x02\x01\x01\0\0\0\0");
    t.mkdir("folder");
    for program in ["text", "damaged", "folder"] {
        t.run(&format!("-r . -- ./{program}"))
            .exits(126)
            .complains(program);
    }
}

#[apply(each_engine)]
fn a_missing_interpreter_is_named(t: &Scene) {
    t.put_program("script", "#!/no/such/interpreter\n");
    let output = t.run("-- ./script").output();
    assert!(matches!(output.code(), Some(126 | 127)), "{output}");
    output.complains("/no/such/interpreter");
}

#[apply(each_engine_and_lean)]
fn signals_sent_to_ancho_reach_the_program(t: &Scene) {
    for signal in [
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::USR1,
        Signal::TERM,
    ] {
        let script = format!(
            "sleep 60 & trap 'kill -9 $!; echo caught; exit 7' {}; echo ready; wait",
            signal.as_raw()
        );
        let mut run = t.run_sh("", &script).spawn();
        run.read_line();
        run.signal(signal);
        let output = run.wait();
        assert_eq!(
            (output.code(), &*output.stdout),
            (Some(7), "caught\n"),
            "{signal:?}"
        );
    }
}

#[apply(each_engine_and_lean)]
fn signal_dispositions_are_inherited_as_they_are(t: &Scene) {
    for traps in ["", "trap '' HUP PIPE;"] {
        let show = "perl -e 'print map { $SIG{$_} // q(-) } qw(HUP INT PIPE TERM CHLD TSTP TTOU)'";
        let confined = t.sh(&format!("{traps} $RUN -- {show}")).succeeds();
        assert_eq!(confined, t.sh(&format!("{traps} {show}")).succeeds());
    }
}

#[apply(each_engine_and_lean)]
fn a_closed_pipe_ends_the_writer_quietly(t: &Scene) {
    let output = t.sh("{ $RUN -- yes; echo $? >&2; } | head -1").exits(0);
    assert_eq!((&*output.stdout, &*output.stderr), ("y\n", "141\n"));
}

#[apply(each_engine_and_lean)]
fn a_timeout_is_124_and_ends_everything(t: &Scene) {
    add_probe(t);
    let script = format!("trap '' TERM INT HUP; {DAEMON}; $ACT linger $W");
    t.run_sh("-r $ACT --timeout 1s", &script)
        .timeout(Duration::from_secs(30))
        .exits(124);
    assert_nothing_is_left(t);
    t.run_sh("--timeout 1h", "exit 3").exits(3);
}

#[apply(each_engine_and_lean)]
fn daemons_end_with_the_program(t: &Scene) {
    add_probe(t);
    t.run_sh("-r $ACT", DAEMON)
        .timeout(Duration::from_secs(30))
        .succeeds();
    assert_nothing_is_left(t);
}

#[apply(each_engine_and_lean)]
fn a_process_that_keeps_forking_ends_with_the_program(t: &Scene) {
    let hop = "my $end = time + 60; fork and exit; while (time < $end) { fork and exit }";
    let run = t.run_sh("", &format!("perl -e '{hop}' $W; sleep 0.2"));
    run.timeout(Duration::from_secs(15)).succeeds();
    assert_nothing_is_left(t);
}

#[apply(each_engine_and_lean)]
fn orphans_are_reaped_while_the_program_runs(t: &Scene) {
    let script = "orphan=$(sh -c 'true & echo $!'); while kill -0 $orphan; do sleep 0.02; done";
    t.run_sh("", script)
        .timeout(Duration::from_secs(30))
        .succeeds();
}

#[apply(each_engine_and_root)]
fn killing_ancho_ends_everything(t: &Scene) {
    add_probe(t);
    let mut run = t.run_sh("-r $ACT", &format!("{DAEMON}; sleep 60")).spawn();
    run.read_line();
    assert!(processes_of(t).iter().any(|process| process.name == "act"));
    run.signal(Signal::KILL);
    let output = run.wait_at_most(Duration::from_secs(15));
    assert_eq!(output.status.signal(), Some(Signal::KILL.as_raw()));
    eventually("every descendant is gone", || processes_of(t).is_empty());
}

#[apply(each_engine_and_lean)]
fn killing_anchos_process_group_ends_everything(t: &Scene) {
    add_probe(t);
    let mut run = t.run_sh("-r $ACT", &format!("{DAEMON}; sleep 60")).spawn();
    run.read_line();
    drop(run);
    eventually("every descendant is gone", || processes_of(t).is_empty());
}
