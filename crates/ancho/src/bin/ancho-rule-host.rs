//! Runs one plug-in for `ancho run --rule`. Unlike ancho, it must be linked dynamically.

use std::process::ExitCode;

#[allow(unsafe_code)]
fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let path = arguments.next().unwrap_or_default();
    // SAFETY: the user has named the library as a plug-in, and this process exists only to run it.
    match unsafe { ancho_rules::host_plugin(path.as_ref(), arguments.next()) } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: cannot host a rule: {error}");
            eprintln!("  help: ancho starts this program itself; use ancho run --rule FILE.so");
            ExitCode::from(125)
        }
    }
}
