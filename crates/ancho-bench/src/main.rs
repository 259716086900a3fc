//! `make bench`: measures ancho beside bare runs and bubblewrap.
//!
//! Run it from the top of the checkout, as `ancho-bench [--once] [NAME]...`. Each name selects the
//! workloads that start with it, and `--once` takes one sample of each. With neither, it writes
//! the performance page. `ANCHO_TEST_BINARY` names a binary other than `target/release/ancho`.

mod estimate;
mod groups;
mod page;
mod sandbox;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, panic};

use ancho_testkit::{Scene, Variant};

const BINARY: &str = "target/release/ancho";

/// A file that was built along with the binary under test.
fn built(name: &str) -> PathBuf {
    let binary = env::var_os("ANCHO_TEST_BINARY").unwrap_or_else(|| BINARY.into());
    let binary = std::path::absolute(binary).expect("a working directory");
    binary.with_file_name(name)
}

fn main() -> ExitCode {
    let mut wanted: Vec<String> = env::args().skip(1).collect();
    let writes_page = wanted.is_empty();
    let once = wanted.iter().any(|word| word == "--once");
    wanted.retain(|word| word != "--once");
    let workloads = groups::ALL.concat();
    let names: Vec<&str> = workloads.iter().map(|(name, _)| *name).collect();
    for prefix in &wanted {
        if !names.iter().any(|name| name.starts_with(prefix)) {
            eprintln!("error: no workload starts with {prefix}");
            eprintln!("  help: choose from {}", names.join(" "));
            return ExitCode::FAILURE;
        }
    }

    let (mut sections, mut status) = (Vec::new(), ExitCode::SUCCESS);
    for (name, prepare) in workloads {
        if !wanted.is_empty() && !wanted.iter().any(|prefix| name.starts_with(prefix)) {
            continue;
        }
        // A workload panics if a job fails, which must not cost the others their results.
        let measure = || prepare(&Scene::with(Variant::AUTO, Some(BINARY))).measure(once);
        match panic::catch_unwind(measure) {
            Ok(results) => {
                let section = page::section(name, &results);
                println!("{section}");
                sections.push(section);
            }
            Err(_) => {
                eprintln!("error: the workload {name} failed");
                sections.push(format!("## {name}\n\nThis workload failed.\n"));
                status = ExitCode::FAILURE;
            }
        }
    }
    if writes_page && let Err(error) = page::write(&sections) {
        eprintln!("error: cannot write the performance page: {error}");
        return ExitCode::FAILURE;
    }
    status
}
