//! The view that is begun while a script loads, for its first program.

use std::fs;

use ancho_testkit::{Cmd, Process, Running, Scene, Signal, apply, eventually, variants};

use crate::call;

macro_rules! with_two_processors {
    (fn $test:ident $($rest:tt)+) => {
        fn $test(t: &Scene) {
            fn $test $($rest)+
            if t.command("nproc").succeeds() == "1\n" {
                ancho_testkit::skip!("no view is begun on one processor");
            }
            $test(t)
        }
        variants!($test: view = Variant::VIEW);
    };
}

/// Runs `body` once something has been written to the FIFO `go`.
fn held(t: &Scene, body: &str) -> Cmd {
    t.sh("rm -f go; mkfifo go; mkdir -p d/sub").succeeds();
    let parameters = [
        ("tools", "wallet?", "system-wallet()"),
        ("go", "file?", r#"open-file("go")"#),
        ("d", "dir?", r#"open-dir("d")"#),
        ("passwd", "read-only-file/c", r#"open-file("/etc/passwd")"#),
        ("out", "file?", "stdout"),
    ];
    call(t, &parameters, &format!("read(go); {body}"))
}

fn shell(command: &str, extra: &str) -> String {
    format!(r#"pkg-native("sh", tools)(["-c", {command:?}], extra = [{extra}], stdout = out)"#)
}

/// Waits until a process beneath `ancestor` has the system mounted a second time, and returns it.
fn keeper_beneath(ancestor: &Running) -> Process {
    let has_system = |process: &Process| {
        let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", process.pid));
        let own = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let count = |mounts: &str| mounts.matches(" /usr ").count();
        mounts.is_ok_and(|mounts| count(&mounts) > count(&own))
    };
    let find = || Process::family(ancestor.pid()).into_iter().find(has_system);
    eventually("the view is begun", || find().is_some());
    find().unwrap()
}

/// What the script prints if it is let go after `meanwhile`, which is told the waiting keeper.
fn resumed(t: &Scene, script: Cmd, meanwhile: impl FnOnce(&Process)) -> String {
    let running = script.spawn();
    meanwhile(&keeper_beneath(&running));
    t.sh("echo >go").succeeds();
    let output = running.wait();
    assert!(output.status.success(), "{output}");
    output.stdout
}

#[apply(with_two_processors)]
fn it_is_the_view_that_the_program_would_have_had(t: &Scene) {
    let survey =
        "find / -xdev -printf '%p %y %m %l\\n' | sort; grep Cpus_allowed: /proc/self/status;
        cut -d' ' -f5,6 /proc/self/mountinfo | sort";
    let begun = resumed(t, held(t, &shell(survey, "d")), |_| ());
    assert!(begun.contains(" ro,nosuid") && begun.ends_with("\n0\n"));
    assert!(begun.contains(&t.sh("grep Cpus_allowed: /proc/self/status").succeeds()));

    // Under this spelling nothing is begun.
    let unbegun = t.read("main.amb").replace("system-wallet", "system_wallet");
    t.put("main.amb", unbegun);
    let line = "echo >go & $ANCHO script --engine view main.amb";
    assert_eq!(t.sh(line).succeeds(), begun);
}

#[apply(with_two_processors)]
fn a_program_without_the_system_does_not_get_it(t: &Scene) {
    let body = r#"exec(find-in-path(get(tools, "path"), "cat", true), ["cat", "/etc/passwd"], stdout = out)"#;
    assert_eq!(resumed(t, held(t, body), |_| ()), "1\n");
}

#[apply(with_two_processors)]
fn a_grant_within_the_system_has_its_own_rights(t: &Scene) {
    let mount = "grep -c ' /etc/passwd .*noexec' /proc/self/mountinfo";
    assert_eq!(resumed(t, held(t, &shell(mount, "")), |_| ()), "0\n1\n");
    let granted = held(t, &shell(mount, "passwd"));
    assert_eq!(resumed(t, granted, |_| ()), "1\n0\n");
}

#[apply(with_two_processors)]
fn what_the_host_changes_meanwhile_is_seen(t: &Scene) {
    let changes = [
        (
            "d/sub/name",
            "mount -t tmpfs none d/sub; echo new >d/sub/name",
        ),
        (
            "/etc/ssh/ssh_config",
            "echo new >etc/next; mv etc/next etc/ssh_config",
        ),
    ];
    t.sh("mkfifo change").succeeds();
    for (path, change) in changes {
        t.put("etc/ssh_config", "old\n");
        drop(held(t, &shell(&format!("cat {path}"), "d")));
        let host = format!(
            "mount --bind etc /etc/ssh; $ANCHO script main.amb & cat change; {change}; echo >go; wait"
        );
        let running = t.command("unshare -Urm sh -c").arg(t.expand(&host)).spawn();
        keeper_beneath(&running);
        t.sh(": >change").succeeds();
        assert_eq!(running.wait().stdout, "new\n0\n", "{change}");
    }
}

#[apply(with_two_processors)]
fn a_keeper_that_is_killed_while_it_waits_is_replaced(t: &Scene) {
    let kill = |keeper: &Process| _ = t.sh(&format!("kill -KILL {}", keeper.pid)).succeeds();
    assert_eq!(
        resumed(t, held(t, &shell("echo ran", "")), kill),
        "ran\n0\n"
    );
}

#[apply(with_two_processors)]
fn nothing_is_left_of_a_view_that_goes_unused(t: &Scene) {
    let is_left = |keeper: &Process| Process::all().iter().any(|it| it.pid == keeper.pid);
    let mut keeper = None;
    resumed(t, held(t, "0"), |it| keeper = Some(it.clone()));
    assert!(!is_left(&keeper.unwrap()));

    let running = held(t, "0").spawn();
    let keeper = keeper_beneath(&running);
    running.signal(Signal::KILL);
    eventually("the keeper has gone", || !is_left(&keeper));
}
