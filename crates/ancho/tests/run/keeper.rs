//! The start and the end of a run: early signals, what is left running, and ancho's own processes.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use rustix::process::{Pid, kill_process, kill_process_group};

use crate::support::*;

/// Runs until it is killed, with a child that does too. `$W` marks both.
const LINGER: &str = "-- perl -e '$| = 1; fork or sleep; print qq(ready\\n); sleep' $W";

fn send(process: &Process, signal: Signal) {
    let _ = kill_process(Pid::from_raw(process.pid as i32).unwrap(), signal);
}

/// Starts [`LINGER`], and returns ancho's own processes too, ancho first.
fn linger(t: &Scene, flags: &str) -> (Running, Vec<Process>) {
    let mut run = t.run(&format!("{flags} {LINGER}")).spawn();
    assert_eq!(run.read_line(), "ready");
    let mut own = Process::family(run.pid());
    own.retain(|process| process.name != "perl");
    (run, own)
}

fn keeper_among(own: &[Process]) -> &Process {
    let keeper = own.iter().find(|process| process.name == "sandbox-keeper");
    keeper.expect("the run has a keeper")
}

#[apply(each_engine_and_lean)]
fn what_is_still_running_gets_to_finish(t: &Scene) {
    // The writer goes on only once the program has been reaped.
    let script = "(while kill -0 $$ 2>/dev/null; do :; done; echo result >log) &";
    let output = t.run_sh("-w .", script).exits(0);
    assert_eq!((&*t.read("log"), &*output.stderr), ("result\n", ""));

    t.run("-w . -- bash -c 'exec > >(tee teed); echo result'")
        .succeeds();
    assert_eq!(t.read("teed"), "result\n");
}

#[apply(each_engine_and_lean)]
fn what_has_to_be_killed_is_named(t: &Scene) {
    let script = "(perl -e '$| = 1; print qq(up\\n); sleep' $W &) | head -1; exit 3";
    let output = t.run_sh("--report $O/report", script).exits(3);
    output.complains("killed what the program left running: [\"perl\"]");
    let report: serde_json::Value = serde_json::from_str(&t.read("$O/report")).unwrap();
    assert_eq!(report["killed"], serde_json::json!(["perl"]));
    assert!(processes_of(t).is_empty());
}

#[apply(each_engine_and_lean)]
fn the_sandbox_ends_when_ancho_and_its_keeper_are_killed_together(t: &Scene) {
    let (_run, own) = linger(t, "");
    // Both are stopped first, so that neither can act on the other's death.
    for signal in [Signal::STOP, Signal::KILL] {
        send(keeper_among(&own), signal);
        send(&own[0], signal);
    }
    eventually("every descendant is gone", || processes_of(t).is_empty());
}

#[apply(each_engine_and_lean)]
fn sigterm_to_every_process_of_anchos_ends_the_program(t: &Scene) {
    let (run, own) = linger(t, "");
    // ancho is last, so that it finds the signal in its witness, as if the group had been sent it.
    for process in own.iter().rev() {
        send(process, Signal::TERM);
    }
    assert_eq!(run.wait().code(), Some(143));
}

#[apply(each_engine_and_lean)]
fn a_stopped_keeper_still_enforces_the_timeout(t: &Scene) {
    let timeout = scaled(Duration::from_secs(3)).as_secs();
    let (run, own) = linger(t, &format!("--timeout {timeout}s"));
    send(keeper_among(&own), Signal::STOP);
    assert_eq!(run.wait().code(), Some(124));
    assert!(processes_of(t).is_empty());
}

#[apply(each_engine_and_lean)]
fn a_signal_from_before_the_start_is_there_when_the_program_begins(t: &Scene) {
    let with_pending = "perl -MPOSIX -e \
        'sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGINT, SIGTERM)); kill $_, $$ for 2, 15; exec @ARGV'";
    let show = "grep ShdPnd /proc/self/status";
    let outside = t.sh(&format!("{with_pending} {show}")).succeeds();
    assert_eq!(outside, "ShdPnd:\t0000000000004002\n");
    let inside = t.sh(&format!("{with_pending} $RUN -- {show}")).succeeds();
    assert_eq!(inside, outside);
}

#[apply(each_engine_and_lean)]
fn a_signal_for_the_group_is_not_passed_on_as_well(t: &Scene) {
    let program = "$| = 1; $SIG{USR1} = sub { print qq(usr1\\n) }; $SIG{WINCH} = sub { exit 7 };
        print qq(ready\\n); select undef, undef, undef, 0.01 while 1";
    let mut run = t.run("-- perl -e").arg(program).spawn();
    assert_eq!(run.read_line(), "ready");
    kill_process_group(Pid::from_raw(run.pid() as i32).unwrap(), Signal::USR1).unwrap();
    assert_eq!(run.read_line(), "usr1");
    // ancho passes signals on in the order of their numbers, and this one comes later.
    run.signal(Signal::WINCH);
    let output = run.wait();
    assert_eq!((output.code(), &*output.stdout), (Some(7), ""));
}

fn a_view_shows_none_of_the_hosts_sockets_or_mounts(t: &Scene) {
    let _unix = UnixListener::bind(t.path("$O/host-socket")).unwrap();
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("0100007F:{:04X}", tcp.local_addr().unwrap().port());
    let show = "cat /proc/net/tcp /proc/net/unix /proc/self/mountinfo";
    let outside = t.command(show).succeeds();
    for mark in [&*address, "host-socket", " /sys "] {
        assert!(outside.contains(mark), "{mark}");
        for flags in ["", "--loopback"] {
            let inside = t.run(&format!("{flags} -- {show}")).succeeds();
            assert!(!inside.contains(mark), "{inside}");
        }
    }
}
variants!(a_view_shows_none_of_the_hosts_sockets_or_mounts: view = Variant::VIEW);

fn a_traced_view_gets_descriptors_where_pidfd_getfd_is_refused(t: &Scene) {
    let source = "#include <errno.h>
        #include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int main(int count, char **arguments) {
            struct sock_filter code[] = {
                BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_pidfd_getfd, 0, 1),
                BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
                BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
            };
            struct sock_fprog filter = {4, code};
            return count < 2 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
                prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execv(arguments[1], arguments + 1);
        }";
    t.define("REFUSE", compile("refuse-getfd", source).display());
    t.put("file", "content");
    let run = "$REFUSE $ANCHO run --engine view --intercept ptrace -r . --deny ./other -- cat file";
    assert_eq!(t.command(run).succeeds(), "content");
}
variants!(a_traced_view_gets_descriptors_where_pidfd_getfd_is_refused: view = Variant::VIEW);

#[test]
fn the_helpers_variable_alone_runs_nothing() {
    let t = scene!();
    let run = t.run("-w . -- touch made").env("ANCHO_HELPER", "0");
    run.exits(1);
    assert!(!t.exists("made"));
}
