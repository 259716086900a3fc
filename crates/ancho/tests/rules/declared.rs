//! Rules in policy files.

use std::net::{TcpListener, UdpSocket};

use crate::support::*;

#[apply(each_transport)]
fn a_name_covers_its_family(t: &Scene) {
    declare(t, "[[rules]]\ncalls = 'unlink'");
    let files = || ["a", "b", "c/d"].map(|name| t.put(name, ""));
    files();
    work_outside(t, "unlink:a unlinkat:b");
    files();
    assert_eq!(
        results(t, "unlink:a unlinkat:b child:unlink:c/d open:a"),
        ["EPERM", "EPERM", "EPERM", "ok"]
    );
    assert!(t.exists("a") && t.exists("b") && t.exists("c/d"));

    declare(t, "[[rules]]\ncalls = 'rmdir'\nerrno = 'EBUSY'");
    t.mkdir("e");
    assert_eq!(
        results(t, "rmdir:e rmdirat:e unlinkat:a"),
        ["EBUSY", "EBUSY", "ok"]
    );
    assert_eq!(t.list("."), ["b", "c", "e"]);
}

#[apply(each_transport)]
fn a_path_is_matched_once_it_is_resolved(t: &Scene) {
    declare(
        t,
        "[[rules]]\ncalls = 'open'\npath = '^$W/keys/.*\\.pem$'\nerrno = 'ENOENT'",
    );
    t.put("keys/a.pem", "key");
    t.put("keys/odd\n.pem", "key");
    t.put("keys/readme", "text");
    t.sh("ln -s keys/a.pem alias; ln -s keys folder; ln -s keys/new.pem dangling")
        .succeeds();
    let opens = "open:keys/a.pem openat:folder/../keys/./a.pem openat2:alias write:alias \
        open:/proc/self/cwd/alias 'open:keys/odd\n.pem'";
    work_outside(t, opens);
    assert_eq!(results(t, opens), ["ENOENT"; 6]);
    assert_eq!(
        results(t, "creat:alias creat:dangling createat2:folder/b.pem"),
        ["ENOENT"; 3]
    );
    assert_eq!(
        results(t, "open:folder/readme stat:alias creat:a.pem"),
        ["ok"; 3]
    );
    assert_eq!(
        (t.read("keys/a.pem"), t.list("keys").len()),
        ("key".into(), 3)
    );
}

#[apply(each_transport)]
fn reading_and_writing_have_their_own_expressions(t: &Scene) {
    declare(
        t,
        "[[rules]]\ncalls = 'open'\naccess = 'write'\nunless-path = '\\.out$'
        [[rules]]\ncalls = 'open'\naccess = 'read'\npath = '\\.out$'",
    );
    t.put("a.in", "kept");
    t.put("a.out", "");
    assert_eq!(results(t, "open:a.in write:a.out creat:b.out"), ["ok"; 3]);
    let refused = "write:a.in update:a.in empty:a.in open:a.out update:a.out creat:b.in";
    assert_eq!(results(t, refused), ["EPERM"; 6]);
    assert_eq!((t.read("a.in"), t.exists("b.in")), ("kept".into(), false));
    work_outside(t, refused);
}

#[apply(each_transport)]
fn a_path_alone_covers_every_call_on_files(t: &Scene) {
    declare(t, "[[rules]]\npath = '/kept'");
    t.put("kept", "text");
    t.put("spare", "");
    let calls = "open:kept stat:kept statat:kept statx:kept access:kept chmod:kept link:kept \
        mkdir:kept2 rename-to:kept rename-from:kept";
    assert_eq!(results(t, calls), ["EPERM"; 10]);
    assert_eq!((t.read("kept"), t.list(".").len()), ("text".into(), 2));
    assert_eq!(
        results(
            t,
            &calls.replace("rename-to:kept", "").replace("kept", "spare")
        ),
        ["ok"; 9]
    );
    t.sh("rm linked; touch spare").succeeds();
    work_outside(t, calls);
}

