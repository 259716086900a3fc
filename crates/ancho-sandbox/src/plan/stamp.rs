//! Telling whether the host is still as it was when a view was built.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};

/// Tells a file from what replaces it, and from itself once it has changed.
pub(super) type Stamp = Option<(u64, u64, i64, u64)>;

pub(super) fn stamp(path: &Path) -> Stamp {
    let stat = rustix::fs::stat(path).ok()?;
    Some((stat.st_dev, stat.st_ino, stat.st_ctime, stat.st_ctime_nsec))
}

/// Has an event once the host's mounts have changed. A view has a copy of them.
pub(super) fn watch_mounts() -> Option<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    rustix::fs::open("/proc/self/mountinfo", flags, Mode::empty()).ok()
}

/// It says yes only once for each change.
pub(super) fn have_mounts_changed(watch: &OwnedFd) -> bool {
    let mut changed = [PollFd::new(watch, PollFlags::PRI)];
    rustix::event::poll(&mut changed, Some(&Timespec::default())) != Ok(0)
}
