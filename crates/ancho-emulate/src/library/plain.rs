//! Remembering for a moment that a path of the read-only system is no symbolic link.
//!
//! A compiler calls `realpath` on each header, which asks that of the same few directories thousands
//! of times. Nothing in the sandbox can change the answer.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::kernel::{call, number};
use super::layout::state;

/// One path, in the present span of about 8 ms.
pub struct Memo {
    entry: &'static AtomicU64,
    hash: u64,
}

impl Memo {
    pub fn of(path: &[u8]) -> Option<Memo> {
        const CLOCK_MONOTONIC: usize = 1;
        let mut time = [0_u64; 2];
        // SAFETY: the kernel writes one `timespec`.
        if unsafe {
            call(
                number::CLOCK_GETTIME,
                [CLOCK_MONOTONIC, (&raw mut time) as usize],
            )
        } != 0
        {
            return None;
        }
        let mix = |hash: u64, word: u64| {
            (hash ^ word)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        let of_path = path.iter().fold(1, |hash, byte| mix(hash, (*byte).into()));
        let entries = &state().plain;
        Some(Memo {
            entry: &entries[of_path as usize % entries.len()],
            hash: mix(of_path, time[0] << 8 | time[1] >> 23),
        })
    }

    pub fn is_plain(&self) -> bool {
        self.entry.load(Relaxed) == self.hash
    }

    pub fn note_plain(self) {
        self.entry.store(self.hash, Relaxed);
    }
}
