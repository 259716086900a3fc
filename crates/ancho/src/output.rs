//! ancho's own words.

use std::io::{self, ErrorKind, Write};

use crate::failure::Failure;

/// Writes a command's result to standard output, whose reader may have left.
pub fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut output = io::stdout();
    let written = output.write_all(text.as_ref());
    match written.and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(Failure::new(format!(
            "cannot write to standard output: {cause}"
        ))),
        _ => Ok(()),
    }
}

/// Writes to standard error, which may be closed.
pub fn remark(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes an error or a warning, with what to do about it.
pub fn say(level: &str, message: &str, help: Option<&str>) {
    let help = help.map(|help| format!("  help: {help}\n"));
    remark(&format!("{level}: {message}\n{}", help.unwrap_or_default()));
}
