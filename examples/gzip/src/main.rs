//! gzip, with everything that looks at a file's bytes in a compartment.

mod codec;
mod compartment;
mod draft;
mod flags;
mod job;
mod names;
mod problem;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use crate::flags::Flags;
use crate::problem::Problem;

/// What a shell reports for a program that `SIGPIPE` ended.
const BROKEN_PIPE: i32 = 141;

struct Run {
    flags: Flags,
    failed: bool,
    warned: bool,
}

impl Run {
    fn visit(&mut self, path: &Path) {
        let result = if path == Path::new("-") {
            job::filter(&self.flags)
        } else if self.flags.recursive && path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            self.descend(path)
        } else {
            job::file(path, &self.flags)
        };
        if let Err(problem) = result {
            self.report(path, &problem);
        }
    }

    fn descend(&mut self, folder: &Path) -> Result<(), Problem> {
        // Listed first, so that the walk does not meet the files that it makes.
        let entries = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path()));
        let mut paths = entries.collect::<Result<Vec<_>, _>>()?;
        paths.sort();
        for path in paths {
            let packed = names::unpacked(&path, &self.flags.suffix).is_some();
            if path.is_dir() || packed == self.flags.unpacks() {
                self.visit(&path);
            }
        }
        Ok(())
    }

    fn report(&mut self, path: &Path, problem: &Problem) {
        if matches!(problem, Problem::ReaderGone) {
            std::process::exit(BROKEN_PIPE);
        }
        let is_warning = problem.is_warning();
        self.failed |= !is_warning;
        self.warned |= is_warning && !matches!(problem, Problem::AlreadyPacked);
        if !(is_warning && self.flags.quiet) {
            let level = if is_warning { "warning" } else { "error" };
            eprintln!("{level}: {}: {problem}", names::shown(path));
            if let Some(help) = problem.help() {
                eprintln!("  help: {help}");
            }
        }
    }
}

fn main() -> ExitCode {
    let mut flags = Flags::read();
    let files = std::mem::take(&mut flags.files);
    if flags.list && !flags.quiet {
        job::print_heading();
    }
    let mut run = Run {
        flags,
        failed: false,
        warned: false,
    };
    files.iter().for_each(|path| run.visit(path));
    match (run.failed, run.warned) {
        (true, _) => ExitCode::FAILURE,
        (false, true) => ExitCode::from(2),
        (false, false) => ExitCode::SUCCESS,
    }
}
