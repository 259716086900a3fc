//! Ptys of the sandbox's own, on a `/dev/pts` that it shares with the host.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use ancho_plan::MountKind;
use ancho_policy::Rights;
use ancho_sys::Errno;
use procfs_core::FromRead;
use procfs_core::process::Stat;
use rustix::fs::{Dev, FileType, OFlags};

use super::{Checked, Files, Found, Target, reopen};
use crate::{Identity, Result, lock};

/// The terminal side of each pty that the sandbox has opened. A pty's number and inode number
/// pass to another once it is closed, but the node that is held here is unlinked by then.
#[derive(Debug, Default)]
pub(crate) struct Ptys(Mutex<Vec<OwnedFd>>);

/// The identity of `node`, unless it has been unlinked.
fn identity_if_linked(node: &OwnedFd) -> Option<Identity> {
    let stat = rustix::fs::fstat(node).ok()?;
    (stat.st_nlink > 0).then(|| Identity::from(&stat))
}

impl Ptys {
    pub(super) fn contains(&self, identity: Identity) -> bool {
        let own = lock(&self.0);
        own.iter()
            .any(|node| identity_if_linked(node) == Some(identity))
    }
}

impl Found<'_> {
    fn is_device(&self, major: u32, minor: u32) -> bool {
        self.kind() == FileType::CharacterDevice
            && self.stat.st_rdev == rustix::fs::makedev(major, minor)
    }

    /// Whether opening this could give a session its terminal. The usual devices, such as
    /// `/dev/null`, are no terminals, and those that stand for another never do.
    pub(crate) fn may_become_controlling(&self) -> bool {
        self.kind() == FileType::CharacterDevice
            && !matches!(rustix::fs::major(self.stat.st_rdev), 1 | 5)
            && !self.is_device(4, 0)
    }

    /// Whether this is `/dev/ptmx`, which makes a pty when opened.
    pub(crate) fn is_pty_factory(&self) -> bool {
        self.is_device(5, 2)
    }
}

impl Files<'_> {
    /// Whether `path` is in the `/dev/pts` that is shared with the host.
    pub(crate) fn is_among_ptys(&self, path: &Path) -> bool {
        self.mounts.within(MountKind::Ptys, path).is_some()
    }

    /// Makes the pty whose master is `master` one of the sandbox's own.
    pub(crate) fn adopt_pty(&self, master: &OwnedFd) -> Result<()> {
        let peer = ancho_sys::file::pty_peer(master.as_fd())?;
        let mut own = lock(&self.system.ptys.0);
        own.retain(|node| identity_if_linked(node).is_some());
        own.push(peer);
        Ok(())
    }

    /// If `file` is `/dev/tty`, which opens the agent's controlling terminal, and the caller has
    /// another, pins that one.
    pub(crate) fn controlling_terminal(&self, file: &Checked<'_>) -> Result<Option<OwnedFd>> {
        if !file.is_device(5, 0) {
            return Ok(None);
        }
        let stat = Stat::from_file(format!("/proc/{}/stat", self.caller.thread));
        let stat = stat.map_err(|_| Errno::SRCH)?;
        let device = Dev::from(stat.tty_nr as u32);
        if device == 0 {
            return Err(Errno::NXIO);
        }
        let own = crate::Status::own()?;
        if own.number("NSsid") == Some(stat.session) {
            let other = self.audit.terminal();
            return other.map(|other| reopen(other, OFlags::PATH)).transpose();
        }
        let path = format!("/dev/pts/{}", rustix::fs::minor(device));
        match self.find(&Target::new(libc::AT_FDCWD, path.into()), Rights::READ) {
            Ok(pty) if pty.stat.st_rdev == device => Ok(Some(pty.fd)),
            _ => Err(Errno::NXIO),
        }
    }
}
