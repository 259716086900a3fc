//! The fast path: a program gains nothing by its raw calls, and the library changes no result.

#![cfg(target_arch = "x86_64")]

mod directories;
mod pages;
mod planning;
mod programs;
mod results;

use ancho_testkit::*;
use serde_json::Value;

/// A view has the fast path only when it traps lookups or reads, as it does for `--explain`.
const WATCHED_VIEW: Variant = Variant::new("view", &["--explain"]);

/// Repeats a test under both engines that have the fast path.
macro_rules! each_fast_engine {
    ($(#[$meta:meta])* fn $test:ident $($rest:tt)+) => {
        $(#[$meta])* fn $test(t: &Scene) {
            fn body $($rest)+
            if std::env::var_os("ANCHO_TEST_NO_FAST_PATH").is_some() {
                skip!("the fast path is switched off");
            }
            body(t)
        }
        variants!($test: agent = Variant::AGENT, view = crate::WATCHED_VIEW);
    };
}
use each_fast_engine;

/// Defines `$RAW`, which makes the fast path's calls itself, as a corrupted library would.
fn add_raw_probe(t: &Scene) {
    t.define("RAW", compile("raw", include_str!("raw.c")).display());
}

/// Runs `command` under `flags`. Returns its output, and what the report says of the fast path.
fn reported(t: &Scene, flags: &str, command: &str) -> (String, Value) {
    let output = t
        .run(&format!("{flags} --report $H/report -- {command}"))
        .succeeds();
    let report: Value = serde_json::from_str(&t.read("$H/report")).unwrap();
    (output, report["fast_path"].clone())
}
