//! `--log`.

use ancho_testkit::{Scene, apply, each_engine, scene};
use serde_json::{Value, json};

pub fn records(t: &Scene, path: &str) -> Vec<Value> {
    let text = t.read(path);
    let parse = |line| serde_json::from_str(line).unwrap();
    text.lines().map(parse).collect()
}

#[apply(each_engine)]
fn has_grants_and_what_was_allowed_and_denied(t: &Scene) {
    t.put("$O/open", "");
    t.put("$O/closed", "");
    t.run("--log log -r $O/open -- cat $O/open $O/closed")
        .fails();
    let all = records(t, "log");
    let find = |event: &str, path: &str| {
        let is_it = |record: &&Value| record["event"] == event && record["path"] == t.expand(path);
        all.iter()
            .find(is_it)
            .unwrap_or_else(|| panic!("no {event} in {all:?}"))
    };
    assert!(all.iter().all(|record| record["version"] == 1));
    assert_eq!(all[0]["command"][0], "cat");
    assert_eq!(find("grant", "$O/open")["rights"][0], "read");
    assert_eq!(find("allow", "$O/open")["process"], "cat");
    assert_eq!(find("deny", "$O/closed")["rights"], json!(["read"]));
    assert_eq!(find("deny", "$O/closed")["flag"], t.expand("-r $O/closed"));
    assert_eq!(all.last().unwrap()["exit_code"], 1);
}

#[apply(each_engine)]
fn is_out_of_reach_inside_a_granted_folder(t: &Scene) {
    let attempts = [
        "cat logs/log",
        "echo forged >>logs/log",
        "ln logs/log other",
        "echo forged >new && mv -f new logs/log",
        "rm -f logs/log",
        "mv logs moved && mkdir logs && echo forged >logs/log",
    ];
    for attempt in attempts {
        t.put("logs/log", "");
        t.run_sh("-w .", attempt).succeeds();
        t.sh("rm -rf other moved logs/log").succeeds();
        t.run_sh("--log logs/log -w .", attempt).fails();
        assert_eq!(records(t, "logs/log").last().unwrap()["event"], "end");
        t.sh("rm -rf moved").succeeds();
    }
}

#[test]
fn is_not_written_through_a_link_that_was_left_for_it() {
    let t = scene!();
    t.put("$O/precious", "kept");
    t.sh("ln -s $O/precious soft; ln $O/precious hard")
        .succeeds();
    for path in ["soft", "hard", "no/folder"] {
        let output = t.run(&format!("--log {path} -w . -- touch ran")).exits(125);
        output.complains("cannot write the log");
    }
    assert_eq!(t.read("$O/precious"), "kept");
    assert!(!t.exists("ran"));
}

#[test]
fn names_stay_text() {
    let t = scene!();
    let script = r#"true >"$O/$(printf '"\n\033\302\233\377')""#;
    t.run_sh("--log log", script).fails();
    assert!(t.read("log").chars().all(|c| c == '\n' || !c.is_control()));
    let all = records(&t, "log");
    let denial = all.iter().find(|record| record["event"] == "deny").unwrap();
    assert_eq!(denial["path"], t.expand("$O/\"\n\x1b\u{9b}\u{fffd}"));
    assert!(
        denial["path_hex"]
            .as_str()
            .unwrap()
            .ends_with("220a1bc29bff")
    );
}

#[test]
fn a_flood_is_counted_and_not_written() {
    let t = scene!();
    let deep = format!("$O{}", format!("/{}", "x".repeat(250)).repeat(14));
    t.mkdir(&deep);
    let script = format!("exec 2>/dev/null; for i in $(seq 1400); do true >{deep}/$i; done");
    t.run_sh("--log log", &script).fails();
    assert!(t.path("log").metadata().unwrap().len() < 9 << 20);
    let all = records(&t, "log");
    let written = all
        .iter()
        .filter(|record| record["event"] == "deny")
        .count() as u64;
    let dropped = all.last().unwrap()["dropped"]["deny"].as_u64().unwrap();
    assert!(
        dropped > 0 && written + dropped == 1400,
        "{written} {dropped}"
    );
}
