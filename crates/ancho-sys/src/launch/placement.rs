//! Choosing a task's processor for a moment. Raw calls only.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Errno, Sysno, raw};

/// A child that is kept off the caller's processor, where a scheduler may leave it waiting while
/// another idles. It must start no process and execute nothing until it is released.
#[must_use]
pub(super) struct Away(Option<(Pid, CpuSet)>);

impl Away {
    pub(super) fn keep(child: Pid) -> Away {
        let narrow = |allowed: &CpuSet| {
            let (mut others, mut own) = (*allowed, 0u32);
            // SAFETY: the kernel writes one `unsigned`. Finding the vDSO's version would take longer.
            let _ = unsafe { raw::syscall(Sysno::getcpu, [raw::output(&mut own)]) };
            others.unset(own as usize);
            sched_setaffinity(Some(child), &others).is_ok()
        };
        let allowed = sched_getaffinity(None).ok().filter(narrow);
        Away(allowed.map(|allowed| (child, allowed)))
    }

    /// Lets the child run wherever the caller could, or fails.
    pub(super) fn release(self) -> Result<(), Errno> {
        self.0
            .map_or(Ok(()), |(child, allowed)| restore(Some(child), &allowed))
    }
}

/// A thread that is kept on one processor for as long as this lives. It must start nothing meanwhile.
#[derive(Debug)]
pub struct Pinned {
    thread: Option<Pid>,
    allowed: CpuSet,
    only: CpuSet,
}

impl Pinned {
    /// Pins `thread`, or the calling one, if it may run on `processor` and on others too.
    pub fn to(processor: usize, thread: Option<Pid>) -> Option<Pinned> {
        let allowed = sched_getaffinity(thread).ok()?;
        (allowed.count() > 1 && allowed.is_set(processor)).then_some(())?;
        let mut only = CpuSet::new();
        only.set(processor);
        sched_setaffinity(thread, &only).ok()?;
        Some(Pinned {
            thread,
            allowed,
            only,
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // Any other set is somebody's choice, or that of a thread which has taken over the number.
        if sched_getaffinity(self.thread) == Ok(self.only) {
            // It fails only if the thread has gone, or every processor that it was allowed.
            let _ = restore(self.thread, &self.allowed);
        }
    }
}

/// Lets `thread` run on the processors that it was `allowed` before.
fn restore(thread: Option<Pid>, allowed: &CpuSet) -> Result<(), Errno> {
    // The kernel remembers a narrower set, and would keep to it if the cpuset later grew.
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|processor| all.set(processor));
    sched_setaffinity(thread, &all)?;
    match sched_getaffinity(thread)? == *allowed {
        true => Ok(()),
        false => sched_setaffinity(thread, allowed),
    }
}

/// Moves `child`, which is about to run, off the caller's processor.
pub(crate) fn send_elsewhere(child: Pid) -> Result<(), Errno> {
    Away::keep(child).release()
}

/// Leaves the calling thread's processor to a thread that it has just started. Says whether it now
/// has another to run on.
pub fn step_aside() -> bool {
    sched_getaffinity(None).is_ok_and(|allowed| allowed.count() > 1)
        && send_elsewhere(rustix::thread::gettid()).is_ok()
}
