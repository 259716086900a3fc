//! The library's calls: Capsicum's figure 14.

use std::env;
use std::path::{Path, PathBuf};

use ancho_testkit::Scene;

use super::Named;
use crate::contender::BARE;
use crate::results::Unit;
use crate::workload::{Workload, self_timed};

const LIMITED: &str = "limited, in capability mode";

pub const GROUP: &[Named] = &[
    ("capsicum-read", |t| {
        let rows = [(BARE, "read 500000"), (LIMITED, "read 500000 confined")];
        calls(t, "`read` of one byte", &rows)
            .paper("Capsicum's figure 14 has 1.09×")
            .at_most(LIMITED, 1.25, BARE)
    }),
    ("capsicum-write", |t| {
        let rows = [(BARE, "write 500000"), (LIMITED, "write 500000 confined")];
        calls(t, "`write` of one byte", &rows)
            .paper("Capsicum's figure 14 has 1.10×")
            .at_most(LIMITED, 1.25, BARE)
    }),
    ("capsicum-fstat", |t| {
        let rows = [(BARE, "fstat 200000"), (LIMITED, "fstat 3000 confined")];
        calls(t, "`fstat` of shared memory", &rows).paper("Capsicum's figure 14 has 1.10×")
    }),
    ("capsicum-limit", |t| {
        let rows = [
            (BARE, "dup 200000"),
            ("with `cap_rights_limit`", "limit 2000"),
        ];
        calls(t, "`dup` and `close`", &rows).paper("Capsicum's figure 14 has 1.51×")
    }),
    ("capsicum-enter", |t| {
        let rows = [(BARE, "fork 300"), ("with `cap_enter`", "enter 300")];
        calls(t, "Forking a child that exits, and waiting for it", &rows)
            .paper("Capsicum's figure 14 has 1.005×")
    }),
    ("capsicum-pdfork", |t| {
        let rows = [(BARE, "fork 1000"), ("`pdfork`", "pdfork 1000")];
        calls(t, "Forking a child that exits, and waiting for it", &rows)
            .paper("Capsicum's figure 14 has 0.96×")
            .at_most("`pdfork`", 1.15, BARE)
    }),
    ("capsicum-compartment-c", |t| {
        let rows = [
            (BARE, "exec 200 ./capsicum"),
            ("`lch_start`", "sandbox 200"),
        ];
        compartments(t, "a C program", &rows).at_most("`lch_start`", 1.6, BARE)
    }),
    ("capsicum-compartment-rust", |t| {
        t.command("cp")
            .arg(built().join("examples/round_trips"))
            .arg(".")
            .user(ancho_testkit::User::current())
            .succeeds();
        compartments(t, "a Rust function", &[(BARE, "exec 200 ./round_trips")])
            .row("`compartment!`", false, || {
                self_timed(t.command("./round_trips 200"))
            })
            .at_most("`compartment!`", 1.6, BARE)
    }),
];

/// Where the binary under test is, and so the library too.
pub fn built() -> PathBuf {
    let binary = env::var_os("ANCHO_TEST_BINARY").unwrap_or_else(|| crate::BINARY.into());
    let binary = std::path::absolute(binary).expect("a working directory");
    binary.parent().map(Path::to_owned).unwrap_or_default()
}

/// Compiles `./capsicum`.
pub fn prepare(t: &Scene) {
    t.put("capsicum.c", include_str!("inputs/capsicum.c"));
    let compiler = t
        .command("cc -O2 -s -Wl,--gc-sections -o capsicum capsicum.c")
        .user(ancho_testkit::User::current());
    let include = concat!(env!("CARGO_MANIFEST_DIR"), "/../../include");
    compiler
        .args(["-I", include])
        .arg(built().join("libancho_capi.a"))
        .succeeds();
}

fn calls<'a>(t: &'a Scene, description: &str, rows: &[(&str, &'static str)]) -> Workload<'a> {
    prepare(t);
    rows.iter().fold(
        Workload::new(description, Unit::Seconds, 7),
        |workload, &(label, load)| {
            workload.row(label, false, move || {
                self_timed(t.command(&format!("./capsicum {load}")))
            })
        },
    )
}

fn compartments<'a>(t: &'a Scene, what: &str, rows: &[(&str, &'static str)]) -> Workload<'a> {
    let description = format!(
        "Starting, calling and destroying {what} as a compartment, beside `fork` and `exec`"
    );
    calls(t, &description, rows).paper("Capsicum's figure 14 has 1.86×")
}
