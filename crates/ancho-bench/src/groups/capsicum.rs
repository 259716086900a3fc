//! The library's calls and compartments.

use ancho_testkit::{Scene, User, stage};

use super::Named;
use crate::built;
use crate::sandbox::BARE;
use crate::workload::{Workload, self_timed};

const LIMITED: &str = "limited, in capability mode";

pub const GROUP: &[Named] = &[
    ("library-read", |t| {
        let rows = [(BARE, "read 500000"), (LIMITED, "read 500000 confined")];
        calls(t, "`read` of one byte", &rows)
    }),
    ("library-fstat", |t| {
        let rows = [(BARE, "fstat 200000"), (LIMITED, "fstat 200000 confined")];
        calls(t, "`fstat` of shared memory", &rows)
    }),
    ("library-lseek", |t| {
        let rows = [(BARE, "lseek 500000"), (LIMITED, "lseek 500000 confined")];
        calls(t, "`lseek` in shared memory", &rows)
    }),
    ("library-pread", |t| {
        let rows = [(BARE, "pread 500000"), (LIMITED, "pread 500000 confined")];
        calls(t, "`pread` of one byte", &rows)
    }),
    ("library-poll", |t| {
        let rows = [(BARE, "poll 200000"), (LIMITED, "poll 200000 confined")];
        calls(t, "`poll` of one descriptor that is ready", &rows)
    }),
    ("library-fileargs", |t| {
        let rows = [
            (BARE, "cat 5000"),
            ("`fileargs_open`, in capability mode", "cat 5000 confined"),
        ];
        calls(
            t,
            "Opening, reading and closing each of 5,000 small files",
            &rows,
        )
    }),
    ("library-fork", |t| {
        let rows = [
            (BARE, "fork 300"),
            ("`pdfork`", "pdfork 300"),
            ("with `cap_enter` in the child", "enter 300"),
        ];
        calls(t, "Forking a child that exits, and waiting for it", &rows)
    }),
    ("library-compartment", |t| {
        let description = "Starting, calling and destroying a compartment. \
            The bare run is `fork` and `exec` of the C program";
        let rows = [
            (BARE, "exec 200 ./capsicum"),
            ("C, `lch_start`", "sandbox 200"),
        ];
        let rust = stage(built("examples/round_trips"));
        calls(t, description, &rows).row("Rust, `compartment!`", move || {
            self_timed(t.program(&rust).arg("200"))
        })
    }),
];

/// A workload whose rows each give a label and the arguments of `inputs/capsicum.c`.
fn calls<'a>(t: &'a Scene, description: &str, rows: &[(&str, &'static str)]) -> Workload<'a> {
    t.put("capsicum.c", include_str!("inputs/capsicum.c"));
    t.command("cc -O2 -s -Wl,--gc-sections -o capsicum capsicum.c")
        .user(User::current())
        .args(["-I", concat!(env!("CARGO_MANIFEST_DIR"), "/../../include")])
        .arg(built("libancho_capi.a"))
        .succeeds();
    let mut workload = Workload::new(description, 4);
    for &(label, arguments) in rows {
        let sample = move || self_timed(t.command(&format!("./capsicum {arguments}")));
        workload = workload.row(label, sample);
    }
    workload
}
