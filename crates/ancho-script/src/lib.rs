//! The SHILL language: scripts whose contracts say, and enforce, what they may touch.
//!
//! [`run`] runs an ambient script, and [`check`] examines a script of either dialect without
//! running it. A script's code and its top-level values stay in memory until the process ends.
//!
//! Each folder imports only from those before it: `syntax` parses, `load` binds names, `object`
//! makes system calls, `value` holds the data, `eval` runs code and contracts, `exec` runs programs,
//! and `builtins` names it all. `authority` is `ancho check`.

mod authority;
mod budget;
mod builtins;
mod eval;
mod exec;
mod fault;
#[cfg(fuzzing)]
mod fuzzing;
mod load;
mod object;
mod options;
mod source;
mod syntax;
mod value;

use std::path::Path;

use eval::{Interpreter, on_large_stack};
use fault::Fault;
#[cfg(fuzzing)]
pub use fuzzing::fuzz;
use load::Program;
pub use options::Options;
use syntax::Dialect;

/// Why a script was refused or stopped. It prints as a whole diagnostic, from `error:` on.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Runs the ambient script at `path`, and returns its exit status.
pub fn run(path: &Path, options: Options) -> Result<u8, Error> {
    if options.foreground {
        exec::take_over_signals().map_err(|fault| Error(fault.render()))?;
    }
    let outcome = on_large_stack(|| {
        let program = load(path)?;
        if program.main.file.dialect == Dialect::Capability {
            let message = format!(
                "{} is a cap script, which has no authority of its own",
                path.display()
            );
            return Err(Fault::new(message)
                .help("run an ambient script that requires it and hands it capabilities"));
        }
        Interpreter::new(&program, &builtins::ALL, options).run(&program)
    });
    outcome.map_err(|fault| Error(fault.render()))
}

fn load(path: &Path) -> Result<Program, Fault> {
    let names = builtins::ALL.iter().map(|it| (it.name, it.audience));
    load::program(path, load::Builtins(names.collect()))
}

/// Checks the script at `path`, and those that it requires, without running anything.
///
/// Returns lines that describe what an ambient script hands over, or what a cap script asks for.
pub fn check(path: &Path) -> Result<String, Error> {
    let described = on_large_stack(|| authority::describe(load(path)?.main));
    described.map_err(|fault| Error(fault.render()))
}
