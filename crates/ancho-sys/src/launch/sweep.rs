//! Ending every descendant of a subreaper. Raw calls only.

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitOptions};

/// Kills and reaps the calling thread's children, but for `spared`, until none is left. In a
/// subreaper that reaches every descendant, because each death hands it the next generation.
/// Does not allocate.
///
/// A child's number cannot be reused before its parent reaps it, so no stranger is ever hit.
pub fn sweep(spared: &[Pid]) {
    let every_kind = WaitOptions::from_bits_retain(libc::__WALL as u32);
    let mut listing = [0; 8192];
    while has_children() {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(c"/proc/thread-self/children", flags, Mode::empty());
        let Ok(length) = file.and_then(|file| rustix::io::read(file, &mut listing)) else {
            return;
        };
        // Each number ends with a space. One that the buffer cut short waits for the next round.
        let numbers = listing[..length].split_inclusive(|byte| *byte == b' ');
        let numbers =
            numbers.filter_map(|text| str::from_utf8(text.strip_suffix(b" ")?).ok()?.parse().ok());
        let victims = numbers
            .filter_map(Pid::from_raw)
            .filter(|pid| !spared.contains(pid));
        let killed = victims
            .clone()
            .filter(|pid| rustix::process::kill_process(*pid, Signal::KILL).is_ok());
        if killed.count() == 0 {
            return;
        }
        // A victim may have to wait for a tracer among the next generation, so block on none.
        let reap = |pid: &Pid| {
            matches!(
                rustix::process::waitpid(Some(*pid), every_kind | WaitOptions::NOHANG),
                Ok(Some(_))
            )
        };
        if victims.filter(reap).count() == 0 {
            let pause = rustix::time::Timespec {
                tv_sec: 0,
                tv_nsec: 200_000,
            };
            let _ = rustix::thread::nanosleep(&pause);
        }
    }
}

fn has_children() -> bool {
    use rustix::process::{WaitId, WaitIdOptions};
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::waitid(
        WaitId::All,
        options | WaitIdOptions::from_bits_retain(libc::__WALL as u32),
    )
    .is_ok()
}
