//! The workloads, one file for each group. To add a group, list it in [`ALL`].
//!
//! Their durations add up to about seven minutes, so that a whole run takes about nine.

mod capsicum;
mod fast_path;
mod git;
mod home;
mod programs;
mod proxy;
mod resident;
mod review;
mod rules;
mod script;
mod streams;

use ancho_testkit::Scene;

use crate::workload::Workload;

/// A workload's name, and the function that prepares it in a fresh scene.
pub type Named = (&'static str, fn(&Scene) -> Workload<'_>);

pub const ALL: &[&[Named]] = &[
    programs::GROUP,
    git::GROUP,
    home::GROUP,
    review::GROUP,
    fast_path::GROUP,
    streams::GROUP,
    resident::GROUP,
    proxy::GROUP,
    script::GROUP,
    rules::GROUP,
    capsicum::GROUP,
];
