//! Ending every descendant of a subreaper. Raw calls only.

use rustix::process::{Pid, Signal, WaitOptions};

use super::clone::EVERY_KIND;
use super::procfs;

/// Kills and reaps the calling thread's children, but for `spared`, until none is left. In a
/// subreaper that reaches every descendant, because each death hands it the next generation.
/// Does not allocate.
///
/// A child's number cannot be reused before its parent reaps it, so no stranger is ever hit.
pub fn sweep(spared: &[Pid]) {
    let kill = |pid| rustix::process::kill_process(pid, Signal::KILL).is_ok();
    let reap = |pid| {
        matches!(
            rustix::process::waitpid(Some(pid), EVERY_KIND | WaitOptions::NOHANG),
            Ok(Some(_))
        )
    };
    // A victim may have to wait for a tracer anywhere in the list, so all are killed before any is
    // reaped, and none is waited for.
    while has_children() && count_children(spared, kill) > 0 {
        if count_children(spared, reap) == 0 {
            let pause = rustix::time::Timespec {
                tv_sec: 0,
                tv_nsec: 200_000,
            };
            let _ = rustix::thread::nanosleep(&pause);
        }
    }
}

/// Does `act` to each child but the `spared`, and counts those for which it succeeds.
fn count_children(spared: &[Pid], act: impl Fn(Pid) -> bool) -> usize {
    let mut count = 0;
    let _ = procfs::each_piece(
        rustix::fs::CWD,
        c"/proc/thread-self/children",
        b' ',
        |text| {
            let child = procfs::number(text).and_then(Pid::from_raw);
            count += usize::from(child.is_some_and(|child| !spared.contains(&child) && act(child)));
        },
    );
    count
}

fn has_children() -> bool {
    use rustix::process::{WaitId, WaitIdOptions};
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(
        WaitId::All,
        options | WaitIdOptions::from_bits_retain(EVERY_KIND.bits()),
    )
    .is_ok()
}
