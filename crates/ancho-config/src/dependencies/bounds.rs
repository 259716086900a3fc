//! The bounds on reading what a program needs, since its headers may be made to exhaust ancho.

use std::fmt;

pub(super) const MOST_LIBRARIES: usize = 2048;
/// The most that is read of any one table. Real ones are a few kilobytes.
pub(super) const LARGEST_TABLE: u64 = 64 * 1024;
/// Bytes that are read, kept or tried as a path. This bounds both time and memory.
const MOST_EFFORT: usize = 64 << 20;

/// The bound that a program is past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Excess {
    Libraries,
    Table,
    Effort,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Excess::Libraries => write!(f, "it needs more than {MOST_LIBRARIES} libraries"),
            Excess::Table => write!(
                f,
                "it or one of its libraries has an ELF table of more than {} KiB",
                LARGEST_TABLE >> 10
            ),
            Excess::Effort => write!(
                f,
                "the search for its libraries takes more than {} MiB of headers and names",
                MOST_EFFORT >> 20
            ),
        }
    }
}

/// What has been spent on one program.
#[derive(Debug, Default)]
pub(super) struct Effort(usize);

impl Effort {
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Excess> {
        // A few bytes still take a system call, or an allocation.
        const LEAST: usize = 256;
        self.0 = self.0.saturating_add(bytes.max(LEAST));
        if self.0 > MOST_EFFORT {
            return Err(Excess::Effort);
        }
        Ok(())
    }
}
