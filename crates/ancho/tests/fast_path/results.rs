//! The library gives each call the result that it has without the library.

use std::os::unix::fs::symlink;

use ancho_testkit::*;

use crate::{each_fast_engine, reported};

const SOURCE: &str = include_str!("results.c");

fn prepare(t: &Scene) {
    t.define("RESULTS", compile("results", SOURCE).display());
    t.put("file", "content");
    symlink("file", t.path("link")).unwrap();
}

/// The output of a case, in a process that got the library.
fn with_library(t: &Scene, flags: &str, case: &str) -> String {
    let (output, report) = reported(t, flags, &format!("$RESULTS {case}"));
    assert_ne!(report["programs"], 0, "{report}");
    output
}

/// How often a program waits in 900 calls, once it has made some hundreds.
pub fn trips(t: &Scene, flags: &str, program: &str) -> u32 {
    let output = t.run(&format!("{flags} -- {program} trips")).succeeds();
    output.trim().parse().unwrap()
}

#[apply(each_fast_engine)]
fn calls_take_no_trip(t: &Scene) {
    prepare(t);
    assert!(trips(t, "-w $W --no-fast-path", "$RESULTS") > 400);
    assert!(trips(t, "-w $W", "$RESULTS") < 10);
    let program = compile_with("results-static", SOURCE, &["-static"]);
    assert!(trips(t, "-w $W", &program.display().to_string()) < 10);
}

#[apply(each_fast_engine)]
fn every_kind_of_path_gets_the_agents_answer(t: &Scene) {
    prepare(t);
    for file in [
        "sub/inner",
        "kept/file",
        ".git/config",
        ".env",
        "$O/secret",
        "$O/shown/file",
    ] {
        t.put(file, "content");
    }
    for (name, text) in [
        ("out", "$O/secret"),
        ("up", "../nowhere"),
        ("loop", "loop"),
        ("in", "$W/sub"),
    ] {
        symlink(t.expand(text), t.path(name)).unwrap();
    }
    t.define("TOP", t.w.iter().nth(2).unwrap().display());
    let starts = ". sub / /tmp /etc /dev /proc /proc/self $W/.. $O/shown";
    let paths = "file file/ file/x link sub sub/ sub/.. sub/../file .. ../file ../w/file ../o/secret ../o/shown/file out up loop in/inner \
        kept/file .git/config .env missing/x passwd null self status fd/0 usr/bin $TOP .$W/file \
        $W $W/ $W//file $W/./link $W/.. $W/kept $W/kept/x $O $O/secret $O/shown/file $O/shown/../secret \
        / /usr /usr/ /usr/.. /usr/bin/sh /usr/binary /lib /lib/ /lib/../etc/shadow /etc/shadow \
        /tmp /tmp/. /tmp/own /tmp/$TOP /tmp/.$W /tmp/./$TOP /dev/shm/own /dev/null /proc/self/status";
    let case = format!("paths {starts} -- {paths}");
    for flags in ["-w $W -r $O/shown", "-w $W -r $W/kept --deny '**/.env'"] {
        let run = |flags: &str| {
            t.sh("cp -a $W $H/saved").succeeds();
            let output = t.run(&format!("{flags} -- $RESULTS {case}")).exits(0);
            t.sh("find $W -mindepth 1 -delete; cp -a $H/saved/. $W; rm -r $H/saved")
                .succeeds();
            output.stdout + &output.stderr
        };
        let (without, with) = (run(&format!("{flags} --no-fast-path")), run(flags));
        for (without, with) in without.split("== ").zip(with.split("== ")) {
            assert_eq!(without, with, "{flags}");
        }
    }
}

#[apply(each_fast_engine)]
fn bad_arguments_get_the_kernels_errors(t: &Scene) {
    prepare(t);
    assert_eq!(
        with_library(t, "-w $W", "bad"),
        t.command("$RESULTS bad").succeeds()
    );
}

#[apply(each_fast_engine)]
fn the_library_notices_what_happens_to_its_descriptors(t: &Scene) {
    prepare(t);
    t.put("decoy/file", "other content");
    for limit in [512, 1024, 1200] {
        let script = format!("ulimit -n {limit}; $RESULTS descriptors decoy");
        assert_eq!(
            t.run_sh("-w $W -r $RESULTS", &script).succeeds(),
            "0\n1 1 0\n",
            "{limit}"
        );
    }
}

#[apply(each_fast_engine)]
fn a_lookup_drops_no_lock_and_opens_no_fifo(t: &Scene) {
    prepare(t);
    assert_eq!(with_library(t, "-w $W", "locks"), "0 0\n");
}

#[apply(each_fast_engine)]
fn threads_and_signal_handlers_call_it_while_it_is_loaded(t: &Scene) {
    prepare(t);
    for case in ["threads", "signals", "cancel"].repeat(3) {
        with_library(t, "-w $W", case);
    }
}

#[apply(each_fast_engine)]
fn a_filter_of_the_programs_own_sees_only_the_programs_calls(t: &Scene) {
    prepare(t);
    with_library(t, "-w $W", "filter");
    assert_eq!(
        reported(t, "-w $W", "$RESULTS filter-first").1["programs"],
        0
    );
}

#[apply(each_fast_engine)]
fn explain_still_hears_of_each_denial(t: &Scene) {
    t.put("$O/secret", "content");
    t.put("kept/file", "content");
    let script = "import os
for _ in range(100): os.stat('kept/file'); open('kept/file').close()
for path, mode in [('$O/secret', 'r'), ('kept/file', 'w'), ('kept/new', 'x')]:
    try: open(path, mode)
    except OSError: pass";
    let flags = if t.variant.flags.is_empty() {
        "--explain"
    } else {
        ""
    };
    let run = t.run(&format!("-w $W -r $W/kept {flags} -- python3 -c"));
    let output = run.arg(t.expand(script)).exits(0);
    output
        .complains("secret")
        .complains("kept/file")
        .complains("kept/new");
}

#[apply(each_fast_engine)]
fn a_path_that_climbs_follows_the_working_directory(t: &Scene) {
    prepare(t);
    t.mkdir("a/b");
    t.put("a/file", "abc");
    assert_eq!(with_library(t, "-w $W", "climb"), "1 3 7 3\n");
}
