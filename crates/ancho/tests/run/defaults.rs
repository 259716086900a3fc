//! What a program gets with no flags, and what `--env`, `--keep-fd` and `--bare` change.

use crate::support::*;

#[apply(each_engine_and_root)]
fn the_system_is_readable(t: &Scene) {
    let script = "ls /usr/share /bin/ /lib/ | cksum; cat /etc/passwd /etc/os-release
        cat /sys/devices/system/cpu/online; id -un; awk 'BEGIN { print 1 }'";
    assert_eq!(t.run_sh("", script).succeeds(), t.sh(script).succeeds());
}

#[apply(each_engine)]
fn the_telling_parts_of_etc_and_sys_are_hidden(t: &Scene) {
    under(t, "").refuses(&[
        "stat /etc/shadow",
        "list /sys/class/net",
        "list /var/log",
        "stat /dev/kmsg",
    ]);
}

#[apply(each_engine_and_lean)]
fn the_standard_streams_pass_through(t: &Scene) {
    let script = "cat; echo to-error >&2; echo by-name >/dev/stdout; echo too >/dev/stderr";
    let output = t.run_sh("", script).input("in\n").exits(0);
    assert_eq!(
        (&*output.stdout, &*output.stderr),
        ("in\nby-name\n", "to-error\ntoo\n")
    );
    assert_eq!(t.run("-- cat /dev/stdin").input("in").succeeds(), "in");
}

#[apply(each_engine)]
fn streams_may_be_ungranted_files(t: &Scene) {
    t.put("$O/in", "one\ntwo\nthree\n");
    t.sh("{ read first; $RUN -- sh -c 'read line; echo $line'; cat; } <$O/in >$O/out")
        .succeeds();
    assert_eq!(t.read("$O/out"), "two\nthree\n");
}

#[apply(each_engine)]
fn a_stream_that_is_a_file_can_be_opened_by_name(t: &Scene) {
    t.put("$O/in", "text\n");
    t.sh("$RUN -- sh -c 'cat /dev/stdin >/dev/stdout' <$O/in >$O/out")
        .succeeds();
    assert_eq!(t.read("$O/out"), "text\n");
}

#[apply(each_engine)]
fn closed_streams_do_not_become_something_else(t: &Scene) {
    let script = "$RUN -w . -- sh -c 'readlink /proc/$$/fd/0 /proc/$$/fd/2 >seen; true' <&- 2>&-";
    t.sh(script).succeeds();
    assert_eq!(t.read("seen").replace("/dev/null\n", ""), "");
}

#[apply(each_engine_and_root)]
fn the_harmless_devices_work(t: &Scene) {
    let script = "set -e; echo gone >/dev/null; ! echo x 2>/dev/null >/dev/full
        for device in zero random urandom full; do head -c 4 /dev/$device | wc -c; done";
    assert_eq!(t.run_sh("", script).succeeds(), "4\n4\n4\n4\n");
}

#[apply(each_engine_and_root)]
fn tmp_and_shm_are_private_and_thrown_away(t: &Scene) {
    for shared in ["/tmp", "/dev/shm"] {
        let _folder = folder_in(t, shared);
        t.put("$T/host", "host");
        assert_eq!(t.sh("cat $T/host").succeeds(), "host");
        let script =
            format!("set -e; ls -A {shared}; mkdir $T; echo own >$T/own; cd $T; pwd -P; cat own");
        for _run in 0..2 {
            assert_eq!(t.run_sh("", &script).succeeds(), t.expand("$T\nown\n"));
        }
        assert_eq!(t.list("$T"), ["host"]);
    }
}

#[apply(each_engine)]
fn two_sandboxes_do_not_share_tmp(t: &Scene) {
    let (mut first, mut second) = (Session::start(t, ""), Session::start(t, ""));
    assert!(first.can("create /tmp/mine") && first.can("stat /tmp/mine"));
    assert!(!second.can("stat /tmp/mine"));
}

#[apply(each_engine)]
fn programs_in_the_private_tmp_can_be_run(t: &Scene) {
    let script = "cp /bin/echo /tmp/echo && /tmp/echo ran && cd /tmp && ./echo again";
    assert_eq!(t.run_sh("", script).succeeds(), "ran\nagain\n");
}

#[apply(each_engine_and_root)]
fn paths_user_and_working_directory_are_as_outside(t: &Scene) {
    let script = "pwd -P; id -u; id -g; umask; realpath ../w/.; stat -c '%u %g' .";
    assert_eq!(
        t.run_sh("-r $W", script).succeeds(),
        t.sh(script).succeeds()
    );
    assert_eq!(t.run("-- pwd -P").succeeds(), t.expand("$W\n"));
}