#[apply(each_transport)]
fn a_descriptor_is_known_by_its_path(t: &Scene) {
    declare(
        t,
        "[[rules]]\ncalls = ['chmod', 'truncate', 'chdir']\npath = '/kept'",
    );
    t.put("kept/file", "text");
    t.put("other/file", "text");
    let calls = "fchmod:kept/file ftruncate:kept/file fchdir:kept";
    assert_eq!(results(t, calls), ["EPERM"; 3]);
    assert_eq!(
        results(t, &(calls.replace("kept", "other") + " open:file")),
        ["ok"; 4]
    );
    assert_eq!(
        (t.read("kept/file"), t.read("other/file")),
        ("text".into(), "".into())
    );
    work_outside(t, calls);
}

#[apply(each_transport)]
fn an_integer_is_tested_wherever_a_variant_keeps_it(t: &Scene) {
    declare(
        t,
        "[[rules]]\ncalls = 'open'\nargument = 'arg1 & 0x40 != 0'\nerrno = 'EROFS'
        [[rules]]\ncalls = 'umask'\nargument = 'arg0 == 0'",
    );
    t.put("old", "");
    let calls = "create:a createat:b createat2:c creat:d";
    assert_eq!(results(t, calls), ["EROFS"; 4]);
    assert_eq!(t.list("."), ["old"]);
    assert_eq!(
        results(t, "open:old openat2:old write:old umask:022"),
        ["ok"; 4]
    );
    // The kernel ignores the upper half, so the rule must too.
    assert_eq!(results(t, "umask:0 umask:0x100000000"), ["EPERM"; 2]);
    work_outside(t, calls);
}

#[apply(each_transport)]
fn a_rule_warns_or_kills(t: &Scene) {
    declare(
        t,
        "[[rules]]\ncalls = 'unlink'\naction = 'warn'
        [[rules]]\ncalls = 'mkdir'\nmessage = 'no folders'
        [[rules]]\ncalls = 'chmod'\npath = 'kept$'\naction = 'kill'
        [[rules]]\ncalls = 'uname'\naction = 'kill'",
    );
    t.put("old", "");
    t.put("kept", "");
    let run = |calls: &str| t.run(&format!("-w $W -p $RULED -- $CALL {calls}"));
    let output = run("unlink:old mkdir:new").exits(0);
    assert_eq!(
        (&*output.stdout, t.list(".")),
        ("ok\nEPERM\n", vec!["kept".into()])
    );
    output.complains(&t.expand("noticed unlink \"$W/old\": the rule at $RULED:1"));
    output.complains(&t.expand("refused mkdir \"$W/new\": no folders"));
    let output = run("chmod:kept open:kept").exits(128 + 9);
    assert_eq!(
        output
            .complains("killed the process that called chmod")
            .stdout,
        ""
    );
    t.sh("test ! -x kept").succeeds();
    assert_eq!(run("uname open:kept").exits(128 + 31).stdout, "");
}

#[apply(each_transport)]
fn a_program_is_judged_by_its_arguments(t: &Scene) {
    declare(t, "[[rules]]\nargv = '^\\S*(touch|maker) .*forbidden'");
    t.put_program("maker", "#!/bin/sh -e\necho >\"$1\"");
    let script = "touch a; ./maker b; touch c forbidden; echo $?; ./maker forbidden; echo $?";
    t.put("script", script);
    let output = t.run("-w $W -p $RULED -- sh script").exits(0);
    assert_eq!(
        output.complains("Operation not permitted").stdout,
        "126\n126\n"
    );
    t.run("-w $W -p $RULED -- touch forbidden").exits(126);
    assert_eq!(t.list("."), ["a", "b", "maker", "script"]);
    assert_eq!(t.command("sh script").succeeds(), "0\n0\n");
}

