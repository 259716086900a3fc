//! The `#!` line of a script, read as the kernel reads it.

use std::os::fd::AsFd;

/// How much of a file the kernel looks at.
const LONGEST_LINE: usize = 256;

/// A `#!` line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shebang {
    /// The interpreter's path.
    pub interpreter: Vec<u8>,
    /// All that follows it, which the interpreter gets as one argument.
    pub argument: Option<Vec<u8>>,
}

impl Shebang {
    /// Reads the first line of `file`, if it is a script.
    pub fn read(file: impl AsFd) -> Option<Shebang> {
        let mut start = [0; LONGEST_LINE];
        let length = rustix::io::pread(file, &mut start, 0).ok()?;
        let mut lines = start[..length]
            .strip_prefix(b"#!")?
            .split(|byte| b"\n\0".contains(byte));
        let mut line = lines.next()?;
        if line.len() == LONGEST_LINE - 2 {
            // A line may be cut short in its argument, but not in its interpreter.
            line.iter()
                .skip_while(|byte| is_blank(byte))
                .find(|byte| is_blank(byte))?;
            line = &line[..line.len() - 1];
        }
        let mut words = trim(line).splitn(2, is_blank);
        Some(Shebang {
            interpreter: words.next().filter(|word| !word.is_empty())?.to_vec(),
            argument: words.next().map(|rest| trim(rest).to_vec()),
        })
    }
}

fn is_blank(byte: &u8) -> bool {
    b" \t".contains(byte)
}

/// Unlike `trim_ascii`, this keeps a carriage return, as the kernel does.
fn trim(text: &[u8]) -> &[u8] {
    let start = text
        .iter()
        .position(|byte| !is_blank(byte))
        .unwrap_or(text.len());
    let end = text
        .iter()
        .rposition(|byte| !is_blank(byte))
        .map_or(start, |last| last + 1);
    &text[start..end]
}
