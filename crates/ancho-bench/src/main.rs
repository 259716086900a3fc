//! `make bench`: measures ancho beside bare runs, bubblewrap and sandlock.
//!
//! Run it from the top of the checkout, as `ancho-bench [--once] [TABLE]...`, where `--once` takes
//! one sample of each job. Only a whole run, with no argument, replaces the manual's page.
//! `ANCHO_TEST_BINARY` names a binary other than `target/release/ancho`.

mod estimate;
mod inputs;
mod page;
mod sandbox;
mod table;
mod tables;
mod timer;
mod workload;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use inputs::Inputs;
use table::Table;

const BINARY: &str = "target/release/ancho";

/// A file that was built along with the binary under test.
fn built(name: &str) -> PathBuf {
    let binary = env::var_os("ANCHO_TEST_BINARY").unwrap_or_else(|| BINARY.into());
    let binary = std::path::absolute(binary).expect("a working directory");
    binary.with_file_name(name)
}

fn main() -> ExitCode {
    let mut wanted: Vec<String> = env::args().skip(1).collect();
    let path = if wanted.is_empty() {
        "docs/performance.md"
    } else {
        "target/bench/performance.md"
    };
    let once = wanted.iter().any(|word| word == "--once");
    wanted.retain(|word| word != "--once");
    let names = tables::ALL.map(|question| question.name);
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        eprintln!("error: there is no table {unknown}");
        eprintln!("  help: choose from {}", names.join(" "));
        return ExitCode::FAILURE;
    }

    let inputs = Inputs::default();
    let tables: Vec<Table> = tables::ALL
        .into_iter()
        .filter(|question| wanted.is_empty() || wanted.iter().any(|name| name == question.name))
        .map(|question| Table::measure(question, &inputs, once))
        .collect();
    if let Err(error) = page::write(path, &tables) {
        eprintln!("error: cannot write {path}: {error}");
        return ExitCode::FAILURE;
    }
    println!("Wrote {path}");
    if tables.iter().any(|table| table.has_failed) {
        eprintln!("error: some jobs failed, and the page says so");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
