//! Samples of what users have stored, in the first release's formats. Never edit one: a later
//! format gets a sample of its own.

use ancho_testkit::{Scene, scene};
use serde_json::Value;

fn notes() -> Scene {
    let t = scene!();
    t.put("notes/today.txt", "milk\n");
    t.put("notes/.env", "secret\n");
    t
}

#[track_caller]
fn has_fields(object: &Value, fields: &str) {
    assert_eq!(object["version"], 1);
    for field in fields.split(' ') {
        assert!(object.pointer(field).is_some(), "{object} lacks {field}");
    }
}

#[test]
fn a_policy_of_format_1_works_and_its_log_and_report_keep_their_fields() {
    let t = notes();
    t.put("policy.toml", include_str!("stored/policy.toml"));
    t.put("journal", "first\n");
    t.put("extra", "extra\n");
    t.put("out/kept", "");
    t.mkdir("drop");
    let script = "cat /data/today.txt notes/.env extra; echo $GREETING >>journal
        echo made >out/new; echo dropped >drop/new; rm out/kept";
    let output = t.run_sh("-p policy.toml", script).fails();
    assert_eq!(output.stdout, "milk\nextra\n");
    output.complains("Read-only file system");
    let written = ["journal", "out/new", "drop/new", "out/kept"].map(|file| t.read(file));
    assert_eq!(written, ["first\nhello\n", "made\n", "dropped\n", ""]);

    has_fields(
        &t.read("report.json").parse().unwrap(),
        "/verdict /exit_code /engine /wall_time /cpu_time /peak_memory /peak_processes \
        /limits/timeout/limit /limits/timeout/enforced_by /limits/timeout/ended_the_run",
    );
    let log = t.read("log.jsonl");
    let records: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    for (event, fields) in [
        ("start", "/time /command"),
        ("grant", "/time /rights /path"),
        ("allow", "/time /pid /process /rights /path"),
        ("deny", "/time /pid /process /rights /path /obstacle"),
        ("end", "/time /exit_code /engine /dropped"),
    ] {
        let first = records.iter().find(|record| record["event"] == event);
        has_fields(first.expect(event), fields);
    }
}

#[test]
fn a_shill_policy_works() {
    let t = notes();
    t.put("shill.policy", include_str!("stored/shill.policy"));
    let output = t.run("-p shill.policy -- cat notes/today.txt shill.policy");
    assert_eq!(output.fails().stdout, "milk\n");
}

#[test]
fn a_script_works() {
    let t = notes();
    t.put("main.amb", include_str!("stored/main.amb"));
    t.put("show.cap", include_str!("stored/show.cap"));
    let output = t.ancho("script main.amb notes").succeeds();
    assert_eq!(output, "milk\ntoday.txt: 0\n");
}
