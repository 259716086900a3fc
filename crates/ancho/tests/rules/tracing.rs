//! `--intercept ptrace`. The tests of every engine run over it too.

use ancho_testkit::{Process, Signal};

use crate::support::*;

const BENEATH: Variant = Variant::AUTO.on(Host::Listener);

macro_rules! each_tracer {
    (fn $test:ident $($rest:tt)+) => {
        fn $test $($rest)+
        variants!($test: best = PTRACE, agent = Variant::PTRACE, beneath_a_listener = BENEATH);
    };
}

/// The listener above lets `openat` and `unlinkat` go on, and the kernel asks it before a tracer.
fn beneath_a_listener_the_promise_is_kept_by_ptrace(t: &Scene) {
    add_probe(t);
    t.put("secret", "");
    t.put("public", "");
    let calls = "openat:secret child:openat:secret unlinkat:secret";
    let output = t.run(&format!(
        "-w $W --deny secret -- $CALL openat:public {calls}"
    ));
    assert_eq!(output.succeeds(), "ok\nEACCES\nEACCES\nEACCES\n");
    assert_eq!(
        t.on_host(&format!("$CALL {calls}")).succeeds(),
        "ok\n".repeat(3)
    );
}

variants!(beneath_a_listener_the_promise_is_kept_by_ptrace:
    best = BENEATH,
    agent = Variant::AGENT.on(Host::Listener),
    asked_for = PTRACE.on(Host::Listener),
);

#[test]
fn beneath_a_listener_notify_is_refused_with_the_remedy() {
    let t = scene!(NOTIFY.on(Host::Listener));
    let output = t.run("-w $W -- touch ran").exits(125);
    output
        .complains("listener is already installed")
        .complains("ptrace");
    assert!(!t.exists("ran"));
}

#[test]
fn auto_prefers_a_listener() {
    // Only a listener leaves room for another tracer.
    let trace_me = |t: Scene| {
        add_probe(&t);
        t.run("-w $W -- $CALL child:trace-me").succeeds()
    };
    assert_eq!(trace_me(scene!(Variant::AGENT)), "ok\n");
    assert_eq!(trace_me(scene!(Variant::PTRACE)), "EPERM\n");
}

#[test]
fn a_call_that_nothing_selects_does_not_stop() {
    let t = scene!(PTRACE);
    let script = "i=0; while [ $((i += 1)) -lt 20000 ]; do umask 22; done
        while read -r name count; do [ $name = voluntary_ctxt_switches: ] && echo $count; done </proc/self/status; :";
    let stops: u32 = t.run_sh("", script).succeeds().trim().parse().unwrap();
    assert!(stops < 2000, "{stops} stops");
}

#[apply(each_tracer)]
fn the_sandbox_cannot_take_over_its_own_calls(t: &Scene) {
    declare(t, "[[rules]]\ncalls = 'open'\npath = 'secret$'");
    t.put("secret", "");
    assert_eq!(
        t.command("$CALL child:trace-me own-listener").succeeds(),
        "ok\nok\n"
    );
    let calls = "child:trace-me own-listener own-trace open:secret";
    assert_eq!(results(t, calls), ["EPERM", "EBUSY", "ok", "EPERM"]);
}

#[apply(each_tracer)]
fn a_child_that_will_not_wait_for_its_tracer_gains_nothing(t: &Scene) {
    declare(t, "[[rules]]\ncalls = 'unlink'\npath = 'kept$'");
    t.put("kept", "");
    let calls = format!("no-ppoll {}", "child:unlinkat:kept ".repeat(100));
    let outcomes = results(t, &calls);
    // Killed, or taken over before it ran.
    assert!(
        outcomes[1..]
            .iter()
            .all(|outcome| outcome == "ECHILD" || outcome == "EPERM"),
        "{outcomes:?}"
    );
    assert!(t.exists("kept"));
    work_outside(t, "no-ppoll child:unlinkat:kept");
}

#[apply(each_tracer)]
fn every_signal_reaches_the_program(t: &Scene) {
    let script = "import os, signal
got, wanted = [], sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
for number in wanted:
    signal.signal(number, lambda number, _: got.append(number))
    os.kill(os.getpid(), number)
print(got == wanted)";
    assert_eq!(t.run("-- python3 -c").arg(script).succeeds(), "True\n");
}

#[apply(each_tracer)]
fn a_child_stops_and_continues_and_a_thread_executes(t: &Scene) {
    let script = "import os, signal, threading, time
reader, writer = os.pipe()
child = os.fork()
if child == 0:
    os.kill(os.getpid(), signal.SIGSTOP)
    os.write(writer, b'x')
    threading.Thread(target=os.execv, args=('/bin/sh', ['sh', '-c', 'cat /dev/null && exit 7'])).start()
    time.sleep(60)
print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1]))
time.sleep(0.1)
os.write(writer, b'-')
os.kill(child, signal.SIGCONT)
print(os.WEXITSTATUS(os.waitpid(child, 0)[1]), os.read(reader, 2))";
    assert_eq!(
        t.run("-- python3 -c").arg(script).succeeds(),
        "True\n7 b'-x'\n"
    );
}

#[apply(each_tracer)]
fn the_sandbox_dies_with_its_tracer(t: &Scene) {
    let mut running = t
        .run_sh("", "setsid sleep 100 & sleep 100 & echo up; wait")
        .spawn();
    running.read_line();
    let sleepers = || {
        Process::family(running.pid())
            .into_iter()
            .filter(|process| process.name == "sleep")
    };
    eventually("both have started", || sleepers().count() == 2);
    let pids: Vec<u32> = sleepers().map(|process| process.pid).collect();
    running.signal(Signal::KILL);
    let lives = |process: &Process| {
        pids.contains(&process.pid) && process.name == "sleep" && process.state != 'Z'
    };
    eventually("both have died", || !Process::all().iter().any(lives));
}
