//! The text of scripts, and places in it.

use crate::fault::{Fault, Result};
#[cfg(fuzzing)]
use crate::fuzzing::read;

/// The most bytes that a script may hold.
const MAX_SIZE: usize = 1 << 20;

/// One script's text. Sources, like the code parsed from them, live as long as the process.
pub struct Source {
    /// The path as the user would type it, or the name of a standard module.
    pub name: String,
    pub text: String,
    pub is_standard: bool,
}

/// A range of bytes in a source.
#[derive(Clone, Copy)]
pub struct Span {
    pub source: &'static Source,
    pub start: usize,
    pub end: usize,
}

/// A script's bytes, as far as it takes to tell that there are too many.
#[cfg(not(fuzzing))]
fn read(path: &std::path::Path) -> std::io::Result<Vec<u8>> {
    use std::io::Read;
    const USUAL_SIZE: usize = 8 << 10;
    let mut bytes = Vec::with_capacity(USUAL_SIZE);
    let mut bounded = std::fs::File::open(path)?.take(MAX_SIZE as u64 + 1);
    bounded.read_to_end(&mut bytes).map(|_| bytes)
}

impl Source {
    pub fn of_file(path: &std::path::Path) -> Result<&'static Source> {
        let name = path.display().to_string();
        match read(path) {
            Ok(bytes) => Source::decode(name, &bytes),
            Err(error) => Err(Fault::new(format!("cannot read {name}: {error}"))),
        }
    }

    /// Decodes a file, so that one saved with CRLF, CR or a byte-order mark means the same.
    pub fn decode(name: String, bytes: &[u8]) -> Result<&'static Source> {
        if bytes.len() > MAX_SIZE {
            return Err(Fault::new(format!("{name} is larger than 1 MiB"))
                .help("split it into modules, and keep data in files of its own"));
        }
        let text = str::from_utf8(bytes).map_err(|error| {
            let lines = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n');
            Fault::new(format!("{name}:{}: this is not UTF-8 text", lines.count()))
                .help("save the script in the UTF-8 encoding")
        })?;
        let mut text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        // Or the comment that `#lang` starts would run to the end, and the script would do nothing.
        if !text.trim_end().contains('\n') {
            text = text.replace('\r', "\n");
        }
        Ok(Source::keep(name, text, false))
    }

    pub fn standard(name: &str, text: &str) -> &'static Source {
        Source::keep(name.to_owned(), text.to_owned(), true)
    }

    fn keep(name: String, text: String, is_standard: bool) -> &'static Source {
        Box::leak(Box::new(Source {
            name,
            text,
            is_standard,
        }))
    }

    pub fn span(&'static self, start: usize, end: usize) -> Span {
        Span {
            source: self,
            start,
            end,
        }
    }
}

impl Span {
    pub fn text(self) -> &'static str {
        &self.source.text[self.start..self.end]
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span {
            end: last.end,
            ..self
        }
    }

    pub fn line(self) -> usize {
        self.source.text[..self.start].matches('\n').count() + 1
    }
}

impl PartialEq for Span {
    fn eq(&self, other: &Span) -> bool {
        std::ptr::eq(self.source, other.source)
            && (self.start, self.end) == (other.start, other.end)
    }
}
