//! One step of a lookup: what is at a path whose earlier names are taken to be directories.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use ancho_policy::{Place, Rights};
use ancho_sys::Errno;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

use super::{Mount, MountKind, Node, Object, Root};
use crate::call::Call;
use crate::{Agent, Result};

/// What a lookup wants of one step.
pub(super) struct Step {
    /// Whether every name but the last is already known to be a directory.
    pub(super) is_single: bool,
    pub(super) is_last: bool,
    /// Whether it is last, and not even a `.` comes after it.
    pub(super) is_trailing: bool,
    pub(super) follow: bool,
    pub(super) aim: Aim,
}

/// What the file is wanted for, where knowing that saves the step a call or two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    Find,
    /// To be opened with these flags, which only read.
    Open(OFlags),
    /// To be read as a symbolic link.
    Link,
    /// To be opened in place of a file that was to be created.
    Create,
}

impl Step {
    /// For exactly what is at a path.
    pub(super) const EXACT: Step = Step {
        is_single: true,
        is_last: true,
        is_trailing: true,
        follow: false,
        aim: Aim::Find,
    };
}

pub(super) enum Found {
    /// An earlier name may be a link. Only a step that is not single finds this.
    Unsure,
    /// Nothing that the sandbox may know of.
    Hidden,
    /// A directory on the way, which needed no opening.
    Directory,
    /// A link to follow.
    Link(Vec<u8>),
    /// What a link such as `/proc/self/fd/0` stands for.
    Held(Object),
    Object(Object),
}

/// The rights on a directory that is there only to lead to grants.
const ON_THE_WAY: Rights = Rights::LOOK;
pub(super) const SCAFFOLD: Rights = ON_THE_WAY
    .union(Rights::CONTENTS)
    .union(Rights::READ_EXTATTR);

/// Flags with which an open can only fail. Its error tells what is at the path.
pub(super) const OPENS_NOTHING: OFlags = OFlags::WRONLY
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC);

impl Agent {
    /// Opens `path`, which must hold no symbolic link before its last name, and follows none.
    pub(crate) fn open_exactly(&self, root: Root, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        let mut flags = flags | OFlags::CLOEXEC;
        // Any other open fails at a link either way, and `F_GETFL` would show the flag.
        if flags.contains(OFlags::PATH) {
            flags |= OFlags::NOFOLLOW;
        }
        let (start, resolve) = match root {
            Root::Host => (CWD, ResolveFlags::NO_SYMLINKS),
            Root::View => {
                let view = self.view.as_ref().ok_or(Errno::NOENT)?;
                (
                    view.as_fd(),
                    ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT,
                )
            }
        };
        rustix::fs::openat2(start, path, flags, Mode::empty(), resolve)
    }
}

impl Call<'_> {
    /// The policy's decision on `path`, with what the sandbox gained by creating things.
    pub fn place(&self, path: &Path) -> Place<'_> {
        self.agent.created.place(self, path)
    }

    /// Opens what the namespace has at `path`, whatever the policy says.
    pub(super) fn open_mounted(&self, path: &Path) -> Result<OwnedFd> {
        let located = self.tree.namespace.locate(path);
        match located.node {
            Node::Mount(mount) => {
                self.agent
                    .open_exactly(mount.root, &mount.path_of(located.rest), OFlags::PATH)
            }
            _ => Err(Errno::NOENT),
        }
    }

    /// Fails as `readlink` would if the host has a directory, or nothing, at `path`.
    ///
    /// An open that cannot succeed tells in one call what otherwise takes three. It crosses no
    /// mount, which could be a `/proc` that is to stay hidden.
    fn rule_out_directory(&self, path: &Path) -> Result<()> {
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        match rustix::fs::openat2(CWD, path, OPENS_NOTHING, Mode::empty(), resolve) {
            Err(Errno::ISDIR) => Err(Errno::INVAL),
            Err(Errno::NOENT) => Err(Errno::NOENT),
            _ => Ok(()),
        }
    }
}

/// The rights on what exists at `place`.
pub(super) fn rights_at(place: &Place<'_>) -> Rights {
    if place.leads_to_grant() {
        place.rights() | ON_THE_WAY
    } else {
        place.rights()
    }
}

