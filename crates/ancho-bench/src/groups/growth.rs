//! Ten times the job may take no more than ten times the time and memory.

use std::time::Instant;

use ancho_testkit::Scene;

use super::memory::resident;
use super::{Named, add_load};
use crate::contender::Contender;
use crate::results::Unit;
use crate::workload::{Attempt, Sample, TIMEOUT, Workload, succeeded, timed};

pub const GROUP: &[Named] = &[
    ("growth-grants", grants_time),
    ("growth-grants-memory", grants_memory),
    ("growth-processes", processes),
    ("growth-sandboxes", sandboxes),
];

/// Adds a row for each engine at `size` and at ten times that, and the target that joins them.
fn tenfold<'a>(
    mut workload: Workload<'a>,
    size: usize,
    sample: impl Fn(&str, usize) -> Attempt + Copy + 'a,
) -> Workload<'a> {
    for Contender { label: engine, .. } in Contender::engines("") {
        let label = |size| format!("{engine}, {size}");
        for size in [size, size * 10] {
            let engine = engine.clone();
            workload = workload.row(&label(size), false, move || sample(&engine, size));
        }
        workload = workload.at_most(&label(size * 10), 10.0, &label(size));
    }
    workload
}

fn add_files(t: &Scene) {
    for file in 0..10_000 {
        t.put(&format!("$O/{}/{file}", file % 100), "");
    }
}

fn granting(engine: &str, count: usize) -> String {
    let flags: String = (0..count)
        .map(|file| format!(" -r ../o/{}/{file}", file % 100))
        .collect();
    Contender::ancho(engine, &flags).prefix
}

fn grants_time(t: &Scene) -> Workload<'_> {
    add_files(t);
    let workload = Workload::new(
        "Starting `/bin/true` with this many files granted",
        Unit::Seconds,
        3,
    );
    tenfold(workload, 1000, |engine, count| {
        timed(t.command(&format!("{} /bin/true", granting(engine, count))))
    })
}

fn grants_memory(t: &Scene) -> Workload<'_> {
    add_files(t);
    add_load(t);
    let workload = Workload::new(
        "ancho's memory with this many files granted",
        Unit::Megabytes,
        1,
    );
    tenfold(workload, 1000, |engine, count| {
        resident(t, &granting(engine, count), "open 1 1")
    })
}

fn processes(t: &Scene) -> Workload<'_> {
    add_load(t);
    let workload = Workload::new(
        "This many processes, each opening a file 50 times",
        Unit::Seconds,
        3,
    );
    tenfold(workload, 100, |engine, count| {
        let prefix = Contender::ancho(engine, "").prefix;
        timed(t.command(&format!("{prefix} ./load open {} {count}", count * 50)))
    })
}

fn sandboxes(t: &Scene) -> Workload<'_> {
    add_load(t);
    let workload = Workload::new(
        "Starting this many sandboxes, all alive at once, and ending them",
        Unit::Seconds,
        3,
    );
    tenfold(workload, 10, |engine, count| {
        let job = format!(
            "{} ./load open 100 1 hold",
            Contender::ancho(engine, "").prefix
        );
        let script = format!(
            "exec 3<&0; for i in $(seq {count}); do {{ {job} <&3 || echo failed; }} & done; wait"
        );
        let start = Instant::now();
        let mut run = t.sh(&script).timeout(TIMEOUT).spawn();
        for _ in 0..count {
            if run.try_read_line()? != "done" {
                return Err(format!("failed: {}", run.stop()));
            }
        }
        let output = succeeded(run.try_wait()?)?.stdout;
        Ok(Sample {
            value: start.elapsed().as_secs_f64(),
            output,
        })
    })
}
