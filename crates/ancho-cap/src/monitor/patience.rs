//! Waiting for the next stop. Waking a sleeping processor takes longer than deciding a call, so
//! while calls come in quick succession the monitor stays awake between them.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec};

/// How long it stays awake.
const VIGIL: Duration = Duration::from_micros(60);
/// The same until a new program first keeps it waiting. Starting one takes this long between calls.
const FIRST_VIGIL: Duration = Duration::from_micros(500);
/// After vigils in vain it sleeps at once, for up to this many waits in a row.
const LONGEST_REST: u32 = 255;

pub(super) struct Patience {
    vigil: Duration,
    /// How many more waits go without a vigil.
    rest: u32,
    /// What that becomes if the next vigil is in vain.
    next_rest: u32,
}

impl Patience {
    /// The first waits are for a process that starts or ends, and are long.
    pub fn new() -> Patience {
        Patience {
            vigil: VIGIL,
            rest: 2,
            next_rest: 0,
        }
    }

    /// For a process that is about to run a program, and then to load its libraries.
    pub fn for_a_loader() -> Patience {
        Patience {
            vigil: FIRST_VIGIL,
            rest: 0,
            next_rest: 0,
        }
    }

    pub fn poll(&mut self, watched: &mut [PollFd<'_>], timeout: Option<&Timespec>) {
        if self.rest > 0 {
            self.rest -= 1;
        } else if is_soon_ready(watched, self.vigil) {
            self.next_rest = 0;
            return;
        } else {
            self.vigil = VIGIL;
            self.rest = self.next_rest;
            self.next_rest = (2 * self.next_rest + 1).min(LONGEST_REST);
        }
        let _ = rustix::event::poll(watched, timeout);
    }
}

fn is_soon_ready(watched: &mut [PollFd<'_>], vigil: Duration) -> bool {
    let start = Instant::now();
    while rustix::event::poll(watched, Some(&Timespec::default())) == Ok(0) {
        // The thread that was resumed may be waiting for this processor. If some other program
        // takes it, and for long, sleeping would have been quicker.
        std::thread::yield_now();
        if start.elapsed() > vigil {
            return false;
        }
    }
    true
}
