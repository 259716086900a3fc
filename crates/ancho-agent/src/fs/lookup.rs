//! One step of a walk: what is at a path whose earlier names are taken to be directories.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ancho_plan::mount_table::{is_empty, joined};
use ancho_plan::{MountKind, Node, Root};
use ancho_sys::Errno;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags};

use super::rights::{self, SCAFFOLD, TEMPORARY};
use super::{Files, Found, skeleton};
use crate::Result;

/// Where a walk stands.
pub(super) struct Step {
    /// Whether every name but the last is already known to be a directory.
    pub(super) is_single: bool,
    pub(super) is_last: bool,
    /// Whether a symbolic link here is to be followed.
    pub(super) follow: bool,
}

/// What a step comes to.
pub(super) enum Outcome<'a> {
    /// An earlier name may be a link. Only a step that is not single finds this.
    Unsure,
    /// Nothing that the sandbox may know of.
    Hidden,
    /// A directory on the way, which needed no opening.
    Directory,
    /// The text of a link of the mount table's own.
    Link(Vec<u8>),
    File(Found<'a>),
}

impl Files<'_> {
    /// Opens `path` as `O_PATH`. It fails at a symbolic link before the last name, and follows none.
    pub(super) fn open_exactly(&self, root: Root, path: &Path) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let (start, scope) = match root {
            Root::Host => (CWD, ResolveFlags::empty()),
            Root::View => {
                let view = self.system.view.as_ref().ok_or(Errno::NOENT)?;
                (view.as_fd(), ResolveFlags::IN_ROOT)
            }
        };
        let resolve = ResolveFlags::NO_SYMLINKS | scope;
        rustix::fs::openat2(start, path, flags, Mode::empty(), resolve)
    }

    /// Opens what is mounted at `path`, whatever the policy says.
    pub(super) fn open_mounted(&self, path: &Path) -> Result<OwnedFd> {
        let (mount, rest) = self.mounts.mount_of(path).ok_or(Errno::NOENT)?;
        if mount.kind == MountKind::Private && is_empty(rest) {
            return skeleton::open_private(&mount.source);
        }
        self.open_exactly(mount.root, &joined(&mount.source, rest))
    }

    /// Opens the real directory that holds what is mounted at `path`.
    pub(super) fn open_parent(&self, path: &Path) -> Result<OwnedFd> {
        let (mount, rest) = self.mounts.mount_of(path).ok_or(Errno::NOENT)?;
        let source = joined(&mount.source, rest);
        self.open_exactly(mount.root, source.parent().unwrap_or(&source))
    }

    pub(super) fn step(&self, path: &Path, step: &Step) -> Result<Outcome<'_>> {
        let file = |rights, fd| self.found(path.to_owned(), rights, fd).map(Outcome::File);
        let scaffold = || {
            if step.is_last {
                file(SCAFFOLD, self.open_scaffold(path)?)
            } else {
                Ok(Outcome::Directory)
            }
        };
        if let Some(fd) = self.system.temporaries.open(path) {
            return file(TEMPORARY, fd?);
        }
        let (node, rest) = self.mounts.locate(path);
        let mount = match node {
            Node::Mount(mount) => mount,
            Node::Link(text) if is_empty(rest) && step.follow => {
                return Ok(Outcome::Link(text.as_os_str().as_bytes().to_vec()));
            }
            _ if is_empty(rest) => return scaffold(),
            Node::Link(_) if !step.is_single => return Ok(Outcome::Unsure),
            _ => return Ok(Outcome::Hidden),
        };
        let (place, _guard) = self.steady_place(path);
        // These hold entries that are the host's, so each name in them is looked at.
        let is_shared = matches!(mount.kind, MountKind::Proc | MountKind::Ptys);
        if !step.is_single && (is_shared || !place.is_visible()) {
            return Ok(Outcome::Unsure);
        } else if !place.is_visible() {
            return Ok(Outcome::Hidden);
        } else if is_shared
            && mount.root == Root::Host
            && (is_empty(rest) || rest == Path::new("fs"))
        {
            // The real directory has entries that are hidden, so the program must not hold it.
            return scaffold();
        }
        let opened = self.open_mounted(path);
        // This is asked after the open, which pins the task that had the number.
        if mount.kind == MountKind::Proc && !self.shows_in_proc(path) {
            return Err(Errno::NOENT);
        }
        let fd = match opened {
            Err(Errno::LOOP) if !step.is_single => return Ok(Outcome::Unsure),
            // The lookup started at a link that the caller holds.
            Err(Errno::LOOP) => return Err(Errno::NOTDIR),
            fd => fd?,
        };
        let mut found = self.found(path.to_owned(), rights::in_mount(&place, mount.kind), fd)?;
        match mount.kind {
            MountKind::Proc => {}
            MountKind::Ptys => found.rights = self.rights_on_pty(&found).ok_or(Errno::NOENT)?,
            // Another `/proc` within a grant, as in a build's chroot, would show the agent's memory.
            _ if found.is_in_proc()? => return Ok(Outcome::Hidden),
            _ => {}
        }
        Ok(Outcome::File(found))
    }

    /// Finds what is at `path`, which has no symbolic link before its last name.
    pub(super) fn find_exactly(&self, path: &Path) -> Result<Found<'_>> {
        let step = Step {
            is_single: true,
            is_last: true,
            follow: false,
        };
        match self.step(path, &step)? {
            Outcome::File(found) => Ok(found),
            _ => Err(Errno::NOENT),
        }
    }

    /// Whether something is mounted at `path`, by the kernel or in the sandbox's mount table.
    pub(super) fn is_mount_point(&self, path: &Path) -> bool {
        let opened = match self.mounts.node_at(path) {
            Some(Node::Mount(mount))
                if mount.source != path
                    || !matches!(mount.kind, MountKind::Plain | MountKind::Slot) =>
            {
                return true;
            }
            // Without a view a scaffold stands for the host's directory.
            Some(Node::Scaffold) if self.mounts.skeleton.is_some() => {
                self.open_exactly(Root::Host, path)
            }
            Some(Node::Scaffold) => self.open_exactly(Root::View, path),
            _ if self.place(path).is_visible() => self.open_mounted(path),
            _ => return false,
        };
        opened
            .and_then(|fd| rustix::fs::statx(fd, c"", AtFlags::EMPTY_PATH, StatxFlags::empty()))
            .is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }
}
