//! What the compartment adds to `ancho-gzip`: Capsicum's figure 15, at its smallest file.

use ancho_testkit::{Scene, compile, stage};

use super::Named;
use super::capsicum::built;
use crate::contender::BARE;
use crate::results::Unit;
use crate::workload::{Workload, self_timed};

const CONFINED: &str = "in a compartment";

pub const GROUP: &[Named] = &[("gzip", fixed_cost)];

fn fixed_cost(t: &Scene) -> Workload<'_> {
    t.define(
        "REPEAT",
        compile("repeat", include_str!("inputs/repeat.c")).display(),
    );
    t.define("GZIP", stage(built().join("ancho-gzip")).display());
    t.put("small", "x");
    let repeat = || t.command("$REPEAT 15 $GZIP -kf small");
    let description = "`ancho-gzip` on one byte, beside the same with no compartment, \
        which is little but a fork and exec; each sample is the median of 15 runs";
    Workload::new(description, Unit::Seconds, 15)
        .row(BARE, false, move || {
            self_timed(repeat().env("ANCHO_COMPARTMENTS", "in-process"))
        })
        .row(CONFINED, false, move || self_timed(repeat()))
        .paper("Capsicum's compartment adds 2.9× a fork and exec")
        // The run itself, and twice as much for the compartment.
        .at_most(CONFINED, 3.0, BARE)
}
