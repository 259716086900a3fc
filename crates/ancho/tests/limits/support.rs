//! The load program, and running it for a report.

pub use ancho_testkit::*;
pub use serde_json::{Value, json};

pub const MIB: u64 = 1 << 20;

/// Defines `$LOAD`.
pub fn add_load(t: &Scene) -> std::path::PathBuf {
    let load = compile("load", include_str!("load.c"));
    t.define("LOAD", load.display());
    load
}

pub fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text:?}"))
}

/// The report of `ancho run` with these arguments, and what it printed.
#[track_caller]
pub fn reported(t: &Scene, arguments: &str) -> (Value, Output) {
    add_load(t);
    let output = t.run(&format!("--report $O/report {arguments}")).output();
    let report = parse(&t.read("$O/report"));
    assert_eq!(report["exit_code"], json!(output.code()), "{output}");
    (report, output)
}

/// Asserts that the load succeeds under `limits`.
#[track_caller]
pub fn fits(t: &Scene, limits: &str, load: &str) -> Value {
    let (report, output) = reported(t, &format!("{limits} -- $LOAD {load}"));
    assert!(output.status.success(), "{report:#}\n{output}");
    report
}

/// Asserts that the load is ended by the one limit that `limits` sets, which is named `verdict`.
#[track_caller]
pub fn is_ended(t: &Scene, limits: &str, load: &str, verdict: &str) -> Value {
    let (report, output) = reported(t, &format!("{limits} -- $LOAD {load}"));
    assert_eq!(report["verdict"], verdict, "{report:#}\n{output}");
    assert_eq!(report["exit_code"], 137);
    assert_eq!(report["limits"][verdict]["ended_the_run"], true);
    output.complains(limits);
    report
}

/// The live processes whose command line mentions the scene's `$W`.
pub fn processes_of(t: &Scene) -> Vec<Process> {
    let mark = t.expand("$W");
    let mut found = Process::all();
    found.retain(|process| process.command_line.contains(&mark));
    found
}
