//! The programs of one script, one after another or at once, share nothing that they were not handed.

use ancho_testkit::{Cmd, Process, Scene, Signal, apply, each_engine, eventually, variants};

use crate::{call, gives, script};

const HELPERS: &str = r#"
    sh = pkg-native("sh", tools);
    run = fun (command, extra) sh(["-c", command], extra = extra, stdout = out);
    after = fun (earlier, given, later, extra) {
      if run(earlier, given) != 0 then error("failed:", earlier);
      run(later, extra);
    };"#;

/// Runs `body` with the helpers, the folders `a` and `b`, and `file` and `other`, which may only
/// be read.
fn with_helpers(t: &Scene, body: &str) -> Cmd {
    t.sh("mkdir -p a b; echo A >a/name; echo B >b/name; echo F >file; echo O >other")
        .succeeds();
    let parameters = [
        ("tools", "native-wallet/c", "system-wallet()"),
        ("out", "file/c(+append)", "stdout"),
        ("a", "dir?", r#"open-dir("$W/a")"#),
        ("b", "dir?", r#"open-dir("$W/b")"#),
        ("file", "read-only-file/c", r#"open-file("$W/file")"#),
        ("other", "read-only-file/c", r#"open-file("$W/other")"#),
    ];
    call(t, &parameters, &format!("{HELPERS}\n{body}"))
}

#[apply(each_engine)]
fn a_later_program_finds_no_trace_of_an_earlier_grant(t: &Scene) {
    let body = r#"[
        after("test -s $W/a/name", [a], "! test -e $W/a && cat $W/b/name", [b]),
        after("test -s $W/file", [file], "! test -e $W/file && cat $W/other", [other])]"#;
    gives(with_helpers(t, body), "B\nO\n[0, 0]");
}

#[apply(each_engine)]
fn a_later_program_finds_nothing_that_an_earlier_one_made(t: &Scene) {
    let body = r#"after("echo x >/tmp/left && echo x >/dev/shm/left", [],
        "! test -e /tmp/left && ! test -e /dev/shm/left && echo x >/tmp/own", [])"#;
    gives(with_helpers(t, body), "0");
}

#[apply(each_engine)]
fn a_program_without_the_system_does_not_get_it(t: &Scene) {
    let body = r#"cat = find-in-path(get(tools, "path"), "cat", true);
        map(fun (extra) exec(cat, ["cat", "/etc/passwd"], extra = extra), [get(tools, "system"), []])"#;
    gives(with_helpers(t, body), "[0, 1]");
}

#[apply(each_engine)]
fn each_program_writes_only_its_own_folder(t: &Scene) {
    let body = r#"[run("echo 1 >$W/a/name", [file, a]),
        run("echo 2 >$W/a/name || echo 2 >$W/b/name", [file, b]),
        run("echo 3 >$W/b/name || echo 3 >$W/a/name", [file])]"#;
    gives(with_helpers(t, body), "[0, 0, 2]");
    assert_eq!([t.read("a/name"), t.read("b/name")], ["1\n", "2\n"]);
}

#[apply(each_engine)]
fn programs_that_run_at_once_do_not_meet(t: &Scene) {
    // Each looks once the other has said that it runs, and stays until the other has looked.
    let body = r#"meet = create-dir(a, "meet");
        command = fun (me, you) format("cd $W/a/meet; echo >/tmp/~a; : >~a; until test -e ~a; do sleep .01; done;
            ! test -e /tmp/~a && ! test -e $W/~a && test -s $W/~a; found=$?;
            : >~a.done; until test -e ~a.done; do sleep .01; done; exit $found", me, me, you, you, you, me, me, you);
        parallel-map(fun (it) run(command(first(it), second(it)), [meet, third(it)]),
                     [["file", "other", file], ["other", "file", other]], jobs = 2)"#;
    gives(with_helpers(t, body), "[0, 0]");
}

#[apply(each_engine)]
fn no_process_is_left_when_exec_returns(t: &Scene) {
    // The daemon holds a lock for as long as it lives.
    let daemon = "mkfifo /tmp/up; setsid flock -s $W/a/name sh -c 'echo >/tmp/up; exec sleep 600' & read x </tmp/up";
    let body = format!(
        r#"free = fun () pkg-native("flock", tools)(["-n", "$W/a/name", "true"], extra = [a]);
        [run("{daemon}; flock -n $W/a/name true", [a]), free()]"#
    );
    gives(with_helpers(t, &body), "[1, 0]");
}

#[apply(each_engine)]
fn output_of_any_length_arrives_in_order(t: &Scene) {
    let body = r#"map(fun (last) run(format("seq ~a", last), []), [1, 50000, 2])"#;
    let expected = t.sh("seq 1; seq 50000; seq 2").succeeds() + "[0, 0, 0]";
    gives(with_helpers(t, body), &expected);
}

#[apply(each_engine)]
fn a_program_can_be_inspected_and_dies_with_its_script(t: &Scene) {
    let body = r#"run("echo ready; sleep 600; exit", [a])"#;
    let mut running = with_helpers(t, body).spawn();
    assert_eq!(running.read_line(), "ready");
    let shown = t.ancho(&format!("inspect {}", running.pid())).succeeds();
    assert!(shown.contains(&t.expand("$W/a")), "{shown}");
    assert!(shown.lines().next().unwrap().contains("sh"), "{shown}");
    let family = Process::family(running.pid());
    running.signal(Signal::KILL);
    eventually("the sandbox has gone", || {
        let is_left = |it: &Process| family.iter().any(|member| member.pid == it.pid);
        !Process::all().iter().any(is_left)
    });
}

#[apply(each_engine)]
fn a_program_that_is_replaced_between_runs_is_run_as_it_is_now(t: &Scene) {
    t.put_program("tool", "");
    let cap = r##"provide main : {d : dir?, tools : wallet?, out : file?} -> any;
        main = fun (d, tools, out) map(fun (text) {
          write(lookup(d, "tool"), text);
          exec(lookup(d, "tool"), ["tool"], extra = get(tools, "system"), stdout = out);
        }, ["#!/bin/sh\necho 1", "#!/bin/sh\necho 2", "#!/bin/sh\necho 3", "#!/usr/bin/perl\nprint 4", "text"]);"##;
    let output = script(t, cap, "main(cwd, system-wallet(), stdout);").exits(1);
    assert_eq!(output.stdout, "1\n2\n3\n4[0, 0, 0, 0, 126]\n");
}

variants!(each_run_is_confined_on_a_restricted_host:
    container = Variant::AUTO.on(Host::Container),
    no_mounts = Variant::AUTO.on(Host::NoMounts),
    listener = Variant::AUTO.on(Host::Listener));
fn each_run_is_confined_on_a_restricted_host(t: &Scene) {
    let body = r#"map(fun (given) sh(["-c", "cat $W/file $W/other"], extra = [given], stdout = out),
        [file, other, file, other])"#;
    gives(with_helpers(t, body), "F\nO\nF\nO\n[1, 1, 1, 1]");
}

variants!(a_folder_that_the_host_mounts_between_runs_is_seen: view = Variant::VIEW);
fn a_folder_that_the_host_mounts_between_runs_is_seen(t: &Scene) {
    t.sh("mkdir -p a b/sub; mkfifo a/go; echo covered >b/sub/name")
        .succeeds();
    let body = r#"run("cat $W/b/sub/name", [b]); read(lookup(a, "go"));
        run("cat $W/b/sub/name", [b])"#;
    drop(with_helpers(t, body));
    let host = "$ANCHO script main.amb | { read first; mount -t tmpfs none b/sub;
        echo mounted >b/sub/name; echo >a/go; echo $first; cat; }";
    let output = t.command("unshare -Urm sh -c").arg(t.expand(host));
    gives(output, "covered\nmounted\n0");
}

#[apply(each_engine)]
fn the_reader_of_a_fifo_sees_it_close_in_every_run(t: &Scene) {
    t.sh("mkdir a; mkfifo a/out a/answer").succeeds();
    let peer = t.sh("for run in 1 2 3; do cat a/out; echo >a/answer; done");
    let peer = peer.spawn();
    let body = r#"map(fun (run) sh(["-c", format("echo ~a; exec >&-; read x <$W/a/answer", run)],
        extra = [a], stdout = lookup(a, "out")), [1, 2, 3])"#;
    gives(with_helpers(t, body), "[0, 0, 0]");
    assert_eq!(peer.wait().stdout, "1\n2\n3\n");
}
