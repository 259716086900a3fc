//! The library's calls and compartments.

use ancho_testkit::{User, stage};

use crate::built;
use crate::inputs::{self, Inputs};
use crate::sandbox::BARE;
use crate::table::{Question, Shows, Table};
use crate::timer::self_timed;
use crate::workload::Workload;

pub const QUESTION: Question = Question {
    name: "library",
    heading: "The library",
    shows: Shows::Times,
    measure,
};

/// Each job's description, its bare command, and the one that uses the library.
const JOBS: [[&str; 3]; 5] = [
    [
        "`read` of a limited descriptor, in capability mode",
        "./capsicum read 500000",
        "./capsicum read 500000 confined",
    ],
    [
        "reading a small file through `fileargs_open`",
        "./capsicum cat 2000",
        "./capsicum cat 2000 confined",
    ],
    [
        "`fork` of a child that calls `cap_enter`",
        "./capsicum fork 200",
        "./capsicum enter 200",
    ],
    [
        "one call in a new C compartment, beside `fork` and `exec`",
        "./capsicum exec 100 ./capsicum",
        "./capsicum sandbox 100",
    ],
    [
        "the same with Rust's `compartment!`",
        "./capsicum exec 100 ./capsicum",
        "$ROUND_TRIPS 100",
    ],
];

fn measure(table: &mut Table, _: &Inputs) {
    let t = &inputs::empty();
    t.put("capsicum.c", include_str!("../programs/capsicum.c"));
    t.command("cc -O2 -s -Wl,--gc-sections -o capsicum capsicum.c")
        .user(User::current())
        .args(["-I", concat!(env!("CARGO_MANIFEST_DIR"), "/../../include")])
        .arg(built("libancho_capi.a"))
        .succeeds();
    t.define(
        "ROUND_TRIPS",
        stage(built("examples/round_trips")).display(),
    );
    for [description, bare, confined] in JOBS {
        let lines = vec![(BARE, bare.to_owned()), ("ancho", confined.to_owned())];
        table.add(Workload::new(description, 3).runs(lines, |line| self_timed(t.command(line))));
    }
}
