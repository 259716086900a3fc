//! Having a new process run beside the one that made it. Raw calls only.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{Errno, Sysno, raw};

/// Moves `child` off the caller's processor, where a scheduler may leave it waiting while another
/// idles. The child must start no process meanwhile. Afterwards it may run wherever it could
/// before, or this fails.
pub(super) fn send_elsewhere(child: Pid) -> Result<(), Errno> {
    let Ok(allowed) = sched_getaffinity(None) else {
        return Ok(());
    };
    let (mut others, mut all) = (allowed, CpuSet::new());
    let mut own = 0u32;
    // SAFETY: the kernel writes one `unsigned`. Finding the vDSO's version would take longer.
    let _ = unsafe { raw::syscall(Sysno::getcpu, [raw::output(&mut own)]) };
    others.unset(own as usize);
    if sched_setaffinity(Some(child), &others).is_err() {
        return Ok(());
    }
    // The kernel remembers a narrower set, and would keep to it if the cpuset later grew.
    (0..CpuSet::MAX_CPU).for_each(|processor| all.set(processor));
    sched_setaffinity(Some(child), &all)?;
    match sched_getaffinity(Some(child))? == allowed {
        true => Ok(()),
        false => sched_setaffinity(Some(child), &allowed),
    }
}
