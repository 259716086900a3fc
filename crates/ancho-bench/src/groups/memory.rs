//! The memory that ancho's own processes keep.

use std::fs;

use ancho_testkit::{Process, Scene};

use super::{Named, add_load};
use crate::contender::Contender;
use crate::results::Unit;
use crate::workload::{Attempt, Sample, TIMEOUT, Workload, succeeded};

pub const GROUP: &[Named] = &[("memory-idle", idle), ("memory-busy", busy)];

fn idle(t: &Scene) -> Workload<'_> {
    add_load(t);
    Workload::new("ancho's memory while the program waits", Unit::Megabytes, 3)
        .rows(Contender::engines(""), |prefix| {
            resident(t, prefix, "open 1 1")
        })
        .under("view", 4.0)
        .under("agent", 4.0)
        .under("lean", 4.0)
}

fn busy(t: &Scene) -> Workload<'_> {
    const LOADS: [(&str, &str); 4] = [
        ("10,000 calls", "open 10000 1"),
        ("1,000,000 calls", "open 1000000 1"),
        ("100 processes", "open 10000 100"),
        ("1,000 processes", "open 100000 1000"),
    ];
    add_load(t);
    let mut workload = Workload::new(
        "ancho's memory under `agent`, after serving opens",
        Unit::Megabytes,
        1,
    )
    .at_most("1,000,000 calls", 1.1, "10,000 calls")
    .under("100 processes", 20.0)
    .at_most("1,000 processes", 10.0, "100 processes");
    for (label, load) in LOADS {
        workload = workload.row(label, false, move || {
            resident(t, &Contender::ancho("agent", "").prefix, load)
        });
    }
    workload
}

/// The megabytes resident once the load is done, while its processes still live.
pub fn resident(t: &Scene, prefix: &str, load: &str) -> Attempt {
    let mut run = t
        .command(&format!("{prefix} ./load {load} hold"))
        .timeout(TIMEOUT)
        .spawn();
    let output = run.try_read_line()?;
    let (mut private, mut mapped) = (0, 0);
    for process in Process::family(run.pid())
        .iter()
        .filter(|process| process.name != "load")
    {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid));
        let status = status.map_err(|error| format!("failed: {error}"))?;
        private += kibibytes(&status, "RssAnon:")? + kibibytes(&status, "RssShmem:")?;
        mapped = mapped.max(kibibytes(&status, "RssFile:")?);
    }
    succeeded(run.try_wait()?)?;
    Ok(Sample {
        value: f64::from(private + mapped) * 1024.0 / 1e6,
        output,
    })
}

fn kibibytes(status: &str, field: &str) -> Result<u32, String> {
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let value = line.and_then(|line| line.trim_end_matches("kB").trim().parse().ok());
    value.ok_or_else(|| format!("failed: no {field} in {status}"))
}
