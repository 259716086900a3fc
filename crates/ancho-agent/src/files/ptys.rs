//! Ptys of the sandbox's own, on a `/dev/pts` that it shares with the host.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Dev, FileType, OFlags};

use super::probe::Found;
use super::{Identity, Mount, MountKind, Node, Object, Target};
use crate::call::Call;
use crate::{Result, lock};

/// The terminal side of each pty that the sandbox has opened. A pty's number and inode number
/// pass to another once it is closed, but the node that is held here is unlinked by then.
#[derive(Debug, Default)]
pub(crate) struct Ptys(Mutex<Vec<OwnedFd>>);

fn living(node: &OwnedFd) -> Option<Identity> {
    rustix::fs::fstat(node)
        .ok()
        .filter(|stat| stat.st_nlink > 0)
        .map(|stat| Identity::from(&stat))
}

impl Ptys {
    pub(crate) fn adopt(&self, master: &OwnedFd) -> Result<()> {
        let peer = ancho_sys::file::pty_peer(master.as_fd())?;
        let mut own = lock(&self.0);
        own.retain(|node| living(node).is_some());
        own.push(peer);
        Ok(())
    }

    fn contains(&self, identity: Identity) -> bool {
        lock(&self.0)
            .iter()
            .any(|node| living(node) == Some(identity))
    }
}

impl Object {
    fn is_device(&self, major: u32, minor: u32) -> bool {
        self.kind() == FileType::CharacterDevice
            && self.stat.st_rdev == rustix::fs::makedev(major, minor)
    }

    /// Whether this is `/dev/tty`, which means another device to each process.
    pub(crate) fn is_controlling_terminal(&self) -> bool {
        self.is_device(5, 0)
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

impl Call<'_> {
    /// Whether `path` is in the `/dev/pts` that is shared with the host.
    pub(crate) fn is_among_ptys(&self, path: &Path) -> bool {
        let node = self.tree.namespace.locate(path).node;
        matches!(node, Node::Mount(mount) if mount.kind == MountKind::Ptys)
    }
}

impl Call<'_> {
    pub(super) fn probe_pty(&self, path: &Path, mount: &Mount, rest: &Path) -> Result<Found> {
        let agent = self.agent;
        let fd = agent.open_exactly(mount.root, &mount.path_of(rest), OFlags::PATH)?;
        let mut pty = Object::new(path.to_owned(), self.place(path).rights(), fd)?;
        if !agent.ptys.contains(pty.identity()) && !pty.is_pty_factory() {
            let inherited = agent.inherited_rights(pty.identity()).ok_or(Errno::NOENT)?;
            pty.rights &= inherited | Rights::LOOK;
        }
        Ok(Found::Object(pty))
    }

    pub(crate) fn leads_session(&self) -> Result<bool> {
        let status = self.status()?;
        Ok(status.number::<i32>("NSsid") == status.number("Tgid"))
    }

    /// The caller's controlling terminal, given `/dev/tty`, which would open the agent's.
    pub(crate) fn controlling_terminal(&self, own: Object) -> Result<Object> {
        let stat = std::fs::read(format!("/proc/{}/stat", self.thread)).map_err(|_| Errno::SRCH)?;
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        let mut fields = str::from_utf8(after_name)
            .unwrap_or_default()
            .split_whitespace()
            .skip(3);
        let mut number = || {
            fields
                .next()
                .and_then(|field| field.parse::<i32>().ok())
                .ok_or(Errno::SRCH)
        };
        let (session, device) = (number()?, Dev::from(number()? as u32));
        if device == 0 {
            return Err(Errno::NXIO);
        }
        if crate::Status::of(rustix::process::getpid().as_raw_pid())?.number("NSsid")
            == Some(session)
        {
            let mut hooks = self.agent.setup.hooks.iter();
            return match hooks.find_map(|hook| hook.terminal()) {
                Some(other) => {
                    Object::new(own.path, own.rights, super::reopen(other, OFlags::PATH)?)
                }
                None => Ok(own),
            };
        }
        let path = format!("/dev/pts/{}", rustix::fs::minor(device));
        let pty = self.find(
            &Target::new(libc::AT_FDCWD, path.into_bytes()),
            Rights::READ,
        );
        pty.ok()
            .filter(|pty| pty.stat.st_rdev == device)
            .ok_or(Errno::NXIO)
    }
}
