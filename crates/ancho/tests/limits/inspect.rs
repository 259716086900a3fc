//! `ancho inspect`.

use crate::support::*;

fn inspected(t: &Scene, pid: u32) -> Value {
    parse(&t.ancho(&format!("inspect --json {pid}")).succeeds())
}

/// The entry of a list whose `key` is `value`.
#[track_caller]
fn entry(list: &Value, key: &str, value: Value) -> Value {
    let found = list.as_array().unwrap().iter().find(|it| it[key] == value);
    found
        .unwrap_or_else(|| panic!("no {value} in {list:#}"))
        .clone()
}

fn has(entry: &Value, right: &str) -> bool {
    entry["rights"].as_array().unwrap().contains(&json!(right))
}

fn started(command: Cmd) -> Running {
    let mut run = command.spawn();
    assert_eq!(run.read_line(), "ready");
    run
}

#[apply(each_engine_and_lean)]
fn it_shows_the_engine_the_grants_and_each_descriptor(t: &Scene) {
    t.put("$O/data/in", "");
    t.put("$O/log", "");
    let flags = "-w $W -r $O/data --append $O/log --deny '**/.env' --memory 1G";
    let script = "exec 3<$O/data/in 4>out 5>>$O/log 6>${TMPDIR:-/tmp}/f; echo ready; read -r _";
    let run = started(t.run_sh(flags, script));
    let found = inspected(t, run.pid());
    assert_eq!(
        (&found["confinement"], &found["name"]),
        (&json!("sandbox"), &json!("sh"))
    );
    assert_eq!(found["engine"], t.variant.engine);
    assert_eq!(found, inspected(t, found["pid"].as_u64().unwrap() as u32));

    let grant = |path| entry(&found["grants"], "path", json!(t.expand(path)));
    assert!(has(&grant("$W"), "write") && !has(&grant("$O/data"), "write"));
    assert!(!has(
        &entry(&found["default_grants"], "path", json!("/usr")),
        "write"
    ));
    assert_eq!(found["denials"], json!(["**/.env"]));
    assert_eq!(found["flags"], json!([{"name": "memory", "value": "1G"}]));

    let descriptor = |number: i32| entry(&found["descriptors"], "number", json!(number));
    assert_eq!(descriptor(0)["rights"], json!(["read", "stat"]));
    assert_eq!(descriptor(3)["target"], t.expand("$O/data/in"));
    assert!(has(&descriptor(3), "read") && !has(&descriptor(3), "chmod"));
    assert!(has(&descriptor(4), "chmod") && !has(&descriptor(4), "read"));
    assert_eq!(descriptor(5)["rights"], json!(["append", "stat"]));
    assert!(has(&descriptor(6), "chmod"));
    assert!(t.variant.engine == "lean" || descriptor(6)["target"] == "/tmp/f");

    let page = t.ancho(&format!("inspect {}", run.pid())).succeeds();
    assert!(page.contains(&t.expand("  write    $W\n")), "{page}");
}

#[apply(each_engine)]
fn a_sandbox_cannot_pass_for_a_narrower_one(t: &Scene) {
    // A child with a keeper's name, and beneath it one with a filter of its own.
    t.sh("cp /bin/sh sandbox-keeper").succeeds();
    t.define("FILTER", Host::Container.prefix()[0].display());
    t.put(
        "inner",
        t.expand("$FILTER container sh -c 'echo ready; exec cat' || exit"),
    );
    let run = started(t.run_sh("-w $W -r $FILTER", "./sandbox-keeper inner || exit"));
    let innermost = Process::family(run.pid()).pop().unwrap();
    let found = inspected(t, innermost.pid);
    assert_eq!(found["host"]["pid"], run.pid());
    assert!(has(&entry(&found["grants"], "path", json!(t.w)), "write"));
}

#[apply(each_engine)]
fn names_from_inside_stay_text(t: &Scene) {
    let run = started(t.run_sh(
        "-w $W",
        "exec 3>\"$(printf 'a\\033[2J\\nb')\"; echo ready; read -r _",
    ));
    let page = t.ancho(&format!("inspect {}", run.pid())).succeeds();
    assert!(!page.contains('\x1b') && page.contains("[2J\\nb"), "{page}");
}

#[test]
fn a_free_process_is_not_taken_for_a_sandbox() {
    let t = scene!();
    t.sh("cp /bin/sh sandbox-keeper").succeeds();
    let run = started(t.command("./sandbox-keeper -c 'sh -c \"echo ready; exec cat\" || exit'"));
    for process in Process::family(run.pid()) {
        assert_ne!(inspected(&t, process.pid)["confinement"], "sandbox");
    }
}
