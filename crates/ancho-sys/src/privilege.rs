//! Giving up Linux capabilities.

use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::{Errno, Sysno, raw};

/// Drops every capability of the calling thread for good: with `no_new_privs` set, not even root
/// regains one by executing a program. Does not allocate.
pub fn drop_capabilities() -> Result<(), Errno> {
    rustix::thread::set_no_new_privs(true)?;
    for capability in 0.. {
        // SAFETY: the call passes no memory. It fails past the last capability, and for a thread
        // that may not change its bounding set.
        if unsafe { raw::syscall(Sysno::prctl, [libc::PR_CAPBSET_DROP as usize, capability]) }
            .is_err()
        {
            break;
        }
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    rustix::thread::set_capabilities(None, none)
}
