//! Acts with a caller's credentials, which it may have reduced since the monitor started.

use procfs_core::process::Status;
use rustix::fs::{Gid, Mode, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::procfs::Procfs;
use crate::Errno;

#[derive(Clone, PartialEq, Eq)]
struct Identity {
    /// Real, and for the file system.
    users: [Uid; 2],
    groups: [Gid; 2],
    supplementary: Vec<Gid>,
    capabilities: CapabilitySet,
}

/// The monitor's own identity, which returns when this is dropped.
pub(crate) struct Assumed {
    own: Identity,
    assumed: Identity,
    umask: Mode,
}

pub(super) fn assume(procfs: &Procfs, thread: i32) -> Result<Assumed, Errno> {
    let (own, _) = Identity::of(procfs, "self")?;
    let (mut assumed, umask) = Identity::of(procfs, &thread.to_string())?;
    let namespace = |who: &str| Some(procfs.stat(&format!("{who}/ns/user")).ok()?.st_ino);
    // Capabilities in a user namespace of the caller's own making count for nothing here.
    let shared = namespace("self") == namespace(&thread.to_string());
    assumed.capabilities &= if shared {
        rustix::thread::capabilities(None)?.permitted
    } else {
        CapabilitySet::empty()
    };
    let guard = Assumed {
        own,
        assumed,
        umask: rustix::process::umask(umask),
    };
    guard.assumed.replace(&guard.own)?;
    Ok(guard)
}

impl Drop for Assumed {
    fn drop(&mut self) {
        rustix::process::umask(self.umask);
        // If this fails the monitor is left weaker, and the next call starts from what it then is.
        let _ = self.own.replace(&self.assumed);
    }
}

impl Identity {
    fn of(procfs: &Procfs, who: &str) -> Result<(Identity, Mode), Errno> {
        let status: Status = procfs.parse(&format!("{who}/status"))?;
        let umask = Mode::from_raw_mode(status.umask.ok_or(Errno::ACCESS)?);
        let identity = Identity {
            users: [status.ruid, status.fuid].map(Uid::from_raw),
            groups: [status.rgid, status.fgid].map(Gid::from_raw),
            supplementary: status.groups.into_iter().map(Gid::from_raw).collect(),
            capabilities: CapabilitySet::from_bits_retain(status.capeff),
        };
        Ok((identity, umask))
    }

    /// Becomes `self`, having been `old`. The saved ids stay, so the way back stays open.
    fn replace(&self, old: &Identity) -> Result<(), Errno> {
        if self == old {
            return Ok(());
        }
        let sets = rustix::thread::capabilities(None)?;
        let hold = |effective| {
            rustix::thread::set_capabilities(None, CapabilitySets { effective, ..sets })
        };
        hold(sets.permitted)?;
        if self.supplementary != old.supplementary {
            rustix::thread::set_thread_groups(&self.supplementary)?;
        }
        rustix::thread::set_thread_res_gid(self.groups[0], self.groups[1], None)?;
        rustix::thread::set_thread_res_uid(self.users[0], self.users[1], None)?;
        hold(self.capabilities)
    }
}
