//! Bounds on what a run may use.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

/// Bounds on a run and everything that it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Wall-clock time.
    pub timeout: Option<Duration>,
    /// Processor time, summed over every process.
    pub cpu: Option<Duration>,
    /// Memory in use at one moment, with what the private `/tmp` and `/dev/shm` hold.
    pub memory: Option<Size>,
    /// Processes and threads alive at one moment.
    pub processes: Option<NonZeroU32>,
    /// The size to which any one file may be written.
    pub file_size: Option<Size>,
}

/// A number of bytes. It is written as `4096`, `64K`, `256M` or `1.5G`, in powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// Text that is not a [`Size`].
#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not a size ({cause}); write one such as 4096, 64K, 256M or 1.5G")]
pub struct SizeError {
    text: String,
    cause: parse_size::Error,
}

impl FromStr for Size {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Size, SizeError> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text);
        bytes.map(Size).map_err(|cause| SizeError {
            text: text.to_owned(),
            cause,
        })
    }
}

/// The shortest whole form that reads back as the same size.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "T"), (30, "G"), (20, "M"), (10, "K")];
        let whole = |(shift, _): &(u32, &str)| self.0 != 0 && self.0.trailing_zeros() >= *shift;
        let (shift, unit) = units.into_iter().find(whole).unwrap_or((0, ""));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}
