//! The proxy's process: when it runs, how it is confined, and what happens if it dies.

use std::fs;
use std::path::Path;

use ancho_policy::Policy;
use ancho_sandbox::Command;
use ancho_testkit::{Running, Scene, Signal, apply, each_engine, eventually};
use rustix::process::{Pid, kill_process};

use crate::support::{Site, both_engines};

fn proxy_of(ancho: &Running) -> Option<i32> {
    let tasks = fs::read_dir(format!("/proc/{}/task", ancho.pid())).unwrap();
    let children = tasks.flat_map(|task| fs::read_to_string(task.unwrap().path().join("children")));
    let is_proxy = |pid: &&str| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it == b"ancho-proxy\0")
    };
    children
        .collect::<String>()
        .split(' ')
        .find(is_proxy)?
        .parse()
        .ok()
}

#[apply(both_engines)]
fn it_runs_only_when_needed_and_ends_with_the_run(t: &Scene) {
    let start = |flags| {
        let mut ancho = t.run_sh(flags, "echo; cat").env("TMPDIR", &t.o).spawn();
        ancho.read_line();
        ancho
    };
    for flags in ["", "--connect 127.0.0.1:443 --connect a.test:22 --loopback"] {
        assert_eq!(proxy_of(&start(flags)), None);
    }
    let ancho = start("--connect a.test:443");
    let proxy = proxy_of(&ancho).unwrap();
    ancho.wait();
    assert!(!Path::new(&format!("/proc/{proxy}")).exists());

    let ancho = start("--http 'GET https://a.test'");
    let status = format!("/proc/{}/status", proxy_of(&ancho).unwrap());
    ancho.signal(Signal::KILL);
    eventually("the proxy ends", || {
        fs::read_to_string(&status).map_or(true, |it| it.contains("zombie"))
    });
    eventually("its certificates are removed", || t.list("$O").len() <= 2);
}

#[apply(each_engine)]
fn it_is_confined_and_nothing_goes_direct_once_it_has_died(t: &Scene) {
    let site = Site::start(t);
    let script = "it = secure($S); status(it, head('GET /a')); print(); input()
for attempt in (lambda: status(it, head('GET /b'))), (lambda: status(secure($S), head('GET /b'))):
    try: attempt()
    except OSError: print('failed')";
    let mut ancho = site
        .python("--http 'GET https://api.test:$S/a'", script)
        .spawn();
    assert_eq!(ancho.read_line(), "200 ");
    let proxy = proxy_of(&ancho).unwrap();
    let status = fs::read_to_string(format!("/proc/{proxy}/status")).unwrap();
    for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapEff:\t0000000000000000"] {
        assert!(status.contains(line), "{status}");
    }
    t.command(&format!("cat /proc/{proxy}/environ")).fails();
    kill_process(Pid::from_raw(proxy).unwrap(), Signal::KILL).unwrap();
    eventually("the proxy has died", || proxy_of(&ancho).is_none());
    ancho.send("\n");
    let output = ancho.wait();
    assert_eq!(
        output.complains("the proxy has ended").stdout,
        "failed\nfailed\n"
    );
    assert_eq!(site.seen("line"), ["GET /a"]);
}

/// This test's program never calls `ancho_proxy::serve_if_asked`.
#[test]
fn a_program_without_the_proxy_cannot_grant_a_name() {
    let mut policy = Policy::default();
    policy.network.connect.push("a.test:443".parse().unwrap());
    let error = Command::new(policy, "true").spawn().unwrap_err();
    assert!(error.help().unwrap().contains("serve_if_asked"), "{error}");
}
