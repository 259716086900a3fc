//! A sandbox belongs to its `Child`, and not to the thread that started it.

use std::io::{self, Read, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use ancho_policy::{Engine, Policy};
use ancho_sandbox::Command;
use ancho_testkit::*;

#[test]
fn a_sandbox_outlives_the_thread_that_started_it() {
    let t = Scene::new();
    let secret = t.put("$O/secret", "secret\n");
    assert_eq!(t.sh("cat $O/secret").succeeds(), "secret\n");
    let script = r#"read word; echo "$word" >/tmp/file; cat /tmp/file "$0"; echo done"#;
    for engine in [None, Some(Engine::Agent)] {
        let mut policy = Policy::default();
        policy.engine = engine;
        policy.limits.timeout = Some(scaled(Duration::from_secs(60)));
        let ((stdin, mut input), (mut output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let command =
            Command::new(policy, "/bin/sh").args(["-c", script, secret.to_str().unwrap()]);
        let command = command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(std::fs::File::create(t.path("errors")).unwrap());
        let starter = thread::spawn(|| (command.spawn().unwrap(), rustix::thread::gettid()));
        let (child, starter) = starter.join().unwrap();
        // `join` returns before the kernel has told the thread's children of its death.
        let task = format!("/proc/self/task/{}", starter.as_raw_pid());
        eventually("the thread is gone", || !Path::new(&task).exists());

        input.write_all(b"alive\n").unwrap();
        let report = child.wait().unwrap();
        let mut printed = String::new();
        output.read_to_string(&mut printed).unwrap();
        assert_eq!(printed, "alive\ndone\n", "{report:?} {}", t.read("errors"));
    }
}

#[allow(unsafe_code)]
unsafe extern "C" {
    /// The C library's, which has every thread of the process make the call.
    safe fn seteuid(user: u32) -> i32;
}

#[test]
fn the_launcher_can_set_its_user_while_a_sandbox_runs() {
    for engine in [None, Some(Engine::Agent)] {
        let mut policy = Policy::default();
        policy.engine = engine;
        let (stdin, input) = io::pipe().unwrap();
        let child = Command::new(policy, "/bin/cat")
            .stdin(stdin)
            .spawn()
            .unwrap();
        assert_eq!(seteuid(rustix::process::geteuid().as_raw()), 0);
        drop(input);
        assert_eq!(child.wait().unwrap().exit_code, 0);
    }
}
