//! System V IPC and POSIX message queues work within a sandbox, and end with it.

use ancho_testkit::{Running, compile, eventually};
use rustix::process::Signal;

use crate::support::*;

#[apply(each_engine_and_root)]
fn every_step_gives_what_it_gives_outside(t: &Scene) {
    t.define(
        "IPC",
        compile("ipc", include_str!("probes/ipc.c")).display(),
    );
    // No other test has this port, and so this key.
    t.free_port("KEY");
    let outside = t.command("$IPC $KEY").succeeds();
    assert!(outside.contains("\"shared\"):  0"), "{outside}");
    assert_eq!(t.run("-- $IPC $KEY").succeeds(), outside);
}

const PRELUDE: &str = "import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
def show(result): print(errno.errorcode[ctypes.get_errno()] if result == -1 else 'ok', end=' ')
";

/// Starts a sandbox that holds one object of each kind, and returns their identifiers.
fn holder(t: &Scene) -> (Running, Vec<String>) {
    let script = "print(libc.shmget($KEY, 99, 0o1666), libc.semget($KEY, 1, 0o1666),
    libc.msgget($KEY, 0o1666), flush=True)
sys.stdin.readline()";
    let python = t.run("-- python3 -ISc");
    let mut run = python.arg(t.expand(&format!("{PRELUDE}{script}"))).spawn();
    let ids = run
        .read_line()
        .split_whitespace()
        .map(String::from)
        .collect();
    (run, ids)
}

/// The key and mode of each of these objects that the host has.
fn on_host(ids: &[String]) -> Vec<String> {
    let find = |(kind, id): (&str, &String)| {
        let list = std::fs::read_to_string(format!("/proc/sysvipc/{kind}")).unwrap();
        let mut rows = list
            .lines()
            .map(|row| Vec::from_iter(row.split_whitespace()));
        let row = rows.find(|row| row[1] == id)?;
        Some(format!("{} {}", row[0], row[2]))
    };
    ["shm", "sem", "msg"]
        .into_iter()
        .zip(ids)
        .filter_map(find)
        .collect()
}

#[apply(each_engine)]
fn objects_are_private_and_end_with_the_run(t: &Scene) {
    t.free_port("KEY");
    let (run, ids) = holder(t);
    assert_eq!(on_host(&ids), ["0 600"; 3]);
    run.send("\n");
    run.wait();
    assert_eq!(on_host(&ids), [""; 0]);

    let (run, ids) = holder(t);
    run.signal(Signal::KILL);
    eventually("the objects are removed", || on_host(&ids).is_empty());
}

#[apply(each_engine)]
fn another_sandboxs_objects_do_not_exist(t: &Scene) {
    t.free_port("KEY");
    let (run, ids) = holder(t);
    let script = format!(
        "{PRELUDE}
segment, semaphores, queue = {}
status, IPC_STAT, SHM_STAT, SEM_STAT, MSG_STAT = ctypes.create_string_buffer(256), 2, 13, 18, 11
for command in IPC_STAT, SHM_STAT: show(libc.shmctl(segment, command, status))
for command in IPC_STAT, SEM_STAT: show(libc.semctl(semaphores, 0, command, status))
for command in IPC_STAT, MSG_STAT: show(libc.msgctl(queue, command, status))",
        ids.join(",")
    );
    assert_eq!(
        t.command("python3 -ISc").arg(&script).succeeds(),
        "ok ".repeat(6)
    );
    let script = t.expand(&format!("{script}\nshow(libc.shmget($KEY, 0, 0))"));
    let inside = t.run("-- python3 -ISc").arg(script).succeeds();
    assert_eq!(inside, "EINVAL ".repeat(6) + "ENOENT ");
    run.send("\n");
    run.wait();
}

#[apply(each_engine)]
fn segments_cannot_hold_more_than_the_memory_limit(t: &Scene) {
    let script = format!("{PRELUDE}for _ in range(3): show(libc.shmget(0, 100 << 20, 0o600))");
    let run = |flags: &str| t.run(&format!("{flags} -- python3 -ISc")).arg(&script);
    assert_eq!(run("").succeeds(), "ok ok ok ");
    assert_eq!(run("--memory 256M").succeeds(), "ok ok ENOMEM ");
}
