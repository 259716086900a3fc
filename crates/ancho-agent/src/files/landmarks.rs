//! The read-only directories that have just been found to be no symbolic links.
//!
//! `realpath` asks that of each directory on its way, which makes half of a compiler's calls. Only
//! that answer is given from here: every other lookup goes to the kernel.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ancho_policy::Rights;

use crate::{Agent, lock};

/// How late a change from outside may be seen.
const LIFETIME: Duration = Duration::from_millis(10);
const MOST_LANDMARKS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Landmarks(Mutex<Option<Batch>>);

/// Paths that are forgotten together.
#[derive(Debug)]
struct Batch {
    /// No path was looked at before this.
    begun: Instant,
    paths: BTreeSet<Vec<u8>>,
}

impl Batch {
    fn is_old(&self) -> bool {
        self.begun.elapsed() > LIFETIME
    }
}

impl Landmarks {
    /// Whether the sandbox's `path`, spelled just so, is a directory.
    pub(crate) fn has(&self, path: &[u8]) -> bool {
        let batch = lock(&self.0);
        (batch.as_ref()).is_some_and(|batch| batch.paths.contains(path) && !batch.is_old())
    }
}

impl Agent {
    /// Notes that a lookup which began at `time`, and met no link, found a directory at the host's `path`.
    pub(super) fn note_landmark(&self, path: &Path, time: Instant) {
        if self.is_observed || !self.is_fixed(path) {
            return;
        }
        let mut batch = lock(&self.landmarks.0);
        batch.take_if(|batch| batch.is_old());
        let batch = batch.get_or_insert(Batch {
            begun: time,
            paths: BTreeSet::new(),
        });
        if time >= batch.begun && batch.paths.len() < MOST_LANDMARKS {
            batch.paths.insert(path.as_os_str().as_bytes().to_vec());
        }
    }

    /// Whether the sandbox has the host's `path` at that path alone, and no grant lets it change
    /// that or a directory on the way there.
    fn is_fixed(&self, path: &Path) -> bool {
        let only_reads = |path| Rights::READ_ONLY.contains(self.setup.authority.at(path).reach());
        !self.setup.namespace.shows_elsewhere(path) && path.ancestors().all(only_reads)
    }
}
