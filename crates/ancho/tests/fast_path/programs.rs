//! Programs with other runtimes work, by the library or by the agent.

use ancho_testkit::*;

use crate::results::trips;
use crate::{each_fast_engine, reported};

#[apply(each_fast_engine)]
fn a_musl_program_gets_the_library(t: &Scene) {
    t.put("results.c", include_str!("results.c"));
    t.put("file", "content");
    t.command("musl-gcc -O1 -static -D_GNU_SOURCE -o results results.c")
        .succeeds();
    assert!(trips(t, "-w $W", "./results") < 10);
    for case in ["threads", "cancel"] {
        t.run(&format!("-w $W -- ./results {case}")).succeeds();
    }
}

#[apply(each_fast_engine)]
fn a_go_program_is_left_as_it_is(t: &Scene) {
    const SOURCE: &str = r#"package main
        import ("io/fs"; "path/filepath")
        func main() {
            var size int64
            filepath.Walk("/usr/include/linux", func(_ string, it fs.FileInfo, _ error) error { size += it.Size(); return nil })
            print(size)
        }"#;
    t.define("WALK", compile_go("walk", SOURCE).display());
    let bare = t.command("$WALK").exits(0).stderr;
    assert!(t.run("-- $WALK").exits(0).stderr.starts_with(&bare));
}

#[apply(each_fast_engine)]
fn sqlite_keeps_its_lock_while_it_looks_at_its_files(t: &Scene) {
    const SCRIPT: &str = "
import os, sqlite3, subprocess
first = sqlite3.connect('db', isolation_level=None)
first.execute('create table t(a)')
for n in range(10): first.execute('insert into t values (1)')
first.execute('begin exclusive')
for n in range(50): os.stat('db'); os.access('db', os.R_OK)
second = subprocess.run(['sqlite3', 'db', 'insert into t values (2)'], capture_output=True, text=True)
print('locked' in second.stderr)";
    t.put("script.py", SCRIPT);
    let (output, report) = reported(t, "-w $W", "python3 script.py");
    assert!(
        output == "True\n" && report["programs"] != 0,
        "{output} {report}"
    );
}

#[test]
fn valgrind_and_the_sanitizers_work() {
    let t = scene!(Variant::AGENT);
    t.put("file", "content");
    let source = include_str!("results.c");
    t.define("PLAIN", compile("results", source).display());
    t.run("-w $W -r $PLAIN -- valgrind -q --tool=none $PLAIN trips")
        .succeeds();
    for sanitizer in ["address", "thread"] {
        let flag = format!("-fsanitize={sanitizer}");
        let program = compile_with(&format!("results-{sanitizer}"), source, &[&flag]);
        let command = format!("{} threads", program.display());
        // The thread sanitizer does not start on every kernel.
        if t.command(&command).output().status.success() {
            t.run(&format!("-w $W -- {command}")).succeeds();
        }
    }
}
