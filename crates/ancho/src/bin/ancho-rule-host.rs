//! Runs one plug-in for `ancho run --rule`. Unlike ancho, it must be linked dynamically.

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let path = arguments.next().unwrap_or_default();
    match ancho_sandbox::host_plugin(path.as_ref(), arguments.next()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot host a rule: {error}");
            eprintln!("  help: ancho starts this program itself; use ancho run --rule FILE.so");
            ExitCode::from(125)
        }
    }
}
