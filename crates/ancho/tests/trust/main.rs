//! The agent answers as the kernel does, and a run that goes wrong stays confined and leaves nothing.
//!
//! `ANCHO_TEST_SOAK` is the number of runs in a row. The other tests grow in step with it.

mod bounds;
mod edges;
mod faults;
mod full_disk;
mod granted_links;
mod kernel;
mod library;
mod programs;
mod project;
mod protected;
mod streams;

const USUAL_RUNS: usize = 200;

fn runs() -> usize {
    let asked = std::env::var("ANCHO_TEST_SOAK");
    asked.map_or(USUAL_RUNS, |text| text.parse().expect("a whole number"))
}

/// How many times its usual work a test does.
fn effort() -> usize {
    runs().div_ceil(USUAL_RUNS)
}
