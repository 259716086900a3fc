//! Where the fast path would be unsafe it is not opened, and the report says why.

use ancho_testkit::*;
use serde_json::json;

use crate::{each_fast_engine, reported};

#[apply(each_fast_engine)]
fn the_report_says_what_the_library_could_do(t: &Scene) {
    let (_, report) = reported(t, "-w $W", "ls -lR /usr/include/linux");
    let calls = ["lookups", "reads", "writes"];
    assert_eq!(
        report,
        json!({"calls": calls, "programs": 1, "obstacle": null})
    );
    assert_eq!(reported(t, "-w $W", "true").1["programs"], 0);
    let (_, report) = reported(t, "-w $W --deny '**/.env'", "true");
    assert!(!report["calls"].to_string().contains("reads"), "{report}");
}

#[apply(each_fast_engine)]
fn each_hazard_of_a_policy_closes_it(t: &Scene) {
    t.put("covered/secret", "content");
    t.put("$O/other/file", "content");
    let cases = [
        ("-w $W --no-fast-path", "--no-fast-path"),
        ("-w $W --map $W/covered=$O/other", "holds a map"),
        ("-r $W -w $W/new", "writable alone"),
        ("-w $W --map /data=$W/covered", "second name"),
        ("-w $W --grant $O=+lookup,+read", "withholds"),
        ("-w $W --grant $O=+contents,+stat", "withholds"),
        ("-w $W --connect unix:@somewhere", "Unix socket"),
        ("-w $W --log $H/log", "--denials-only"),
        ("-w $W --intercept ptrace", "by ptrace"),
    ];
    for (flags, reason) in cases {
        let (maps, report) = reported(t, flags, "head -1 /proc/self/maps");
        let obstacle = report["obstacle"].as_str().unwrap_or_default();
        assert!(obstacle.contains(reason), "{flags}: {report}");
        assert!(!maps.starts_with("00010000"), "{flags}: {maps}");
    }
    let (maps, _) = reported(
        t,
        "-w $W --log $H/log --denials-only",
        "head -1 /proc/self/maps",
    );
    assert!(maps.starts_with("00010000"), "{maps}");
    t.sh("$RUN -w $W --keep-fd 3 --report $H/report -- true 3<$O")
        .succeeds();
    assert!(t.read("$H/report").contains("is given a directory"));
}

#[test]
fn a_grant_of_the_root_closes_it_without_a_view() {
    let t = scene!(Variant::AGENT);
    let (_, report) = reported(&t, "-r / -w $W", "true");
    assert!(report["obstacle"].is_string(), "{report}");
}

#[test]
fn a_host_that_refuses_ptrace_has_none() {
    let t = scene!(Variant::AGENT);
    let run = "$ANCHO run --engine agent --report $H/report -- head -1 /proc/self/maps";
    let maps = t
        .command(&format!("strace -f -o /dev/null -e trace=none {run}"))
        .succeeds();
    assert!(!maps.starts_with("00010000"), "{maps}");
    assert!(t.read("$H/report").contains("does not let ancho trace"));
}

#[test]
fn doctor_says_whether_it_works() {
    let t = scene!(Variant::AGENT);
    assert!(t.ancho("doctor").succeeds().contains("fast path     works"));
}

#[test]
fn a_sandbox_that_stays_up_has_it() {
    let t = scene!(Variant::AGENT);
    t.ancho("start quick --timeout 60").succeeds();
    let maps = t.ancho("exec quick -- head -1 /proc/self/maps").output();
    t.ancho("stop quick").succeeds();
    assert!(maps.stdout.starts_with("00010000"), "{maps:?}");
}
