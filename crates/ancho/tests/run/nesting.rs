//! `ancho run` inside `ancho run` has at most the outer authority.

use ancho_testkit::{Cmd, Scene, apply, each_engine};

fn nested(t: &Scene, outer: &str, inner: &str, script: &str) -> Cmd {
    t.run(&format!(
        "{outer} -- $ANCHO run {inner} -- sh -c '{script}'"
    ))
}

#[apply(each_engine)]
fn the_inner_sandbox_has_only_what_it_is_given(t: &Scene) {
    t.put("a/file", "one");
    t.put("b/file", "two");
    assert_eq!(t.run("-w $W -- cat b/file").succeeds(), "two");
    let script = "cat a/file; echo new >a/made; cat b/file; echo x >b/file; exit 7";
    let output = nested(t, "-w $W", "-w a", script).exits(7);
    assert_eq!(output.stdout, "one");
    assert_eq!(
        (t.read("a/made"), t.read("b/file")),
        ("new\n".into(), "two".into())
    );
}

#[apply(each_engine)]
fn the_inner_sandbox_gains_nothing(t: &Scene) {
    t.put("$O/secret", "hidden");
    for name in ["ro/file", ".env", "log"] {
        t.put(name, "kept");
    }
    let script = "cat $O/secret .env; for f in ro/file log; do echo x >$f; done; mv ro moved; echo ran >mark";
    let outer = "-w $W -r ro --append log --deny **/.env";
    let output = nested(t, outer, "-w / -w ro", script).exits(0);
    assert_eq!(
        (output.stdout.as_str(), t.read("mark").as_str()),
        ("", "ran\n")
    );
    assert_eq!([t.read("ro/file"), t.read("log")], ["kept", "kept"]);
    nested(t, outer, "-r $O", "cat $O/secret").exits(125);
    assert_eq!(t.sh(script).succeeds(), "hiddenkept");
    assert_eq!(t.read("moved/file"), "x\n");
}

#[apply(each_engine)]
fn an_inner_map_keeps_the_outer_restrictions(t: &Scene) {
    t.put("ro/file", "kept");
    let script = "echo x >/alias/ro/file; echo new >/alias/made";
    nested(t, "-w $W -r ro", "--map /alias=$W -w /alias", script).succeeds();
    assert_eq!([t.read("ro/file"), t.read("made")], ["kept", "new\n"]);
    let denying = nested(
        t,
        "-w $W --deny ro/file",
        "--map /alias=$W",
        "cat /alias/ro/file",
    );
    denying.exits(125).complains("--map");
}

#[apply(each_engine)]
fn the_way_to_an_outer_grant_stays_in_place(t: &Scene) {
    t.put("a/hooks/file", "kept");
    t.mkdir("b/hooks");
    let inner =
        "--grant '.=+rename-from,+rename-to,+lookup with {+stat,+rename,+lookup with {+stat}}'";
    nested(t, "-w $W -r a/hooks", inner, "mv -T a moved; mv -T b free").output();
    assert_eq!(t.list("."), ["a", "free"]);
}

#[apply(each_engine)]
fn no_descriptor_can_cross_between_the_sandboxes(t: &Scene) {
    let python = "import socket, subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], stdin=socket.socketpair()[0]))";
    let line = format!("python3 -c '{python}' $ANCHO run -- true");
    t.command(&line).succeeds();
    t.run(&format!("--nest -r $ANCHO -- {line}"))
        .exits(125)
        .complains("Unix socket");
}

#[apply(each_engine)]
fn the_outer_private_tmp_can_be_granted_and_is_otherwise_hidden(t: &Scene) {
    let script = "mkdir /tmp/d && echo out >/tmp/f && cd /tmp/d && $ANCHO run -w . -- sh -c 'cat /tmp/f; pwd -P >made' ; cat made";
    assert_eq!(t.run_sh("--nest -r $ANCHO", script).succeeds(), "/tmp/d\n");
}

#[apply(each_engine)]
fn sandboxes_nest_three_deep(t: &Scene) {
    t.put("a/b/file", "deep");
    let line =
        "-w $W -- $ANCHO run -w a -- $ANCHO run -r a/b -- sh -c 'cat a/b/file; echo x >a/b/file'";
    assert_eq!(t.run(line).fails().stdout, "deep");
    assert_eq!(t.read("a/b/file"), "deep");
}

#[apply(each_engine)]
fn the_inner_sandbox_ends_with_the_outer(t: &Scene) {
    // The output would stay open, and the test time out, if the inner `sleep` lived on.
    let script =
        "$ANCHO run -w . -- sh -c ': >up; exec sleep 300' & until [ -e up ]; do sleep 0.05; done";
    t.run_sh("--nest -r $ANCHO -w $W", script).succeeds();
    nested(t, "", "--timeout 100ms", "sleep 300").exits(124);
}

#[apply(each_engine)]
fn what_cannot_be_passed_on_is_refused(t: &Scene) {
    nested(
        t,
        "--connect 127.0.0.0/8:*",
        "--connect 127.0.0.1:9",
        "true",
    )
    .succeeds();
    for (outer, inner) in [
        ("--connect 127.0.0.1:9", "--connect 127.0.0.1:10"),
        ("", "--loopback"),
        ("--memory 1G", ""),
    ] {
        nested(
            t,
            &format!("-w $W {outer}"),
            &format!("-w $W {inner}"),
            ": >mark",
        )
        .exits(125);
        assert!(!t.exists("mark"));
    }
}

#[apply(each_engine)]
fn nesting_is_off_unless_it_is_asked_for(t: &Scene) {
    let inner = "$ANCHO run -w . -- touch made";
    let refused = t.run_sh("-w . -r $ANCHO", inner).exits(125);
    refused.complains("--nest");
    assert!(!t.exists("made"));
    t.run_sh("-w . -r $ANCHO --nest", inner).succeeds();
    assert!(t.exists("made"));
    let third = nested(t, "-w . --nest", "-w . -r $ANCHO", inner).exits(125);
    third.complains("--nest");
}