#[apply(each_transport)]
fn an_address_is_refused_within_a_grant(t: &Scene) {
    let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
    let (open, shut, udp) = (listen(), listen(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let [a, b, c] =
        [open.local_addr(), shut.local_addr(), udp.local_addr()].map(|at| at.unwrap().port());
    declare(
        t,
        &format!(
            "connect = ['127.0.0.1:{a}', '127.0.0.1:{b}', 'udp:127.0.0.1:{c}']
        [[rules]]\naddress = ['127.0.0.0/8:{b}', '*:{c}', 'unix:$W/taken']"
        ),
    );
    let refused = format!("connect:{b} connect-any:{b} sendto:{c} sendmsg:{c} bind:taken");
    assert_eq!(results(t, &refused), ["EPERM"; 5]);
    assert_eq!(results(t, &format!("connect:{a} bind:free")), ["ok"; 2]);
    shut.set_nonblocking(true)
        .and(udp.set_nonblocking(true))
        .unwrap();
    assert!(shut.accept().is_err() && udp.recv(&mut [0]).is_err() && !t.exists("taken"));
    work_outside(t, &refused);
}

#[test]
fn a_rule_is_asked_once_about_an_address() {
    let (t, server) = (scene!(), TcpListener::bind("127.0.0.1:0").unwrap());
    t.define("A", server.local_addr().unwrap().port());
    declare(
        &t,
        "connect = '127.0.0.1:$A'\n[[rules]]\naddress = '*:$A'\naction = 'warn'",
    );
    let output = t.run("-p $RULED -- $CALL connect:$A").exits(0);
    assert_eq!(output.stdout, "ok\n");
    assert_eq!(output.stderr.matches("noticed connect").count(), 1);
}

#[apply(each_transport)]
fn a_rule_does_not_stop_what_ancho_does_for_itself(t: &Scene) {
    declare(t, "[[rules]]\ncalls = ['execve', 'dup3', 'socket', 'bind', 'recvmsg', 'fcntl', 'futex', 'poll']
        [[rules]]\ncalls = ['write', 'close', 'rt_sigprocmask', 'close_range']\nargument = 'arg0 != 1'\naction = 'warn'");
    t.put("file", "");
    assert_eq!(
        results(t, "dup socket child:open:file"),
        ["EPERM", "EPERM", "ok"]
    );
    declare(t, "[[rules]]\ncalls = 'execve'");
    assert_eq!(
        t.run_sh("-p $RULED", "/bin/true; echo $?").succeeds(),
        "126\n"
    );
}

#[apply(each_transport)]
fn a_rule_grants_nothing(t: &Scene) {
    declare(
        t,
        "[[rules]]\ncalls = ['open', 'unlink', 'chmod']\naction = 'warn'",
    );
    t.put("$O/file", "");
    let calls = "open:$O/file chmod:$O/file unlink:$O/file";
    assert!(results(t, calls).iter().all(|result| result != "ok"));
    work_outside(t, calls);
}

#[test]
fn a_bad_rule_is_refused_with_its_line() {
    let t = scene!();
    let cases = [
        (
            "calls = 'unlnk'",
            ":2: unknown system call `unlnk`",
            "did you mean `unlink`?",
        ),
        ("path = '*.pem'", ":2: bad regular expression", "not a glob"),
        (
            "calls = 'open'\nerrno = 'EWHAT'",
            ":3: unknown errno `EWHAT`",
            "EACCES",
        ),
        (
            "calls = 'open'\nerrno = 0",
            ":3: unknown errno `0`",
            "EACCES",
        ),
        (
            "calls = 'kill'\nargument = 'arg6 == 1'",
            ":3: `arg6` is not one of",
            "arg0 == 10",
        ),
        (
            "calls = 'chmod'\nargument = 'arg1 == 0777'",
            ":3: `0777` could be octal",
            "arg0 == 10",
        ),
        (
            "calls = 'kill'\nargument = 'arg1 & 1 == 2'",
            ":3: 0x2 has bits outside",
            "arg0 == 10",
        ),
        (
            "calls = 'kill'\npath = 'x'",
            ":1: `path` does not apply to the call kill",
            "calls =",
        ),
        (
            "action = 'kill'",
            ":1: this rule must name its calls",
            "calls =",
        ),
        (
            "calls = 'open'\naction = 'wran'",
            ":3: unknown action `wran`",
            "warn",
        ),
        (
            "address = 'example.org:80'",
            ":2: a rule sees addresses",
            "IP:PORT",
        ),
    ];
    for (keys, error, help) in cases {
        t.put("bad.toml", format!("[[rules]]\n{keys}\n"));
        let output = t.run("-w $W -p bad.toml -- touch ran").exits(125);
        output
            .complains(&format!("bad.toml{error}"))
            .complains(help);
        assert!(!t.exists("ran"));
    }
}

#[test]
fn the_example_policy_works() {
    let t = scene!();
    declare(&t, include_str!("../../../../examples/rules/declared.toml"));
    t.put("a.pem", "");
    assert_eq!(
        results(&t, "open:a.pem unlink:a.pem stat:a.pem"),
        ["ENOENT", "EPERM", "ok"]
    );
}
