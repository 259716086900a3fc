//! Acts with a caller's credentials, which it may have reduced since the monitor started.

use rustix::fs::{AtFlags, Gid, Mode, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::host::Host;
use crate::Errno;

#[derive(Clone, PartialEq, Eq)]
struct Identity {
    /// Real, and for the file system.
    users: [u32; 2],
    groups: [u32; 2],
    supplementary: Vec<u32>,
    capabilities: CapabilitySet,
}

/// The monitor's own identity, which returns when this is dropped.
pub(crate) struct Assumed {
    own: Identity,
    assumed: Identity,
    umask: Mode,
}

pub(super) fn assume(host: &Host, thread: i32) -> Result<Assumed, Errno> {
    let (own, _) = Identity::of(host, "self")?;
    let (mut assumed, umask) = Identity::of(host, &thread.to_string())?;
    let namespace = |who: &str| {
        rustix::fs::statat(host.proc()?, format!("{who}/ns/user"), AtFlags::empty())
            .map(|stat| stat.st_ino)
    };
    // Capabilities in a user namespace of the caller's own making count for nothing here.
    let shared = namespace("self").ok() == namespace(&thread.to_string()).ok();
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
    fn of(host: &Host, who: &str) -> Result<(Identity, Mode), Errno> {
        let status = host.read(&format!("{who}/status"))?;
        Identity::parse(&status).ok_or(Errno::ACCESS)
    }

    fn parse(status: &str) -> Option<(Identity, Mode)> {
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        let ids = |name| {
            field(name)?
                .split_whitespace()
                .map(|id| id.parse().ok())
                .collect::<Option<Vec<u32>>>()
        };
        let pair = |name| ids(name).and_then(|ids| Some([*ids.first()?, *ids.get(3)?]));
        let identity = Identity {
            users: pair("Uid:")?,
            groups: pair("Gid:")?,
            supplementary: ids("Groups:")?,
            capabilities: CapabilitySet::from_bits_retain(
                u64::from_str_radix(field("CapEff:")?, 16).ok()?,
            ),
        };
        Some((
            identity,
            Mode::from_raw_mode(u32::from_str_radix(field("Umask:")?, 8).ok()?),
        ))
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
            let groups: Vec<Gid> = self
                .supplementary
                .iter()
                .map(|id| Gid::from_raw(*id))
                .collect();
            rustix::thread::set_thread_groups(&groups)?;
        }
        let ([real_group, group], [real_user, user]) = (
            self.groups.map(Gid::from_raw),
            self.users.map(Uid::from_raw),
        );
        rustix::thread::set_thread_res_gid(real_group, group, None)?;
        rustix::thread::set_thread_res_uid(real_user, user, None)?;
        hold(self.capabilities)
    }
}
