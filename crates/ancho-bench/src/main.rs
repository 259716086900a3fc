//! `make bench`: measures ancho beside bare runs and other sandboxes.
//!
//! Run it from the top of the checkout, as `ancho-bench [--once] [NAME]...`. Each name selects the
//! workloads that start with it, and `--once` takes one sample of each. With neither, it writes
//! the performance page. `ANCHO_TEST_BINARY` names a binary other than `target/release/ancho`.

mod chart;
mod contender;
mod estimate;
mod groups;
mod inherited;
mod page;
mod results;
mod workload;

use std::process::ExitCode;
use std::{env, panic};

use ancho_testkit::{Scene, Variant};

use crate::results::Results;

const BINARY: &str = "target/release/ancho";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (once, names): (Vec<_>, Vec<_>) = arguments.iter().partition(|word| *word == "--once");
    let known = || groups::ALL.iter().copied().flatten();
    if let Some(stray) = names
        .iter()
        .find(|name| !known().any(|(known, _)| known.starts_with(name.as_str())))
    {
        let known: Vec<&str> = known().map(|(name, _)| *name).collect();
        eprintln!(
            "error: no workload starts with {stray}\n  help: choose from {}",
            known.join(" ")
        );
        return ExitCode::FAILURE;
    }

    if let Err(error) = inherited::withhold() {
        eprintln!("error: cannot list this process's descriptors: {error}");
        return ExitCode::FAILURE;
    }

    let (mut all, mut is_whole) = (Vec::new(), true);
    for (name, prepare) in known() {
        if names.is_empty() || names.iter().any(|wanted| name.starts_with(*wanted)) {
            let scene = || Scene::with(Variant::AUTO, Some(BINARY));
            // One workload that cannot be set up must not cost the others their results.
            let measured =
                panic::catch_unwind(|| prepare(&scene()).measure(name, !once.is_empty()));
            measured
                .iter()
                .for_each(|results| println!("{}", page::section(results)));
            is_whole &= measured.as_ref().is_ok_and(Results::is_sound);
            all.extend(measured);
        }
    }
    println!("{}", page::targets(&all));
    if arguments.is_empty()
        && let Err(error) = page::write(&all)
    {
        eprintln!("error: cannot write the performance page: {error}");
        return ExitCode::FAILURE;
    }
    if !is_whole {
        eprintln!("error: a workload could not be set up, failed or gave other output");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
