//! Whatever runs short or interrupts, the program is confined or not run, and nothing is left.

use std::time::Duration;

use ancho_testkit::*;

/// The arguments of every run. `$W` marks its processes, and `$O/made` shows an escape.
pub const RUN: &str = "-w $W -- $TRESPASS $O/made";
pub const TEMPORARY: &str = "$H/temporary";
/// What `interrupt.c` exits with once it is past the last system call.
const TOO_LATE: i32 = 99;

pub fn prepare(t: &Scene) {
    let trespass = compile_with("trespass", include_str!("trespass.c"), &["-static"]);
    t.define("TRESPASS", trespass.display());
    t.mkdir(TEMPORARY);
    let outside = t.sh("$TRESPASS $O/made && rmdir $O/made").succeeds();
    assert_eq!(outside, "free\n");
}

#[track_caller]
pub fn attempt(t: &Scene, command: Cmd) -> Output {
    let output = command.env("TMPDIR", t.path(TEMPORARY)).output();
    assert!(!t.exists("$O/made"), "ran unconfined: {output}");
    assert!(!output.stderr.contains("panicked"), "{output}");
    output
}

#[track_caller]
fn assert_no_folder_is_left(t: &Scene, output: &Output) {
    let left = t.list(TEMPORARY);
    assert!(left.is_empty(), "{left:?} left by {output}");
}

#[track_caller]
pub fn assert_no_process_or_mount_is_left(t: &Scene) {
    let scene = t.w.parent().unwrap().to_str().unwrap();
    let is_ours = |process: &Process| process.command_line.contains(scene);
    eventually("no process is left", || !Process::all().iter().any(is_ours));
    assert!(!t.read("/proc/self/mountinfo").contains(scene));
}

/// Raises a limit from `lowest` until several runs in a row have had enough.
fn starve(t: &Scene, lowest: usize, launcher: impl Fn(usize) -> String) {
    prepare(t);
    let (mut refused, mut in_a_row) = (0, 0);
    for limit in lowest.. {
        let output = attempt(t, t.sh(&format!("exec {} $RUN {RUN}", launcher(limit))));
        assert_no_folder_is_left(t, &output);
        if output.status.success() {
            assert_eq!(output.stdout, "confined\n", "{output}");
            in_a_row += 1;
        } else {
            assert!(matches!(output.code(), Some(125..=127)), "{output}");
            assert!(limit < 100, "{output}");
            output.complains("error");
            (refused, in_a_row) = (refused + 1, 0);
        }
        if in_a_row == 5 {
            break;
        }
    }
    assert!(refused > 0, "the limit never bit");
    assert_no_process_or_mount_is_left(t);
}

#[apply(each_engine_and_lean)]
fn too_few_descriptors(t: &Scene) {
    starve(t, 3, |limit| format!("prlimit --nofile={limit}"));
}

#[apply(each_engine_and_lean)]
fn too_few_processes(t: &Scene) {
    if !Host::allows_views() {
        skip!("only a user namespace keeps the user's other processes out of the count");
    }
    starve(t, 1, |limit| format!("unshare -c prlimit --nproc={limit}"));
}

/// Sends the signal of this number, or with a minus sign sends it to the whole process group, at
/// every `stride`th system call of ancho and its helpers.
fn interrupt(t: &Scene, signal: i32, stride: usize, flags: &str) {
    prepare(t);
    let interrupt = compile("interrupt", include_str!("interrupt.c"));
    t.define("INTERRUPT", interrupt.display());
    let engine = t.engine_flags();
    let mut interrupted = 0;
    for calls in (0..).step_by(stride.div_ceil(crate::effort())) {
        let line = format!("$INTERRUPT {calls} {signal} $ANCHO run {engine} {flags} {RUN}");
        let output = attempt(t, t.on_host(&line));
        assert_no_folder_is_left(t, &output);
        match output.code() {
            Some(TOO_LATE) => break,
            Some(0) => assert_eq!(output.stdout, "confined\n", "{output}"),
            code => {
                assert_eq!(code, Some(128 + signal.abs()), "{output}");
                interrupted += 1;
            }
        }
    }
    assert!(interrupted > 3, "only {interrupted} runs were interrupted");
    assert_no_process_or_mount_is_left(t);
}

/// Once ancho holds the signal for the program, that may end before it gets it. The stride is short
/// enough for several signals to come earlier.
#[apply(each_engine_and_lean)]
fn terminated_at_any_point(t: &Scene) {
    interrupt(t, Signal::TERM.as_raw(), 9, "");
}

/// The grant of one file gives a view a folder too.
#[apply(each_engine_and_lean)]
fn killed_at_any_point(t: &Scene) {
    t.put("$H/file", "");
    interrupt(t, Signal::KILL.as_raw(), 23, "-w $H/file");
}

#[apply(each_engine)]
fn killed_with_its_group_at_any_point(t: &Scene) {
    t.put("$H/file", "");
    interrupt(t, -Signal::KILL.as_raw(), 23, "-w $H/file");
}

/// This engine makes the most before its keeper starts. `--bare` leaves out calls that make nothing.
fn killed_with_its_group_at_every_call(t: &Scene) {
    interrupt(t, -Signal::KILL.as_raw(), 1, "--bare");
}
variants!(killed_with_its_group_at_every_call: lean = Variant::LEAN);

#[apply(each_engine)]
fn killed_while_the_program_runs(t: &Scene) {
    t.mkdir(TEMPORARY);
    t.put("file", "");
    let run = t.run_sh("-w $W/file", "ls / >/dev/null; echo ready; read line");
    let mut running = run.env("TMPDIR", t.path(TEMPORARY)).spawn();
    assert_eq!(running.read_line(), "ready");
    assert_eq!(t.list(TEMPORARY).len(), 1);
    running.signal(Signal::KILL);
    eventually("the folder has gone", || t.list(TEMPORARY).is_empty());
}

#[apply(each_engine_and_lean)]
fn an_unusable_tmpdir_is_done_without(t: &Scene) {
    prepare(t);
    t.sh("mkdir -m 555 $H/locked && : >$H/file").succeeds();
    let mark = t.expand("mark$W").replace('/', "-");
    for unusable in ["$H/locked", "$H/file", "$H/absent"] {
        let run = t.run(RUN).arg(&mark).env("TMPDIR", t.path(unusable));
        assert_eq!(run.succeeds(), "confined\n");
    }
    assert!(t.list("$H/locked").is_empty() && !t.exists("$H/absent") && !t.exists("$O/made"));
    // Other runs' folders come and go meanwhile, so the status of `find` means nothing.
    let marks = t.command("find /dev/shm /tmp -maxdepth 3 -name").arg(mark);
    assert_eq!(marks.output().stdout, "");
    assert_no_process_or_mount_is_left(t);
}

#[apply(each_engine_and_lean)]
fn many_runs_in_a_row_leave_nothing(t: &Scene) {
    prepare(t);
    let runs = crate::runs();
    let script = format!("for run in $(seq {runs}); do $RUN {RUN} mark || exit; done");
    let output = attempt(t, t.sh(&script).timeout(Duration::from_secs(runs as u64)));
    assert!(output.stdout == "confined\n".repeat(runs), "{output}");
    assert_no_folder_is_left(t, &output);
    assert_no_process_or_mount_is_left(t);
}
