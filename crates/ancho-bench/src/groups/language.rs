//! The script language: its start, and the Find example at the paper's scale.

use ancho_testkit::{Scene, compile};

use super::Named;
use crate::contender::BARE;
use crate::results::Unit;
use crate::workload::{Attempt, Sample, Workload, self_timed, timed};

pub const GROUP: &[Named] = &[
    ("script-start", start),
    ("script-find", find),
    ("script-contracts", contracts),
];

const EACH: &str = include_str!("../../../../examples/find/each.cap");
const SEQUENTIAL: &str = "$ANCHO script each.amb $W/tree needle";

fn start(t: &Scene) -> Workload<'_> {
    t.define(
        "REPEAT",
        compile("repeat", include_str!("inputs/repeat.c")).display(),
    );
    t.put("trivial.amb", "#lang shill/ambient\nanswer = 42;\n");
    let starts = move |line: &str| self_timed(t.command(&format!("$REPEAT 15 {line}")));
    Workload::new(
        "A trivial script against `/bin/true`; each sample is the median of 15 starts",
        Unit::Seconds,
        15,
    )
    .paper("SHILL takes 650 ms")
    .row(BARE, false, move || starts("/bin/true"))
    .row("script", false, move || starts("$ANCHO script trivial.amb"))
    .at_most("script", 2.5, BARE)
}

fn add_example(t: &Scene) {
    t.put("each.cap", EACH);
    t.put(
        "walk.cap",
        include_str!("../../../../examples/find/walk.cap"),
    );
    t.put(
        "each.amb",
        include_str!("../../../../examples/find/each.amb"),
    );
    t.put(
        "parallel.amb",
        include_str!("../../../../examples/find/parallel.amb"),
    );
    let text = include_str!("inputs/unit.c").repeat(4) + "needle\n";
    for file in 0..5000 {
        t.put(&format!("tree/{}/{file}.c", file % 50), &text);
    }
}

fn find(t: &Scene) -> Workload<'_> {
    add_example(t);
    let sorted = move |line: &str| -> Attempt {
        let Sample { value, output } = timed(t.command(line))?;
        let mut lines: Vec<&str> = output.lines().collect();
        lines.sort_unstable();
        Ok(Sample {
            value,
            output: lines.join("\n"),
        })
    };
    Workload::new(
        "`examples/find`: a sandboxed `grep` for each of 5,000 files, against `find -exec`",
        Unit::Seconds,
        3,
    )
    .paper("SHILL's Find benchmark has 6.01×")
    .row(BARE, false, move || {
        sorted("find $W/tree -name *.c -exec grep -H -e needle {} ;")
    })
    .row("script", false, move || sorted(SEQUENTIAL))
    .row("parallel-map", false, move || {
        sorted("$ANCHO script parallel.amb $W/tree needle")
    })
    .at_most("script", 1.3, BARE)
    .at_most("parallel-map", 0.8, BARE)
}

/// Bounds the cost of contracts from above: the same run, with all of its contracts and its walk,
/// but with a `grep` that starts no program.
fn contracts(t: &Scene) -> Workload<'_> {
    add_example(t);
    let without_grep = EACH.replace("grep = pkg-native(\"grep\", tools);", "grep = idle;");
    assert_ne!(without_grep, EACH, "the example has changed");
    t.put("idle/each.cap", without_grep + "require \"idle.cap\";");
    t.put("idle/idle.cap", include_str!("inputs/idle.cap"));
    t.command("cp walk.cap each.amb idle").succeeds();
    let time = move |line: &str| {
        timed(t.command(line)).map(|sample| Sample {
            output: String::new(),
            ..sample
        })
    };
    Workload::new(
        "The same Find, and its walk and contract checks without the programs",
        Unit::Seconds,
        1,
    )
    .paper("SHILL spends about 21% of Find checking contracts")
    .row("whole run", false, move || time(SEQUENTIAL))
    .row("walk and contracts", false, move || {
        time("$ANCHO script idle/each.amb $W/tree needle")
    })
    .at_most("walk and contracts", 0.05, "whole run")
}
