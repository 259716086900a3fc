//! Reads a script's file.

use std::path::Path;

use crate::fault::{Fault, Result};
#[cfg(fuzzing)]
use crate::fuzzing::read;
use crate::source::Source;

const MAX_SIZE: usize = 1 << 20;

/// Reads at most one byte more than a script may hold.
#[cfg(not(fuzzing))]
fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    use std::io::Read;
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path)?;
    file.take(MAX_SIZE as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads and decodes a file, so that one saved with CRLF, CR or a byte-order mark means the same.
pub fn read_source(path: &Path) -> Result<&'static Source> {
    let name = path.display().to_string();
    let bytes = read(path).map_err(|error| Fault::new(format!("cannot read {name}: {error}")))?;
    if bytes.len() > MAX_SIZE {
        return Err(Fault::new(format!("{name} is larger than 1 MiB"))
            .help("split it into modules, and keep data in files of its own"));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let lines = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n');
        Fault::new(format!("{name}:{}: this is not UTF-8 text", lines.count()))
            .help("save the script in the UTF-8 encoding")
    })?;
    let mut text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    // In a file with CR alone, the `#lang` line would be a comment that swallows the whole script.
    if !text.trim_end().contains('\n') {
        text = text.replace('\r', "\n");
    }
    Ok(Source::leak(name, text, false))
}
