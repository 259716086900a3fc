//! Keeping a caller and its worker on one processor while a descriptor passes between them.
//!
//! A call and its answer pass one processor back and forth. A descriptor instead wakes the caller,
//! and then its worker, on whichever is idle. That takes long, and leaves a compiler with cold caches.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use ancho_sys::launch::Pinned;
use rustix::process::Pid;

use super::pool::processors;
use crate::call::Call;
use crate::{Table, Traps};

/// Whether callers may be pinned. Held for reading while one is.
///
/// A caller waits meanwhile, and so cannot tell. Another member could, or could have its own change
/// of the caller's affinity undone, so pinning ends when the first asks.
#[derive(Debug)]
pub(crate) struct Tether(RwLock<bool>);

impl Tether {
    pub(crate) fn new(table: &Table) -> Tether {
        Tether(RwLock::new(table.needs().contains(Traps::PROCESSES)))
    }

    pub(super) fn is_usable(&self) -> bool {
        self.hold().is_some()
    }

    fn hold(&self) -> Option<RwLockReadGuard<'_, bool>> {
        let guard = self.0.try_read().ok();
        guard.filter(|is_usable| **is_usable && processors() > 1)
    }

    /// Waits until no caller is pinned, and pins none again.
    pub(crate) fn cut(&self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = false;
    }
}

impl Call<'_> {
    /// Runs `act` with the caller and this worker on one processor, if they can be.
    pub(super) fn tethered<T>(&self, act: impl FnOnce() -> T) -> T {
        let guard = self.agent.tether.hold();
        let _pinned = guard.as_ref().and_then(|_| {
            // Landlock would not keep the agent from pinning a stranger.
            self.confirm().ok()?;
            let processor = rustix::thread::sched_getcpu();
            let caller = Pinned::to(processor, Some(Pid::from_raw(self.thread)?))?;
            Some((caller, Pinned::to(processor, None)))
        });
        act()
    }
}
