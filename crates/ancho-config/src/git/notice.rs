//! What the user is told, when a run ends, of its changes to git's settings and hooks.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::printable;

/// How many notices are kept.
const MOST_NOTICES: usize = 256;

/// Something that the user should know of a sandbox's changes to git's settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub message: String,
    /// What to do about it.
    pub help: String,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug, Default)]
pub(super) struct Notices(Mutex<BTreeSet<Notice>>);

impl Notices {
    pub(super) fn all(&self) -> Vec<Notice> {
        lock(&self.0).iter().cloned().collect()
    }

    pub(super) fn add(&self, message: String, help: &str) {
        let mut notices = lock(&self.0);
        if notices.len() < MOST_NOTICES {
            let (message, help) = (printable(message), help.to_owned());
            notices.insert(Notice { message, help });
        }
    }

    pub(super) fn refused(&self, path: &Path) {
        self.add(
            format!("the sandbox was not allowed to write {}", path.display()),
            "git could be made to run something by it; write it outside the sandbox, or make the repository in /tmp",
        );
    }

    pub(super) fn unsaved(&self, path: &Path, cause: &io::Error) {
        self.add(
            format!(
                "what the sandbox wrote to {} was not saved: {cause}",
                path.display()
            ),
            "write it outside the sandbox",
        );
    }
}
