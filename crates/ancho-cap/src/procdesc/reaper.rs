//! The thread that reports each child's end to its descriptor, and reaps the child once that is
//! closed. It takes no lock and allocates nothing, so a child forked meanwhile finds neither held.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use ancho_sys::cap::pairs::{Pairs, Watch};
use ancho_sys::cap::process::{self, BlockedSignals, USAGE_SIZE};
use rustix::net::{SendFlags, Shutdown};

use crate::Errno;

pub(super) struct Reaper {
    pid: u32,
    children: Pairs,
    running: AtomicBool,
}

/// This process's reaper, started if need be.
pub(super) fn start() -> Result<Arc<Reaper>, Errno> {
    static REAPER: Mutex<Option<Arc<Reaper>>> = Mutex::new(None);
    let mut current = REAPER.lock().unwrap_or_else(PoisonError::into_inner);
    let pid = std::process::id();
    if let Some(reaper) = current.as_ref().filter(|reaper| reaper.pid == pid) {
        return Ok(Arc::clone(reaper));
    }
    let reaper = Arc::new(Reaper {
        pid,
        children: Pairs::new()?,
        running: AtomicBool::new(false),
    });
    let shared = Arc::clone(&reaper);
    let _blocked = BlockedSignals::all();
    let thread = std::thread::Builder::new().name("ancho-reaper".into());
    thread
        .spawn(move || shared.run())
        .map_err(|_| Errno::AGAIN)?;
    while !reaper.running.load(Ordering::Acquire) {
        std::thread::yield_now();
    }
    // One inherited from a parent names a descriptor that this program may have closed since.
    std::mem::forget(current.replace(Arc::clone(&reaper)));
    Ok(reaper)
}

impl Reaper {
    pub fn watch(&self, pidfd: OwnedFd, far: OwnedFd) -> Result<(), Errno> {
        self.children
            .add([pidfd, far], Watch::FirstReadable)
            .map_err(|(errno, _)| errno)
    }

    fn run(&self) {
        self.running.store(true, Ordering::Release);
        while let Ok((watch, mut pair)) = self.children.take() {
            // Closing a socket with the record unread is an error at its peer.
            if watch == Watch::FirstReadable && report(&pair).is_ok() {
                match self.children.add(pair, Watch::SecondFailed) {
                    Ok(()) => continue,
                    Err((_, back)) => pair = back,
                }
            }
            let _ = process::outcome(pair[0].as_fd(), true);
        }
    }
}

/// The child stays a zombie, so its id stays its own for as long as the descriptor can use it.
fn report([pidfd, far]: &[OwnedFd; 2]) -> Result<(), Errno> {
    let sent = process::outcome(pidfd.as_fd(), false).and_then(|(status, usage)| {
        let mut record = [0; 4 + USAGE_SIZE];
        record[..4].copy_from_slice(&status.to_ne_bytes());
        record[4..].copy_from_slice(&usage);
        rustix::net::send(far, &record, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
    });
    rustix::net::shutdown(far, Shutdown::Both)?;
    sent.map(drop)
}
