//! Scripts: a walk over many files.

use std::fs;

use ancho_testkit::Scene;

use super::Named;
use crate::results::Unit;
use crate::workload::{Attempt, Sample, Workload, timed};

pub const GROUP: &[Named] = &[("script-walk", walk)];

fn add_scripts(t: &Scene) {
    t.put("walk.cap", include_str!("inputs/walk.cap"));
    t.put("count.amb", include_str!("inputs/count.amb"));
}

fn walk(t: &Scene) -> Workload<'_> {
    add_scripts(t);
    for folder in 0..1000 {
        // Links, because a million inodes would take most of the benchmark's time to make.
        let first = t.put(&format!("tree/{}/{folder}/0", folder / 100), "");
        for name in 1..1000 {
            fs::hard_link(&first, first.with_file_name(name.to_string())).expect("room for a link");
        }
    }
    let count = |tree: &str, files: u32| -> Attempt {
        let Sample { value, output } =
            timed(t.command(&format!("$ANCHO script count.amb {tree}")))?;
        if output.trim() != files.to_string() {
            return Err(format!("other output: {output:?}, not {files}"));
        }
        Ok(Sample {
            value,
            output: String::new(),
        })
    };
    Workload::new(
        "A script that looks up and counts every file in a tree",
        Unit::Seconds,
        1,
    )
    .row("100,000 files", false, move || count("tree/0", 100_000))
    .row("1,000,000 files", false, move || count("tree", 1_000_000))
    .at_most("1,000,000 files", 10.0, "100,000 files")
}
