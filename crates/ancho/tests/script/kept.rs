//! Programs that run one after another in a view that is kept.

use ancho_testkit::{Cmd, Process, Scene, Signal, apply, each_engine, eventually, variants};

use crate::{call, gives, script};

/// A sandbox of its own, or a new view, starts its program as process 2. So `once` gives 99 and
/// does nothing unless its view has been used, `kept` tries until it has, and `after` tries until
/// both of its commands have run in one view.
const HELPERS: &str = r#"
    sh = pkg-native("sh", tools);
    once = fun (command, extra, timeout = false, processes = false)
      sh(["-c", "test $$ -gt 2 || exit 99; " ++ command], extra = extra, stdout = out,
         timeout = timeout, processes = processes);
    retry = fun (attempt) { status = attempt(); if status == 99 then retry(attempt) else status };
    kept = fun (command, extra) retry(fun () once(command, extra));
    after = fun (earlier, given, later, extra) retry(fun () {
      if kept(earlier, given) != 0 then error("failed:", earlier);
      once(later, extra);
    });"#;

/// Runs `body` with the helpers, the folders `a` and `b`, and `file` and `other`, which may only
/// be read.
fn with_helpers(t: &Scene, folder: &str, body: &str) -> Cmd {
    t.define("F", t.expand(folder));
    t.sh("cd $F; mkdir -p a b; echo A >a/name; echo B >b/name; echo F >file; echo O >other")
        .succeeds();
    let parameters = [
        ("tools", "native-wallet/c", "system-wallet()"),
        ("out", "file/c(+append)", "stdout"),
        ("a", "dir?", r#"open-dir("$F/a")"#),
        ("b", "dir?", r#"open-dir("$F/b")"#),
        ("file", "read-only-file/c", r#"open-file("$F/file")"#),
        ("other", "read-only-file/c", r#"open-file("$F/other")"#),
    ];
    call(t, &parameters, &format!("{HELPERS}\n{body}"))
}

/// A folder outside `/tmp`, where the way to a grant is made in the view's root.
struct Elsewhere(String);

impl Elsewhere {
    fn new(t: &Scene) -> Elsewhere {
        Elsewhere(t.sh("mktemp -dp /var/tmp").succeeds().trim().to_owned())
    }
}

impl Drop for Elsewhere {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

macro_rules! in_a_view {
    (fn $test:ident $($rest:tt)+) => {
        fn $test(t: &Scene) {
            fn $test $($rest)+
            if !ancho_sys::landlock::Features::probe().is_ok_and(|it| it.abi >= 6) {
                ancho_testkit::skip!("no view is kept before Landlock ABI 6");
            }
            $test(t);
        }
        variants!($test: user = Variant::VIEW, root = Variant::VIEW.for_root(true));
    };
}

#[apply(in_a_view)]
fn a_later_program_finds_no_trace_of_an_earlier_grant(t: &Scene) {
    let body = r#"[
        after("test -s $F/a/name && grep -q $F/a /proc/self/mountinfo", [a],
              "! test -e $F/a && ! grep $F/a /proc/self/mountinfo && ls $F", [b]),
        after("test -s $F/file", [file], "! test -e $F/file && ls $F && cat $F/other", [other])]"#;
    for folder in ["$W", &Elsewhere::new(t).0] {
        gives(with_helpers(t, folder, body), "b\nother\nO\n[0, 0]");
    }
}

#[apply(in_a_view)]
fn a_later_program_finds_nothing_that_an_earlier_one_made(t: &Scene) {
    let body = r#"after("echo x >/tmp/left && echo x >/dev/shm/left", [],
        "! test -e /tmp/left && ! test -e /dev/shm/left && echo x >/tmp/own", [])"#;
    gives(with_helpers(t, "$W", body), "0");
    // A file that is removed again would leave its time behind.
    let body = r#"after("echo x >/dev/shm/gone && sleep .02 && rm /dev/shm/gone && test $(stat -c %.9Y /dev/shm) != $(stat -c %.9W /dev/shm)", [],
        "test $(stat -c %.9Y /dev/shm) = $(stat -c %.9W /dev/shm)", [])"#;
    gives(with_helpers(t, "$W", body), "0");
}

#[apply(in_a_view)]
fn a_program_has_its_privileges_and_no_more(t: &Scene) {
    let attempts = [
        "echo n >$F/file",
        "chmod 777 $F/file",
        "mkdir $F/new",
        "mkdir /new",
        "stat $F/other",
        "ls /proc/1/fd",
        "renice -n 5 -p 1",
        "prlimit --pid 1 --nofile=9",
        "grep -q '^Cap...:.*[1-9a-f]' /proc/self/status",
        "test -e /proc/self/fd/3",
    ];
    let attempts = attempts.map(|attempt| format!("kept({attempt:?}, [file]) == 0"));
    let body = format!(
        r#"[kept("cat $F/file; echo n >$F/a/name", [file, a]), filter(fun (it) it, [{}])]"#,
        attempts.join(", ")
    );
    for folder in ["$W", &Elsewhere::new(t).0] {
        gives(with_helpers(t, folder, &body), "F\n[0, []]");
        let after = t.sh("cd $F; cat file a/name; test ! -e new && find file -perm 777");
        assert_eq!(after.succeeds(), "F\nn\n");
    }
}

#[apply(in_a_view)]
fn each_program_is_judged_by_its_own_agent(t: &Scene) {
    // A read-only file has the agent make every change, so all three have the same filter.
    let body = r#"[kept("echo 1 >$F/a/name", [file, a]),
        kept("echo 2 >$F/a/name || echo 2 >$F/b/name", [file, b]),
        kept("echo 3 >$F/b/name || echo 3 >$F/a/name", [file])]"#;
    gives(with_helpers(t, "$W", body), "[0, 0, 2]");
    assert_eq!([t.read("a/name"), t.read("b/name")], ["1\n", "2\n"]);
}

#[apply(in_a_view)]
fn programs_that_run_at_once_do_not_meet(t: &Scene) {
    // Each looks once the other has said that it runs, and stays until the other has looked.
    let body = r#"meet = create-dir(a, "meet");
        command = fun (me, you) format("cd $F/a/meet; echo >/tmp/~a; : >~a; until test -e ~a; do sleep .01; done;
            ! test -e /tmp/~a && ! test -e $F/~a && set -- /proc/[0-9]* && test $# = 1 && test -s $F/~a; found=$?;
            : >~a.done; until test -e ~a.done; do sleep .01; done; exit $found", me, me, you, you, you, me, me, you);
        parallel-map(fun (it) kept(command(first(it), second(it)), [meet, third(it)]),
                     [["file", "other", file], ["other", "file", other]], jobs = 2)"#;
    gives(with_helpers(t, "$W", body), "[0, 0]");
}

#[apply(in_a_view)]
fn no_process_is_left_when_exec_returns(t: &Scene) {
    // The daemon holds a lock for as long as it lives.
    let daemon = "mkfifo /tmp/up; setsid flock -s $F/a/name sh -c 'echo >/tmp/up; exec sleep 600' & read x </tmp/up";
    let body = format!(
        r#"free = fun () pkg-native("flock", tools)(["-n", "$F/a/name", "true"], extra = [a]);
        [kept("{daemon}; flock -n $F/a/name true", [a]), free()]"#
    );
    gives(with_helpers(t, "$W", &body), "[1, 0]");
}

#[apply(in_a_view)]
fn limits_hold_and_count_one_program_at_a_time(t: &Scene) {
    let body = r#"limited = fun (command, timeout, processes)
          retry(fun () once(command, [], timeout = timeout, processes = processes));
        [limited("sleep 600", 1, false), limited("true & wait", 600, 2),
         limited("sleep 600 & sleep 600 & wait", 600, 2) == 0, limited("kill -9 $$", 600, false)]"#;
    gives(with_helpers(t, "$W", body), "[124, 0, false, 137]");
}

#[apply(in_a_view)]
fn output_of_any_length_arrives_in_order(t: &Scene) {
    let body = r#"map(fun (last) kept(format("seq ~a", last), []), [1, 50000, 2])"#;
    let expected = t.sh("seq 1; seq 50000; seq 2").succeeds() + "[0, 0, 0]";
    gives(with_helpers(t, "$W", body), &expected);
}

#[apply(in_a_view)]
fn a_program_can_be_inspected_and_dies_with_its_script(t: &Scene) {
    let body = r#"kept("echo ready; sleep 600; exit", [a])"#;
    let mut running = with_helpers(t, "$W", body).spawn();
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
    let output = script(t, cap, "main(cwd, system-wallet(), stdout);").exits(0);
    assert_eq!(output.stdout, "1\n2\n3\n4[0, 0, 0, 0, 126]\n");
}

variants!(a_host_that_keeps_no_view_confines_each_run_all_the_same:
    container = Variant::AUTO.on(Host::Container),
    no_mounts = Variant::AUTO.on(Host::NoMounts),
    listener = Variant::AUTO.on(Host::Listener));
fn a_host_that_keeps_no_view_confines_each_run_all_the_same(t: &Scene) {
    let body = r#"map(fun (given) sh(["-c", "cat $F/file $F/other"], extra = [given], stdout = out),
        [file, other, file, other])"#;
    gives(with_helpers(t, "$W", body), "F\nO\nF\nO\n[1, 1, 1, 1]");
}

#[apply(in_a_view)]
fn a_folder_that_the_host_mounts_between_runs_is_seen(t: &Scene) {
    t.sh("mkdir -p a b/sub; mkfifo a/go; echo covered >b/sub/name")
        .succeeds();
    let body = r#"kept("cat $F/b/sub/name", [b]); read(lookup(a, "go"));
        kept("cat $F/b/sub/name", [b])"#;
    drop(with_helpers(t, "$W", body));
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
    let body = r#"map(fun (run) sh(["-c", format("echo ~a; exec >&-; read x <$F/a/answer", run)],
        extra = [a], stdout = lookup(a, "out")), [1, 2, 3])"#;
    gives(with_helpers(t, "$W", body), "[0, 0, 0]");
    assert_eq!(peer.wait().stdout, "1\n2\n3\n");
}
