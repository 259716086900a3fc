//! The thread that hangs up each child's descriptor when it ends, and reaps the child once that is
//! closed. It takes no lock and allocates nothing, so a child forked meanwhile finds neither held.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use ancho_sys::cap::process::{self, BlockedSignals};
use ancho_sys::cap::triples::{Triple, Triples};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::Shutdown;

use crate::Errno;

pub(super) struct Reaper {
    pid: u32,
    children: Triples,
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
        children: Triples::new()?,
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
    pub fn watch(&self, pidfd: OwnedFd, far: OwnedFd, near: &OwnedFd) -> Result<(), Errno> {
        // An epoll set holds a descriptor without keeping it open.
        let witness = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&witness, near, EventData::new_u64(0), EventFlags::empty())?;
        self.children
            .add([pidfd, far, witness], false)
            .map_err(|(errno, _)| errno)
    }

    fn run(&self) {
        self.running.store(true, Ordering::Release);
        let is_due = |[_, _, witness]: &Triple, ended: bool| !ended || !is_open(witness);
        while let Ok((mut child, ended)) = self.children.take(is_due) {
            // It stays a zombie, so its id stays its own for as long as the descriptor can use it.
            if !ended
                && rustix::net::shutdown(&child[1], Shutdown::Both).is_ok()
                && is_open(&child[2])
            {
                match self.children.add(child, true) {
                    Ok(()) => continue,
                    Err((_, back)) => child = back,
                }
            }
            let _ = process::bury(child[0].as_fd());
        }
    }
}

/// Whether a descriptor that has been hung up is still open anywhere.
fn is_open(witness: &OwnedFd) -> bool {
    let mut space = [MaybeUninit::uninit()];
    epoll::wait(witness, &mut space, Some(&Default::default()))
        .is_ok_and(|(events, _)| !events.is_empty())
}
