//! The entries of `/proc` that a worker keeps open while one thread makes call after call.
//!
//! They save finding the entry, and never its content, which the kernel works out at each use. An
//! entry belongs to a task and not to its number, so once that task has gone it only fails.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};

use crate::Result;

/// How many calls in a row a thread makes before keeping its entries is likely to pay.
const STREAK: u32 = 8;

/// What can be kept.
#[derive(Clone, Copy)]
pub(crate) enum Kept {
    /// The link to the caller's working directory, and not the directory.
    WorkingDirectory,
    /// The directory of the links to the caller's descriptors.
    Descriptors,
    /// The caller's status.
    Status,
    /// The directory of the links to the worker's own descriptors.
    OwnDescriptors,
}

#[derive(Default)]
struct Recent {
    thread: i32,
    calls: u32,
    entries: [Option<OwnedFd>; 4],
}

thread_local! {
    static RECENT: RefCell<Recent> = RefCell::default();
}

/// Says that this worker now serves `thread`. A worker that never says so keeps nothing.
pub(crate) fn serve(thread: i32) {
    RECENT.with_borrow_mut(|recent| match recent.thread == thread {
        true => recent.calls = recent.calls.saturating_add(1),
        false => {
            *recent = Recent {
                thread,
                ..Recent::default()
            }
        }
    });
}

/// Closes all that this worker keeps, since a thousand that wait would use up the descriptors.
pub(crate) fn forget() {
    RECENT.take();
}

impl Kept {
    /// Acts on this entry of the thread that is being served. `None` means that it is not kept, or
    /// that the act failed. The entry's path must then be used, which gives the error that counts.
    pub(crate) fn with<T>(self, act: impl FnOnce(BorrowedFd<'_>) -> Result<T>) -> Option<T> {
        RECENT.with_borrow_mut(|recent| {
            if recent.calls < STREAK {
                return None;
            }
            let slot = &mut recent.entries[self as usize];
            let entry = slot.take().or_else(|| self.open(recent.thread).ok())?;
            let result = act(entry.as_fd()).ok()?;
            *slot = Some(entry);
            Some(result)
        })
    }

    fn open(self, thread: i32) -> Result<OwnedFd> {
        let (path, flags) = match self {
            Kept::WorkingDirectory => (format!("/proc/{thread}/cwd"), OFlags::PATH),
            Kept::Descriptors => (format!("/proc/{thread}/fd"), OFlags::PATH),
            Kept::Status => (format!("/proc/{thread}/status"), OFlags::RDONLY),
            Kept::OwnDescriptors => ("/proc/thread-self/fd".to_owned(), OFlags::PATH),
        };
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, Mode::empty())
    }
}
