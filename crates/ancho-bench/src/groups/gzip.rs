//! What the compartment adds to `ancho-gzip`: Capsicum's figure 15, at its smallest file.

use ancho_testkit::{Scene, compile, stage};

use super::Named;
use super::capsicum::{built, prepare};
use crate::contender::BARE;
use crate::results::Unit;
use crate::workload::{Sample, Workload, self_timed};

const ADDED: &str = "added by the compartment";

pub const GROUP: &[Named] = &[("gzip", fixed_cost)];

fn fixed_cost(t: &Scene) -> Workload<'_> {
    t.define(
        "REPEAT",
        compile("repeat", include_str!("inputs/repeat.c")).display(),
    );
    t.define("GZIP", stage(built().join("ancho-gzip")).display());
    t.put("small", "x");
    prepare(t);
    let repeat = || t.command("$REPEAT 15 $GZIP -kf small");
    let confined = move || self_timed(repeat());
    let unconfined = move || self_timed(repeat().env("ANCHO_COMPARTMENTS", "in-process"));
    let description = "`ancho-gzip` on one byte, beside a `fork` and `exec` of `true`. What the \
        compartment adds is the difference of two samples, each the median of 15 runs";
    Workload::new(description, Unit::Seconds, 15)
        .row(BARE, false, || {
            self_timed(t.command("./capsicum exec 30 /bin/true"))
        })
        .row("whole run, on a thread", false, unconfined)
        .row("whole run, in a compartment", false, confined)
        .row(ADDED, false, move || {
            let (with, without) = (confined()?, unconfined()?);
            Ok(Sample {
                value: with.value - without.value,
                ..with
            })
        })
        .paper("Capsicum's compartment adds 2.9× a fork and exec")
        .at_most(ADDED, 2.0, BARE)
}
