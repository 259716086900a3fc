//! Whether calls come from several threads at once, or from one after another.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

/// A thread whose number is this far below the newest is taken to be newer still.
const WRAPPED: i32 = 1 << 14;

/// Workers may overwrite each other's notes, at the cost of a slower call.
#[derive(Debug, Default)]
pub(super) struct Callers {
    last: AtomicI32,
    newest: AtomicI32,
    /// One bit for each recent call: whether an older caller took over from the one before.
    switches: AtomicU32,
}

impl Callers {
    /// Notes a call that has been served.
    pub(super) fn note(&self, caller: i32) {
        // Short programs that run one after another are each the newest. Numbers wrap around.
        let newest = self.newest.load(Relaxed);
        let is_new = caller > newest || newest - caller > WRAPPED;
        if is_new {
            self.newest.store(caller, Relaxed);
        }
        let switched = self.last.swap(caller, Relaxed) != caller && !is_new;
        let switches = self.switches.load(Relaxed) << 1 | u32::from(switched);
        self.switches.store(switches, Relaxed);
    }

    /// In how many of the last 32 calls an older caller took over.
    pub(super) fn switches(&self) -> u32 {
        self.switches.load(Relaxed).count_ones()
    }
}
