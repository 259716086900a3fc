//! A command has pipes of its own, which act as the caller's would.

use ancho_testkit::{Scene, apply, each_engine, eventually, scene};

use crate::start;

#[apply(each_engine)]
fn bytes_arrive_whole_and_in_order(t: &Scene) {
    let sandbox = start(t, "");
    t.sh("head -c 300000 /dev/urandom >in; cat in | $EXEC -- cat | cmp - in")
        .succeeds();
    t.sh("$EXEC -- cat <in >out && cmp in out").succeeds();
    let mixed = "for n in 1 2 3; do echo $n; echo -$n >/dev/stderr; done";
    let merged = t.sh(&format!("$EXEC -- sh -c '{mixed}' 2>&1")).succeeds();
    assert_eq!(merged, "1\n-1\n2\n-2\n3\n-3\n");
    let apart = sandbox.sh(mixed).exits(0);
    assert_eq!(
        (&*apart.stdout, &*apart.stderr),
        ("1\n2\n3\n", "-1\n-2\n-3\n")
    );
}

#[test]
fn input_that_is_not_read_is_left_for_the_next_reader() {
    let t = &scene!();
    let _sandbox = start(t, "");
    t.sh("seq 30000 >in").succeeds();
    for prefix in ["", "$EXEC --"] {
        let readers = format!(
            "{{ {prefix} true; {prefix} head -c 70000 | wc -c; {prefix} sh -c 'read x; echo $x'; wc -c; }}"
        );
        for script in [format!("{readers} <in"), format!("cat in | {readers}")] {
            assert_eq!(t.sh(&script).succeeds(), "70000\n8\n98892\n", "{script}");
        }
    }
}

#[test]
fn readers_of_any_appetite_get_each_byte_once() {
    let t = &scene!();
    let _sandbox = start(t, "");
    t.sh("head -c 3000000 /dev/urandom >in").succeeds();
    // The first reader of each pair makes the pipe grow, and the second leaves some of it unread.
    let pairs = r#"for size in 1 4096 5000 12288 100000; do
        $EXEC -- sh -c "$DD bs=65536 count=4; $DD bs=$size count=9" || exit
    done; cat"#;
    let pairs = pairs.replace("$DD", "dd iflag=fullblock status=none");
    for readers in [
        "(READERS) <in",
        "cat in | (READERS)",
        "dd if=in bs=777 status=none | (READERS)",
    ] {
        let readers = readers.replace("READERS", &pairs);
        t.sh(&format!("{readers} | cmp - in")).succeeds();
    }
}

#[test]
fn short_writes_of_several_commands_are_not_mixed() {
    let t = &scene!();
    let _sandbox = start(t, "");
    let writer = "awk 'BEGIN { line = sprintf(\"%0999d\", ARGV[1]); for (; n < 2000; n++) { print line; fflush() } }'";
    let script =
        format!("{{ for n in 1 2 3; do $EXEC -- {writer} $n & done; wait; }} | sort -u | wc -l");
    assert_eq!(t.sh(&script).succeeds(), "3\n");
}

#[test]
fn output_that_is_not_delivered_is_a_failure() {
    let t = &scene!();
    let _sandbox = start(t, "");
    assert_eq!(
        t.sh("{ $EXEC -- yes; echo $? >status; } | head -n 1")
            .succeeds(),
        "y\n"
    );
    assert_eq!(t.read("status"), "141\n");
    t.sh("$EXEC -- echo lost >/dev/full")
        .exits(125)
        .complains("no space left");
    t.sh("$EXEC -- /bin/echo lost >&-")
        .fails()
        .complains("Bad file descriptor");
}

#[apply(each_engine)]
fn a_command_gets_no_hold_on_the_callers_files(t: &Scene) {
    let _sandbox = start(t, "");
    let attack =
        "sh -c 'chmod 600 /dev/stdin; true >/dev/stdin; true >/dev/stdout' <$O/in >>$O/log";
    for (prefix, left) in [("", "600 0\n644 0\n"), ("$EXEC --", "644 5\n644 5\n")] {
        t.sh("rm -f $O/*; umask 022; echo kept | tee $O/in >$O/log")
            .succeeds();
        t.sh(&format!("{prefix} {attack}")).succeeds();
        assert_eq!(t.sh("stat -c '%a %s' $O/in $O/log").succeeds(), left);
    }
}

#[test]
fn late_output_is_delivered_and_a_server_is_not_waited_for() {
    let t = &scene!();
    let sandbox = start(t, "-w $W");
    t.command("mkfifo go").succeeds();
    let script = "(read x <go; head -c 1000000 /dev/zero && touch done) & echo first";
    let output = sandbox.sh(script).exits(0);
    assert_eq!(
        output.complains("still holds the command's output").stdout,
        "first\n"
    );
    t.sh("echo >go").succeeds();
    eventually("the server has written", || t.exists("done"));
    let late = sandbox
        .exec("-- bash -c 'exec > >(cat); echo late'")
        .exits(0);
    assert_eq!((&*late.stdout, &*late.stderr), ("late\n", ""));
}
