//! `ancho inspect`, on this test program run again as one that confines itself.

use std::fs::File;
use std::{env, io};

use ancho_cap::{Fcntls, Rights};
use ancho_testkit::{Scene, Variant, stage};

fn scene() -> Scene {
    Scene::with(Variant::AUTO, Some(env!("CARGO_BIN_EXE_ancho")))
}

#[test]
fn shows_capability_mode_and_rights() {
    if env::var_os("CONFINE").is_some() {
        let log = File::create("log\x1b").unwrap();
        ancho_cap::limit_rights(&log, Rights::WRITE | Rights::FCNTL).unwrap();
        ancho_cap::limit_fcntls(&log, Fcntls::GETFL).unwrap();
        ancho_cap::enter().unwrap();
        println!("\nready");
        io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let t = scene();
    let program = t
        .program(stage(env::current_exe().unwrap()))
        .env("CONFINE", "1");
    let mut confined = program
        .args(["--nocapture", "shows_capability_mode"])
        .spawn();
    while confined.read_line() != "ready" {}
    let table = t.ancho(&format!("inspect {}", confined.pid())).succeeds();
    let lines: Vec<String> = table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert!(lines[0].ends_with(": in capability mode"), "{table}");
    assert!(lines[2].starts_with("0 pipe r- all pipe:"), "{table}");
    assert_eq!(
        lines[5],
        t.expand("3 file -w write,fcntl fcntls=getfl $W/log\\u{1b}"),
        "{table}"
    );
    let json = t.ancho(&format!("inspect --json {}", confined.pid()));
    let found: serde_json::Value = serde_json::from_str(&json.succeeds()).unwrap();
    assert_eq!(found["confinement"], "capability-mode");
    assert_eq!(
        found["descriptors"][3]["rights"],
        serde_json::json!(["write", "fcntl"])
    );
}

#[test]
fn names_a_missing_process() {
    scene()
        .ancho("inspect 4294967295")
        .exits(125)
        .complains("no such process");
}
