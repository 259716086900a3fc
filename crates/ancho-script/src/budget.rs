//! Bounds on the work that a script can cause before it runs.

use crate::fault::{Fault, Result};

/// The steps that loading may take, and how many more for each byte that is loaded.
const LOADING: usize = 2_000_000;
const LOADING_PER_BYTE: usize = 2;
/// How many bytes of text `ancho check` may go through to describe a script.
const DESCRIBING: usize = 32 << 20;

pub struct Budget {
    left: usize,
    refusal: fn() -> Fault,
}

impl Budget {
    /// For finding what each name stands for. A step is a scope to search, or a name to import.
    pub fn for_loading() -> Budget {
        let refusal = || {
            Fault::new(format!(
                "the script's names take more than {LOADING} steps to find"
            ))
            .help("nest fewer functions and blocks, and require fewer names")
        };
        Budget {
            left: LOADING,
            refusal,
        }
    }

    pub fn for_describing() -> Budget {
        let refusal = || {
            let size = DESCRIBING >> 20;
            Fault::new(format!(
                "the script is too tangled to describe: that takes more than {size} MiB of text"
            ))
            .help("hand over fewer capabilities at once, under shorter contracts")
        };
        Budget {
            left: DESCRIBING,
            refusal,
        }
    }

    /// Adds the steps for loading a source of this many bytes.
    pub fn allow_for(&mut self, bytes: usize) {
        self.left += bytes * LOADING_PER_BYTE;
    }

    pub fn spend(&mut self, amount: usize) -> Result<()> {
        self.left = self.left.checked_sub(amount).ok_or_else(self.refusal)?;
        Ok(())
    }
}
