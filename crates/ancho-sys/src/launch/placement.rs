//! Having a new process run beside the one that made it. Raw calls only.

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
        let Some((child, allowed)) = self.0 else {
            return Ok(());
        };
        // The kernel remembers a narrower set, and would keep to it if the cpuset later grew.
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|processor| all.set(processor));
        sched_setaffinity(Some(child), &all)?;
        match sched_getaffinity(Some(child))? == allowed {
            true => Ok(()),
            false => sched_setaffinity(Some(child), &allowed),
        }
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
