//! How fast the sandbox asks for descriptors, which decides how they are best handed over.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A caller that computes for this long between opens loses more by a move than a trip costs.
const PAUSE: Duration = Duration::from_millis(1);
/// The longest time between two descriptors of one burst.
const BURST: Duration = Duration::from_micros(50);
/// A scan, as by `grep` or `tar`, opens this often. It gains less by staying than pinning costs.
const STEP: Duration = Duration::from_micros(200);
/// So many steps among the last 32 descriptors make a scan. A compiler has fewer.
const SCAN: u32 = 24;

/// Workers may overwrite each other's notes, at the cost of a slower call.
#[derive(Debug, Default)]
pub(super) struct Pace {
    /// When the last descriptor was handed over, in nanoseconds.
    last: AtomicU64,
    /// One bit for each recent call: whether it got a descriptor as part of a burst.
    calls: AtomicU32,
    /// One bit for each recent descriptor: whether it came within a step of the one before.
    steps: AtomicU32,
}

impl Pace {
    /// Notes a call that has been served.
    pub(super) fn note_call(&self) {
        self.calls.store(self.calls.load(Relaxed) << 1, Relaxed);
    }

    /// Notes that a call gets a descriptor, and tells whether that should be its answer too. If
    /// not, a separate answer takes the caller back to the processor that it was on, or it never
    /// leaves that if it `can_stay`.
    pub(super) fn note_descriptor(&self, can_stay: bool) -> bool {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let now = START.elapsed().as_nanos() as u64;
        let gap = Duration::from_nanos(now.saturating_sub(self.last.swap(now, Relaxed)));
        self.calls.fetch_or(u32::from(gap < BURST), Relaxed);
        let steps = self.steps.load(Relaxed) << 1 | u32::from(gap < STEP);
        self.steps.store(steps, Relaxed);
        gap < PAUSE && (!can_stay || steps.count_ones() >= SCAN)
    }

    /// How many of the last 32 calls were part of a burst.
    pub(super) fn density(&self) -> u32 {
        self.calls.load(Relaxed).count_ones()
    }
}