impl Call<'_> {
    pub(super) fn probe(&self, path: &Path, step: &Step) -> Result<Found> {
        let agent = self.agent;
        if let Some(staged) = agent.staging.find(path) {
            return staged.map(Found::Object);
        }
        let located = self.tree.namespace.locate(path);
        let mount = match located.node {
            Node::Mount(mount) => mount,
            Node::Link(text) if located.is_exact() && step.follow => {
                return Ok(Found::Link(text.as_os_str().as_bytes().to_vec()));
            }
            Node::Scaffold if located.is_exact() && !step.is_last => return Ok(Found::Directory),
            _ if located.is_exact() => {
                return Object::new(path.to_owned(), SCAFFOLD, self.open_scaffold(path)?)
                    .map(Found::Object);
            }
            Node::Link(_) if !step.is_single => return Ok(Found::Unsure),
            _ => return Ok(Found::Hidden),
        };
        let place = self.place(path);
        let is_special = matches!(mount.kind, MountKind::Proc | MountKind::Ptys);
        if !place.is_visible() || is_special {
            if !step.is_single {
                return Ok(Found::Unsure);
            } else if !place.is_visible() {
                return Ok(Found::Hidden);
            }
        }
        if mount.kind == MountKind::Private {
            self.make_private(&mount.source);
        }
        match mount.kind {
            MountKind::Proc => self.probe_proc(path, mount, located.rest, step),
            MountKind::Ptys if !located.is_exact() => self.probe_pty(path, mount, located.rest),
            MountKind::Ptys => {
                Object::new(path.to_owned(), SCAFFOLD, self.open_scaffold(path)?).map(Found::Object)
            }
            _ => self.probe_mount(path, rights_at(&place), mount, located.rest, step),
        }
    }

    pub(super) fn probe_mount(
        &self,
        path: &Path,
        rights: Rights,
        mount: &Mount,
        rest: &Path,
        step: &Step,
    ) -> Result<Found> {
        let source = mount.source_of(path, rest);
        if step.aim == Aim::Link && mount.root == Root::Host {
            self.rule_out_directory(&source)?;
        }
        let open = |flags| self.agent.open_exactly(mount.root, &source, flags);
        let early = match step.aim {
            Aim::Open(flags) if rights.contains(Rights::READ | Rights::CONTENTS) => Some(flags),
            _ => None,
        };
        let (fd, is_open) = match early.map(|flags| open(flags | OFlags::NONBLOCK | OFlags::NOCTTY))
        {
            Some(Ok(fd)) => (fd, true),
            Some(Err(Errno::NOENT)) => return Err(Errno::NOENT),
            _ => match open(OFlags::PATH) {
                Err(Errno::LOOP) if !step.is_single => return Ok(Found::Unsure),
                // The lookup started at a link that the caller holds.
                Err(Errno::LOOP) => return Err(Errno::NOTDIR),
                fd => (fd?, false),
            },
        };
        let object = Object {
            is_open,
            ..Object::new(path.to_owned(), rights, fd)?
        };
        // Another `/proc` within a grant, as in a build's chroot, would show the agent's own memory.
        if mount.kind != MountKind::Proc && object.is_in_proc()? {
            return Ok(Found::Hidden);
        }
        if object.kind() != FileType::Symlink || !step.follow {
            if step.aim == Aim::Create {
                self.require_expected(&object)?;
            }
            return Ok(Found::Object(object));
        }
        self.follow_link(&object, step.is_trailing).map(Found::Link)
    }

    /// The text of a symbolic link, as the sandbox sees it.
    pub(crate) fn read_link(&self, link: &Object) -> Result<Vec<u8>> {
        if let Some(text) = self.own_proc_link(&link.path)? {
            return Ok(text);
        }
        let text = rustix::fs::readlinkat(&link.fd, c"", Vec::new())?.into_bytes();
        if self.is_magic_link(&link.path) && text.starts_with(b"/") {
            return Ok(self.inside(text).into_os_string().into_vec());
        }
        // A link on the way to a grant can be followed, as a directory there can be crossed.
        if !link.rights.contains(Rights::READ_SYMLINK) {
            let directory = link.path.parent().unwrap_or(&link.path);
            self.require(
                directory,
                self.place(directory).rights(),
                Rights::READ_SYMLINK,
            )?;
        }
        Ok(text)
    }
}
