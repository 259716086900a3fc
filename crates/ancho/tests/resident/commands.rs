//! What commands share, and what each has to itself.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use ancho_testkit::{Scene, Signal, apply, each_engine, each_engine_and_lean, eventually, scene};

use crate::{listed, start};

#[apply(each_engine_and_lean)]
fn commands_share_files_and_servers_within_the_grants(t: &Scene) {
    t.put("$O/secret", "hidden");
    assert_eq!(t.sh("cat $O/secret").succeeds(), "hidden");
    t.free_port("PORT");
    let sandbox = start(t, "-w $W --loopback");
    sandbox.sh("echo served >${TMPDIR:-/tmp}/page").succeeds();
    sandbox
        .sh("busybox httpd -p 127.0.0.1:$PORT -h ${TMPDIR:-/tmp}")
        .succeeds();
    assert_eq!(
        sandbox
            .exec("-- busybox wget -qO- http://127.0.0.1:$PORT/page")
            .succeeds(),
        "served\n"
    );
    assert_eq!(sandbox.exec("-- cat $O/secret").fails().stdout, "");
}

#[apply(each_engine)]
fn directory_variables_and_status_are_each_commands_own(t: &Scene) {
    let sandbox = start(t, "-r $W --env SHARED=all");
    let show = "-- sh -c 'echo $PWD $SHARED $SET $PASSED $OTHER; exit 7'";
    let own = sandbox.exec(&format!("--cwd /usr --env SET=a=b --env PASSED {show}"));
    assert_eq!(
        own.env("PASSED", "c").env("OTHER", "d").exits(7).stdout,
        "/usr all a=b c\n"
    );
    assert_eq!(sandbox.exec(show).exits(7).stdout, t.expand("$W all\n"));
    sandbox.sh("kill -TERM $$").exits(143);
    sandbox
        .exec("-- missing")
        .exits(127)
        .complains("command not found");
    sandbox
        .exec("-- /etc/passwd")
        .exits(126)
        .complains("chmod +x");
    sandbox
        .exec("--cwd $O -- true")
        .exits(125)
        .complains("cannot enter");
}

#[apply(each_engine_and_lean)]
fn a_timeout_kills_only_what_its_command_started(t: &Scene) {
    let sandbox = start(t, "");
    sandbox.sh("tail -f /dev/null >/dev/null 2>&1 &").succeeds();
    let mut beside = sandbox.sh("echo ready; exec cat").spawn();
    beside.read_line();
    let late = sandbox.exec("--timeout 0.3s -- sh -c '(setsid sleep 600 &); sleep 600'");
    late.exits(124);
    assert_eq!((sandbox.count("sleep"), sandbox.count("tail")), (0, 1));
    beside.send("still here\n");
    assert_eq!(beside.wait().stdout, "still here\n");
}

#[apply(each_engine)]
fn signals_are_passed_on_and_a_killed_caller_takes_its_command_along(t: &Scene) {
    let sandbox = start(t, "");
    let script = "trap 'echo caught' TERM; setsid sleep 600 & echo ready; while :; do wait; done";
    let mut running = sandbox.sh(script).spawn();
    running.read_line();
    running.signal(Signal::TERM);
    assert_eq!(running.read_line(), "caught");
    eventually("the daemon runs", || sandbox.count("sleep") == 1);
    running.signal(Signal::KILL);
    eventually("both have gone", || {
        sandbox.count("sleep") + sandbox.count("sh") == 0
    });
    sandbox.exec("-- true").succeeds();
}

#[apply(each_engine)]
fn a_limit_is_shared_and_ends_the_sandbox(t: &Scene) {
    let sandbox = start(t, "--memory 64M --report $O/report");
    sandbox.sh("head -c 40M /dev/zero >/tmp/one").succeeds();
    let greedy = sandbox.sh("head -c 40M /dev/zero >/dev/shm/two; sleep 600");
    greedy.exits(137).complains("went past --memory 64M");
    eventually("the name is free", || listed(t).is_none());
    assert!(t.read("$O/report").contains(r#""verdict": "memory""#));
}

#[test]
fn a_command_that_is_stopped_with_its_sandbox_does_not_succeed() {
    let t = &scene!();
    let sandbox = start(t, "");
    let mut running = sandbox
        .sh("trap '' TERM; echo ready; exec sleep 600")
        .spawn();
    running.read_line();
    t.ancho("stop $BOX")
        .exits(0)
        .complains(r#"left running: ["sleep"]"#);
    assert_eq!(running.wait().complains("was stopped").code(), Some(137));
}

#[apply(each_engine)]
fn each_command_is_told_its_own_denials(t: &Scene) {
    t.put("$O/secret", "hidden");
    let sandbox = start(t, "--explain");
    let flag = t.expand("-r $O/secret");
    sandbox.exec("-- cat $O/secret").fails().complains(&flag);
    assert_eq!(sandbox.exec("-- true").exits(0).stderr, "");
    t.ancho("stop $BOX").exits(0).complains(&flag);
}

#[apply(each_engine)]
fn a_review_holds_the_changes_of_every_command(t: &Scene) {
    t.put("notes", "old\n");
    let sandbox = start(t, "-w $W --review");
    sandbox.sh("echo new >>notes").succeeds();
    assert_eq!(sandbox.exec("-- cat notes").succeeds(), "old\nnew\n");
    let id = listed(t).unwrap()["review"].as_str().unwrap().to_owned();
    assert!(t.ancho("diff").succeeds().ends_with("+new\n"));
    t.ancho("stop $BOX")
        .exits(0)
        .complains("changed  notes")
        .complains(&id);
    assert_eq!(t.read("notes"), "old\n");
    t.ancho("apply").succeeds();
    assert_eq!(t.read("notes"), "old\nnew\n");
}

#[apply(each_engine)]
fn a_secret_reaches_its_host_and_no_command(t: &Scene) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    t.define("HOST", listener.local_addr().unwrap());
    crate::name(t);
    let sandbox = crate::Started(t);
    let line = format!(
        "start $BOX {} --connect $HOST --secret KEY@$HOST",
        t.engine_flags()
    );
    t.ancho(&line).env("KEY", "the-real-value").succeeds();
    assert!(
        sandbox
            .exec("-- printenv KEY")
            .succeeds()
            .starts_with("ancho-")
    );
    let server = std::thread::spawn(move || {
        let (mut peer, _) = listener.accept().unwrap();
        let lines = BufReader::new(&peer).lines().map(Result::unwrap);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        peer.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        head
    });
    sandbox
        .sh("curl -fsS -H \"X-Key: $KEY\" http://$HOST/")
        .succeeds();
    assert!(server.join().unwrap().contains("the-real-value"));
    t.ancho("stop $BOX").succeeds();
    assert_eq!(listed(t), None);
}

#[apply(each_engine)]
fn a_kept_home_lasts_from_one_start_to_the_next(t: &Scene) {
    start(t, "--home kept").sh("echo first >~/note").succeeds();
    assert_eq!(
        start(t, "--home kept").sh("cat ~/note").succeeds(),
        "first\n"
    );
    assert!(!t.exists("$H/note"));
}

#[apply(each_engine)]
fn a_bare_sandbox_has_only_its_grants(t: &Scene) {
    let sandbox = start(t, "--bare -r /usr/bin/true");
    sandbox.exec("-- /usr/bin/true").succeeds();
    sandbox.exec("-- /usr/bin/ls").exits(127);
}