#[apply(each_engine_and_lean)]
fn the_environment_is_short_and_fixed(t: &Scene) {
    let kept = [
        ("USER", "u"),
        ("TERM", "vt100"),
        ("TZ", "UTC"),
        ("LC_TIME", "C"),
    ];
    let dropped = [("TOKEN", "x"), ("SSH_AUTH_SOCK", "x"), ("PYTHONPATH", "x")];
    let with_all = |command: Cmd, (name, value): &(&str, &str)| command.env(name, value);
    let seen = kept
        .iter()
        .chain(&dropped)
        .fold(t.run("-- env"), with_all)
        .succeeds();
    let mut seen: Vec<&str> = seen.lines().collect();
    seen.retain(|line| t.variant.engine != "lean" || !line.starts_with("TMPDIR="));
    seen.sort();
    let expected =
        format!("HOME=$H LANG=C.UTF-8 LC_TIME=C PATH={SYSTEM_PATH} TERM=vt100 TZ=UTC USER=u");
    assert_eq!(seen.join(" "), t.expand(&expected));
}

#[apply(each_engine)]
fn env_passes_or_sets_a_variable(t: &Scene) {
    let flags = "--env PASSED --env 'SET=a=b c' --env EMPTY= --env ABSENT --env HOME=/tmp";
    let script = "echo $PASSED,$SET,${EMPTY-unset},${ABSENT-unset},$HOME";
    let seen = t.run_sh(flags, script).env("PASSED", "yes").succeeds();
    assert_eq!(seen, "yes,a=b c,,unset,/tmp\n");
}

#[apply(each_engine_and_root)]
fn proc_shows_no_variable_that_was_withheld(t: &Scene) {
    let script = "cat /proc/self/comm /proc/*/environ /proc/*/task/*/environ; true";
    assert!(
        t.sh("cat /proc/$$/environ")
            .env("MARK", "x")
            .succeeds()
            .contains("MARK=x")
    );
    let seen = t.run_sh("", script).env("MARK", "x").succeeds();
    assert!(seen.starts_with("cat\n") && seen.contains("PATH="));
    assert!(!seen.contains("MARK"));
}

#[apply(each_engine_and_root)]
fn proc_shows_only_the_sandboxs_processes(t: &Scene) {
    add_probe(t);
    let mut outsider = t.command("$ACT linger outsider").spawn();
    outsider.read_line();
    let script =
        "sleep 60 & until grep -q sleep /proc/$!/comm; do :; done; ps -eo args | grep -v ps.-eo";
    let seen = t.run_sh("", script).succeeds();
    assert!(seen.lines().any(|line| line == "sleep 60"), "{seen}");
    assert!(!seen.contains("outsider"), "{seen}");
    let listed = t.run("-- ls /proc").succeeds();
    assert!(
        listed
            .lines()
            .filter(|name| name.parse::<u32>().is_ok())
            .count()
            <= 2,
        "{listed}"
    );
    t.define("PID", outsider.pid());
    under(t, "").refuses(&[
        "stat /proc/$PID",
        "read /proc/$PID/cmdline",
        "readlink /proc/$PID/cwd",
    ]);
}

#[apply(each_engine_and_root)]
fn no_other_descriptor_is_inherited(t: &Scene) {
    t.put("$O/secret", "secret");
    let list = "ls /proc/self/fd 5<$O/secret 9<$O";
    assert!(
        t.sh(list)
            .succeeds()
            .lines()
            .any(|descriptor| descriptor == "9")
    );
    assert_eq!(t.sh(&format!("$RUN -- {list}")).succeeds(), "0\n1\n2\n3\n");
}

#[apply(each_engine_and_lean)]
fn keep_fd_passes_just_that_descriptor(t: &Scene) {
    t.put("$O/in", "kept");
    let script =
        "$RUN --keep-fd 3 --keep-fd 7 -- sh -c 'cat <&3 >&7; ! cat <&5' 3<$O/in 5<$O/in 7>$O/out";
    assert_eq!(t.sh(script).succeeds(), "");
    assert_eq!(t.read("$O/out"), "kept");
}

#[apply(each_engine)]
fn a_kept_folder_does_not_lead_to_its_parent(t: &Scene) {
    add_probe(t);
    reset(t);
    for act in ["read", "stat", "chmod"] {
        let escape = format!("$ACT {act} /proc/self/fd/5/../file 5<$O/dir");
        t.sh(&escape).succeeds();
        let output = t.sh(&format!("$RUN --keep-fd 5 -- {escape}")).output();
        assert!(matches!(output.code(), Some(1 | 125)), "{output}");
    }
}

#[apply(each_engine)]
fn bare_leaves_only_the_program_and_its_libraries(t: &Scene) {
    under(t, "--bare -r $W").allows(&["read file"]).refuses(&[
        "read /etc/passwd",
        "stat /usr/bin/ls",
        "exec /usr/bin/true",
        "list /usr/share",
    ]);
    assert_eq!(
        t.run("--bare -r file -- grep -c content file").succeeds(),
        "1\n"
    );
}

#[apply(each_engine)]
fn a_grant_of_the_root_shows_no_more_devices_wherever_the_run_starts(t: &Scene) {
    let own = t.run("-- ls /dev").succeeds();
    assert_ne!(t.command("ls /dev").succeeds(), own);
    for start in ["/", "/dev"] {
        for nesting in ["", "$ANCHO run -r / --"] {
            let listing = t.run(&format!("-r / -- {nesting} ls /dev"));
            let listed = listing.current_dir(start).succeeds();
            assert_eq!(listed, own, "{nesting} in {start}");
        }
    }
}
