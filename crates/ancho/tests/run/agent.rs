//! The agent acts as the caller would, holds nobody up, and takes the sandbox with it if it dies.

use std::time::Duration;

use rustix::process::{Pid, kill_process};

use crate::support::*;

/// The pattern sends calls to the agent under every engine.
const DELEGATED: &str = "-w $W --deny **/.env";

#[apply(each_engine_and_lean)]
fn each_caller_has_its_own_umask_and_working_directory(t: &Scene) {
    let script = "mkdir a b; (cd a; umask 077; for i in $(seq 50); do : >$i; done; mkdir d) &
        (cd b; umask 002; for i in $(seq 50); do : >$i; done; mkdir d); wait";
    t.run_sh(DELEGATED, script).succeeds();
    let modes = t
        .sh("find a b -mindepth 1 -printf '%h %m\\n' | sort | uniq -c | xargs")
        .succeeds();
    assert_eq!(modes, "50 a 600 1 a 700 50 b 664 1 b 775\n");
}

#[apply(each_engine)]
fn proc_self_is_the_caller(t: &Scene) {
    link(t, "/proc/self", "me");
    let script =
        "cat /proc/self/comm /proc/thread-self/comm me/comm; readlink /proc/self/exe /proc/self/cwd
        read pid rest </proc/self/stat; test $pid = $$ && cat /dev/fd/0";
    let seen = t.run_sh(DELEGATED, script).input("input").succeeds();
    assert_eq!(seen, t.sh(script).input("input").succeeds());
}

#[apply(each_engine_and_lean)]
fn ordinary_errors_are_the_kernels(t: &Scene) {
    let long = format!("stat {}", "n".repeat(300));
    let acts = [
        "read absent",
        "read file/below",
        "read file/",
        "read loop",
        "write dir",
        "create file",
        "create link",
        "create dangling",
        "create absent/new",
        "create new/",
        "list file",
        "mkdir dir",
        "mkdir dangling",
        "mkdir made/",
        "rmdir dir",
        "rmdir file",
        "rmdir empty/.",
        "rmdir door",
        "rmdir door/",
        "unlink dir",
        "unlink file/",
        "unlink absent",
        "rename dir dir/sub",
        "rename file dir",
        "rename empty file",
        "rename empty dir",
        "rename absent new",
        "rename file file",
        "rename . new",
        "link dir new",
        "link file link",
        "readlink file",
        "lstat door/",
        "stat dangling",
        "lstat dangling",
        "chdir file",
        "exec ./file",
        "exec ./dir",
        "truncate dir",
        "getxattr dir",
        "symlink file link",
        "read_at dir ../file",
        &long,
    ];
    add_probe(t);
    let answers = |probe: Cmd| {
        reset(t);
        for (target, name) in [("loop", "loop"), ("absent", "dangling"), ("empty", "door")] {
            link(t, target, name);
        }
        probe.input(acts.join("\n") + "\n").succeeds()
    };
    let outside = answers(t.command("$ACT"));
    let inside = answers(t.run(&format!("{DELEGATED} -- $ACT")));
    let mut differences: Vec<_> = acts
        .iter()
        .zip(outside.lines().zip(inside.lines()))
        .collect();
    assert_eq!(differences.len(), acts.len());
    differences.retain(|(_, (outside, inside))| outside != inside);
    assert!(
        differences.is_empty(),
        "(act, (outside, inside)): {differences:?}"
    );
}

#[apply(each_engine_and_lean)]
fn a_program_can_be_run_as_soon_as_it_is_written(t: &Scene) {
    let script = "set -e; for i in $(seq 50); do cp /bin/true $i; ./$i; done";
    t.run_sh("-w $W", script).succeeds();
}

