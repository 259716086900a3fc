//! Starting a program that does nothing.

use ancho_testkit::{Scene, compile};

use super::Named;
use crate::contender::{BARE, Contender};
use crate::results::Unit;
use crate::workload::{Workload, self_timed};

pub const GROUP: &[Named] = &[("start", start)];

fn start(t: &Scene) -> Workload<'_> {
    // A small C parent spawns the runs, so that our own cost of forking does not flatter the ratios.
    t.define(
        "REPEAT",
        compile("repeat", include_str!("inputs/repeat.c")).display(),
    );
    Workload::new(
        "Starting `/bin/true`; each sample is the median of 15 starts",
        Unit::Seconds,
        15,
    )
    .rows(Contender::all(), |prefix| {
        self_timed(t.command(&format!("$REPEAT 15 {prefix} /bin/true")))
    })
    .at_most("view", 3.2, BARE)
    .at_most("view", 0.45, "bubblewrap")
    .at_most("agent", 2.6, BARE)
    .at_most("lean", 2.6, BARE)
}
