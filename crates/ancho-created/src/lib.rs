//! What the agent remembers of the files that a sandbox creates where its grant is not a plain
//! writable folder: the privileges that `+create-file with {...}` gives, and the temporary files
//! beside a file that is granted alone. In any other run both tables stay empty.
//!
//! This crate is internal, and any of it may change in any release.

mod gained;
mod temporary;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use gained::Created;
pub use temporary::{Temporaries, is_temporary};

/// Locks a mutex. A panic in the agent ends the sandbox, so a poisoned lock decides nothing more.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
