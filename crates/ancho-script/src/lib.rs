//! The SHILL language: scripts whose contracts say, and enforce, what they may touch.
//!
//! [`run`] runs an ambient script, and [`check`] examines a script of either dialect without
//! running it. A script's code and its top-level values stay in memory until the process ends.

mod authority;
mod budget;
mod builtins;
mod capability;
mod contract;
mod eval;
mod exec;
mod fault;
#[cfg(fuzzing)]
mod fuzzing;
mod module;
mod resolve;
mod source;
mod syntax;
mod value;

use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use ancho_policy::Engine;
use eval::{Interpreter, on_large_stack};
use fault::Fault;
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
use module::Loader;
use source::Source;
use syntax::Dialect;

/// How to run a script.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What the script gets from `arguments`.
    pub arguments: Vec<OsString>,
    /// Whether to describe, on standard error, each sandbox and what it was denied.
    pub explain: bool,
    /// The engine of each sandbox, or `None` for the cheapest that keeps the whole promise.
    pub engine: Option<Engine>,
}

/// Why a script was refused or stopped. It prints as a whole diagnostic, from `error:` on.
#[derive(Clone, Debug)]
pub struct Error(String);

/// Runs the ambient script at `path`, and returns its exit status.
pub fn run(path: &Path, options: Options) -> Result<u8, Error> {
    let outcome = Source::of_file(path).and_then(|source| run_source(path, source, options));
    match outcome {
        Ok(()) => Ok(0),
        Err(Fault::Exit(status)) => Ok(status),
        Err(fault) => Err(Error(fault.render())),
    }
}

fn run_source(path: &Path, source: &'static Source, options: Options) -> Result<(), Fault> {
    on_large_stack(|| {
        let module = Loader::new().file_from(path, || Ok(source))?;
        if module.file.dialect == Dialect::Capability {
            return Err(Fault::new(format!(
                "{} is a cap script, which has no authority of its own",
                path.display()
            ))
            .help("run an ambient script that requires it and hands it capabilities"));
        }
        Interpreter::new(options).instantiate(module).map(drop)
    })
}

/// Checks the script at `path`, and those that it requires, without running anything.
///
/// Returns lines that describe what an ambient script hands over, or what a cap script asks for.
pub fn check(path: &Path) -> Result<String, Error> {
    let describe = || Loader::new().file(path).and_then(authority::describe);
    let described = on_large_stack(describe);
    described.map_err(|fault| Error(fault.render()))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
