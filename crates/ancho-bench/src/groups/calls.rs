//! Single system calls: Ostia's tables 1 and 4, and SHILL's figure 11.

use ancho_testkit::Scene;

use super::{Named, add_load};
use crate::contender::{BARE, Contender};
use crate::results::Unit;
use crate::workload::{Workload, self_timed};

pub const GROUP: &[Named] = &[
    ("call-geteuid", |t| {
        call(t, "geteuid 200000", "`geteuid`").paper("Ostia's table 1 has 12.4×")
    }),
    ("call-open", |t| {
        let open = call(t, "open 10000", "`open` and `close`");
        open.paper("Ostia's table 1 has 7.9×")
            .at_most("agent", 6.0, BARE)
    }),
    ("call-open-absolute", |t| {
        let description = "`open` and `close` of the same file by its whole path";
        call(t, "open-whole 10000", description).at_most("agent", 6.0, BARE)
    }),
    ("call-missing", |t| {
        call(
            t,
            "missing 5000",
            "`open` of a missing file, four folders down",
        )
    }),
    ("call-stat", |t| call(t, "stat 5000", "`stat`")),
    ("call-pread-1B", |t| {
        call(t, "pread-1B 100000", "`pread` of one byte").paper("SHILL's figure 11 has 1.09×")
    }),
    ("call-pread-1MB", |t| {
        call(t, "pread-1MB 300", "`pread` of one megabyte").paper("SHILL's figure 11 has 1.01×")
    }),
    ("call-create", |t| {
        call(t, "create 2000", "Creating, closing and unlinking a file")
            .paper("SHILL's figure 11 has 1.08×")
    }),
    ("call-1-lookup", |t| {
        call(
            t,
            "lookup 5000",
            "`open`, `read` and `close` of a one-part path",
        )
        .paper("SHILL's figure 11 has 1.08×")
    }),
    ("call-5-lookups", |t| {
        call(
            t,
            "lookups 5000",
            "`open`, `read` and `close` of a five-part path",
        )
        .paper("SHILL's figure 11 has 1.18×")
    }),
    ("scaling", scaling),
];

fn call<'a>(t: &'a Scene, load: &'a str, description: &str) -> Workload<'a> {
    add_load(t);
    Workload::new(description, Unit::Seconds, 5).rows(Contender::all(), move |prefix| {
        self_timed(t.command(&format!("{prefix} ./load {load}")))
    })
}

fn scaling(t: &Scene) -> Workload<'_> {
    add_load(t);
    let description = "The time for each of a million opens under `agent`, shared among processes";
    let mut workload = Workload::new(description, Unit::Seconds, 3)
        .paper("Ostia's table 4 has 1.02× the time of one process for 10, and 1.03× for 100")
        .at_most("100 processes", 1.05, "1 process");
    for (label, processes) in [
        ("1 process", 1),
        ("10 processes", 10),
        ("100 processes", 100),
    ] {
        let line = format!(
            "{} ./load open 1000000 {processes}",
            Contender::ancho("agent", "").prefix
        );
        workload = workload.row(label, false, move || self_timed(t.command(&line)));
    }
    workload
}