#[apply(each_engine_and_lean)]
fn blocked_calls_hold_up_nobody_else(t: &Scene) {
    // Each reader says that it is about to open its FIFO, and no writer comes until all have.
    let script = "for i in $(seq 40); do mkfifo fifo$i; { : >ready$i; cat <fifo$i; } & done
        for i in $(seq 40); do until [ -e ready$i ]; do sleep 0.01; done; done
        for i in $(seq 40); do echo x >fifo$i; done; wait";
    assert_eq!(t.run_sh(DELEGATED, script).succeeds(), "x\n".repeat(40));
}

#[apply(each_engine_and_lean)]
fn a_blocked_call_can_be_interrupted(t: &Scene) {
    let program = "$SIG{ALRM} = sub { print 'interrupted'; exit }; alarm 1; open F, '<', 'fifo'";
    t.command("mkfifo fifo").succeeds();
    let run = t.run(&format!("{DELEGATED} -- perl -e")).arg(program);
    assert_eq!(
        run.timeout(Duration::from_secs(20)).succeeds(),
        "interrupted"
    );
}

#[apply(each_engine_and_lean)]
fn a_program_that_makes_itself_undumpable_keeps_its_grants_and_gains_nothing(t: &Scene) {
    reset(t);
    t.put(".env", "");
    let mut session = Session::start(t, DELEGATED);
    assert!(session.can("undumpable"));
    for act in [
        "read file",
        "stat dir/inner",
        "chmod file",
        "fchmod file",
        "create new",
        "chdir dir",
        "read inner",
    ] {
        assert_eq!(session.attempt(act), "ok", "{act}");
    }
    for act in ["read $W/.env", "read $O/file", "chmod $O/file"] {
        assert!(!session.can(act), "{act}");
    }
}

#[apply(each_engine_and_lean)]
fn the_sandbox_dies_with_any_process_of_anchos(t: &Scene) {
    t.put(".env", "secret\n");
    t.put("$O/file", "secret\n");
    let before = snapshot(&t.o);
    let program = "$| = 1; print qq(ready\\n); my $end = time + 60;
        while (time < $end) { for (@ARGV) { chmod 0777, $_; open F, '<', $_ and print <F> } }";
    for victim in 0.. {
        let flags = format!("{DELEGATED} -- perl -e");
        let mut run = t
            .run(&flags)
            .arg(program)
            .args([t.path(".env"), t.path("$O/file")])
            .spawn();
        assert_eq!(run.read_line(), "ready");
        let mut own = Process::family(run.pid());
        // The witness only notes which signals the group got, and the janitor only removes a folder.
        let harmless = ["perl", "signal-witness", "sandbox-janitor"];
        own.retain(|process| !harmless.contains(&&*process.name));
        let Some(process) = own.get(victim) else {
            break;
        };
        kill_process(Pid::from_raw(process.pid as i32).unwrap(), Signal::KILL).unwrap();
        let output = run.wait_at_most(Duration::from_secs(20));
        assert!(
            !output.status.success() && output.stdout.is_empty(),
            "{output}"
        );
        assert_eq!(snapshot(&t.o), before);
        eventually("every descendant is gone", || processes_of(t).is_empty());
    }
}

#[apply(each_engine_and_root)]
fn the_program_cannot_reach_anchos_own_processes(t: &Scene) {
    let mut session = Session::start(t, DELEGATED);
    let mut own = Process::family(session.probe.pid());
    own.retain(|process| process.name != "act");
    // A view has its own numbering, which is the last that a process's status lists.
    let innermost_id = |process: &Process| {
        let status = t.read(&format!("/proc/{}/status", process.pid));
        let ids = status
            .lines()
            .find(|line| line.starts_with("NSpid:"))
            .unwrap();
        ids.rsplit('\t').next().unwrap().to_owned()
    };
    for pid in own.iter().map(innermost_id) {
        let acts = [
            "trace @",
            "open_for_writing /proc/@/mem",
            "read /proc/@/environ",
            "readlink /proc/@/fd/0",
        ];
        for act in at(&pid, &acts) {
            assert!(!session.can(&act), "{act}");
        }
    }
}
