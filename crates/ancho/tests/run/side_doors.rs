//! Ways around a grant that lead through something that the sandbox rightly has.

use ancho_testkit::{Scene, apply, each_engine, each_engine_and_lean, skip};

#[apply(each_engine)]
fn a_read_only_file_cannot_be_changed_through_standard_input(t: &Scene) {
    let acts = [
        "sh -c 'echo changed >/dev/stdin'",
        r#"python3 -c 'import os; os.truncate("/dev/stdin", 0)'"#,
    ];
    for act in acts {
        t.put("conf", "kept");
        t.sh(&format!(
            "$ANCHO run {} -w . -r conf -- {act} <conf",
            t.engine_flags()
        ))
        .fails();
        assert_eq!(t.read("conf"), "kept");
        t.sh(&format!("{act} <conf")).succeeds();
        assert_ne!(t.read("conf"), "kept");
    }
}

#[apply(each_engine)]
fn a_program_that_may_only_be_executed_cannot_be_read(t: &Scene) {
    t.command("cp /bin/true tool").succeeds();
    t.command("cksum tool").succeeds();
    let output = t
        .run_sh("--grant tool=+exec,+stat", "./tool && echo ran; cksum tool")
        .fails();
    assert_eq!(output.stdout, "ran\n");
}

#[apply(each_engine)]
fn the_keepers_limits_cannot_be_changed(t: &Scene) {
    t.run_sh("", "prlimit --pid $$ --nofile=50:50").succeeds();
    t.run_sh("", "prlimit --pid $PPID --nofile=50:50")
        .fails()
        .complains("No such process");
}

#[apply(each_engine)]
fn a_denied_file_is_not_said_to_be_readable(t: &Scene) {
    t.put(".env", "secret");
    t.run_sh("-w .", "test -r .env").succeeds();
    t.run_sh("-w . --deny .env", "test -r .env").exits(1);
}

#[apply(each_engine)]
fn a_tracer_cannot_hide_behind_its_victims(t: &Scene) {
    // The run would hang, and the test time out, if the tracer were never killed.
    let tracer = ancho_testkit::compile("tracer", include_str!("probes/tracer.c"));
    t.run("--").arg(tracer).succeeds();
}

/// Sends a command a read-only memory file over descriptor 9, and prints what it then holds.
const SENDER: &str = r#"
import os, socket, subprocess, sys
memory = os.memfd_create("sent")
os.write(memory, b"kept")
os.fchmod(memory, 0o400)
ours, theirs = socket.socketpair()
socket.send_fds(ours, [b"."], [os.open(f"/proc/self/fd/{memory}", os.O_RDONLY)])
os.dup2(theirs.fileno(), 9)
subprocess.run(sys.argv[1:], pass_fds=[9])
print(os.pread(memory, 4, 0).decode())
"#;
const RECEIVER: &str = r#"
import os, socket
_, [memory], _, _ = socket.recv_fds(socket.socket(fileno=9), 1, 1)
print("received", flush=True)
os.fchmod(memory, 0o600)
os.write(os.open(f"/proc/self/fd/{memory}", os.O_WRONLY), b"lost")
"#;

#[apply(each_engine)]
fn a_read_only_memory_file_that_is_received_cannot_be_made_writable(t: &Scene) {
    t.put("send.py", SENDER);
    t.put("receive.py", RECEIVER);
    let outside = t.sh("python3 send.py python3 receive.py").succeeds();
    assert_eq!(outside, "received\nlost\n");
    let inside = t.sh("python3 send.py $RUN -r . --keep-fd 9 -- python3 receive.py");
    assert_eq!(inside.succeeds(), "received\nkept\n");
}

#[apply(each_engine_and_lean)]
fn a_core_dump_replaces_no_file_that_may_not_be_written(t: &Scene) {
    let crash = "sh -c 'cd dir; ulimit -c unlimited; kill -SEGV $$'";
    let is_kept = || std::fs::read(t.path("dir/core")).unwrap() == b"kept";
    t.put("dir/core", "kept");
    if std::fs::read("/proc/sys/kernel/core_pattern").unwrap() != b"core\n" {
        skip!("core dumps go elsewhere");
    }
    t.command(crash).fails();
    if is_kept() {
        skip!("no core dump is written as `core`");
    }
    for flags in [
        "--deny dir/core",
        "-r dir",
        "--grant dir=+lookup,+stat,+chdir",
    ] {
        t.put("dir/core", "kept");
        t.run(&format!("-w . {flags} -- {crash}")).exits(128 + 11);
        assert!(is_kept(), "{flags}");
    }
}
