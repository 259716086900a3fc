//! What one policy may cost to read, over all of its files.

use std::cell::Cell;

use crate::LoadError;

/// How much of one thing has been used.
#[derive(Debug)]
pub(crate) struct Meter {
    used: Cell<usize>,
    most: usize,
    /// The error for passing the bound, and its remedy.
    fault: &'static str,
    help: &'static str,
}

impl Meter {
    pub(crate) fn new(most: usize, fault: &'static str, help: &'static str) -> Meter {
        Meter {
            used: Cell::new(0),
            most,
            fault,
            help,
        }
    }

    /// Fails from the moment that the bound is passed.
    pub(crate) fn spend(&self, amount: usize) -> Result<(), LoadError> {
        self.used.update(|used| used.saturating_add(amount));
        if self.used.get() > self.most {
            return Err(LoadError::new(self.fault).with_help(self.help));
        }
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Budget {
    pub(crate) values: Meter,
    /// Bytes, once variables are filled in.
    pub(crate) text: Meter,
    /// The names in paths. Each may take a kilobyte in an `Authority`.
    pub(crate) names: Meter,
    /// Bytes of globs. Each takes up to a kilobyte once it is compiled.
    pub(crate) wildcards: Meter,
    /// Bytes of compiled regular expressions.
    pub(crate) expressions: Meter,
    /// Finders and `[[when]]` tables, each of which looks at the host or at the whole policy.
    pub(crate) questions: Meter,
    /// The entries of folders that a finder's `*` has stood for.
    pub(crate) entries: Meter,
}

impl Default for Budget {
    #[rustfmt::skip]
    fn default() -> Budget {
        Budget {
            values: Meter::new(1 << 16,
                "the policy has more than 65,536 values", "grant directories rather than each file in them"),
            text: Meter::new(16 << 20,
                "the policy's values come to more than 16 MiB", "use long variables less often"),
            names: Meter::new(1 << 18,
                "the policy's paths have more than 262,144 names", "grant directories higher up"),
            wildcards: Meter::new(64 << 10,
                "the policy has more than 64 KiB of wildcards", "write fewer and wider patterns"),
            expressions: Meter::new(64 << 20,
                "the policy's regular expressions take more than 64 MiB", "write fewer or simpler ones"),
            questions: Meter::new(1 << 10,
                "the policy has more than 1,024 finders and conditions", "write the paths out"),
            entries: Meter::new(1 << 16,
                "a finder's `*` stands for more than 65,536 names in all", "spell out more of the path"),
        }
    }
}
