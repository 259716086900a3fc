//! A name in a directory, which a call is about to create, move or remove.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ancho_policy::{Place, Privileges, Rights};
use ancho_sys::Errno;
use rustix::fs::{AtFlags, FileType, Mode, OFlags};

use super::probe::Aim;
use super::{MountKind, Node, Target};
use crate::Result;
use crate::call::Call;
use crate::hooks::{Event, Operand};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// An ordinary entry of a real directory.
    Plain,
    /// A granted file, which may be created or replaced whatever its directory allows.
    Slot,
    /// A part of the namespace itself, `.` or `..`.
    Fixed,
}

/// A name, and the directory that holds it or would.
pub(crate) struct Entry<'a> {
    pub(crate) kind: EntryKind,
    /// The sandbox's path for it.
    pub(crate) path: PathBuf,
    pub(crate) place: Place<'a>,
    /// The real directory, the real name, and what may be done to that name.
    pub(crate) directory: OwnedFd,
    pub(crate) name: OsString,
    pub(crate) directory_rights: Rights,
    pub(crate) has_trailing_slash: bool,
}

impl Entry<'_> {
    pub(crate) fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Whether the path ends in a name of its own, and not in `.`, `..` or the root.
    pub(crate) fn has_name(&self) -> bool {
        !matches!(self.name.as_bytes(), b"" | b"." | b"..")
    }

    /// The type of what has this name. What is hidden does not exist.
    pub(crate) fn existing(&self) -> Result<FileType> {
        if !self.place.is_visible() {
            return Err(Errno::NOENT);
        }
        let stat = rustix::fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW)?;
        match FileType::from_raw_mode(stat.st_mode) {
            kind if self.has_trailing_slash && kind != FileType::Directory => Err(Errno::NOTDIR),
            kind => Ok(kind),
        }
    }
}

impl Call<'_> {
    /// Finds the directory of `target`'s last name, which is not followed.
    pub(crate) fn entry(&self, target: &Target, purpose: Rights) -> Result<Entry<'_>> {
        let text = &target.path[..];
        let end = text
            .iter()
            .rposition(|byte| *byte != b'/')
            .map_or(0, |last| last + 1);
        let start = text[..end]
            .iter()
            .rposition(|byte| *byte == b'/')
            .map_or(0, |slash| slash + 1);
        let name = OsStr::from_bytes(&text[start..end]);
        let is_fixed = name.is_empty() || name == "." || name == "..";
        let path = if is_fixed {
            text.to_vec()
        } else {
            [&text[..start], b"."].concat()
        };
        let directory = Target {
            path,
            follow: true,
            may_be_empty: false,
            aim: Aim::Find,
            ..*target
        };
        let directory = self.locate(&directory, purpose).inspect_err(|_| {
            if !is_fixed {
                self.note(|| Event::RefusedFor(name.to_owned()))
            }
        })?;
        let path = if is_fixed {
            directory.path
        } else {
            directory.path.join(name)
        };
        self.note(|| Event::Entry(path.clone()));
        self.check(Operand::File(&path))?;
        let mut entry = Entry {
            kind: if is_fixed {
                EntryKind::Fixed
            } else {
                EntryKind::Plain
            },
            place: self.place(&path),
            path,
            directory: directory.fd,
            name: name.to_owned(),
            directory_rights: directory.rights,
            has_trailing_slash: end < text.len(),
        };
        let located = self.tree.namespace.locate(&entry.path);
        match located.node {
            _ if is_fixed || !located.is_exact() => {}
            Node::Mount(mount) if mount.kind == MountKind::Slot => {
                let (directory, name) = mount
                    .source
                    .parent()
                    .zip(mount.source.file_name())
                    .ok_or(Errno::NOENT)?;
                entry.kind = EntryKind::Slot;
                entry.directory = self
                    .agent
                    .open_exactly(mount.root, directory, OFlags::PATH)?;
                entry.name = name.to_owned();
                entry.directory_rights =
                    Rights::CREATE_FILE | Rights::UNLINK_FILE | Rights::ADD_LINK;
            }
            _ => entry.kind = EntryKind::Fixed,
        }
        Ok(entry)
    }

    /// Checks that something may be made at `entry` with `right`.
    pub(crate) fn require_new(&self, entry: &Entry<'_>, right: Rights) -> Result<()> {
        if entry.kind == EntryKind::Fixed {
            return Err(Errno::EXIST);
        }
        if entry.directory_rights.contains(right) && !entry.place.is_denied() {
            if self.has_hooks() {
                let used = entry.existing().map_or(right, |_| Rights::STAT);
                self.note(|| Event::Allowed(entry.path.clone(), used));
            }
            return Ok(());
        }
        // `mkdir -p` and its kin count on learning that a name is taken.
        if entry.existing().is_ok() {
            return Err(Errno::EXIST);
        }
        Err(self.refuse(&entry.path, right, Errno::ACCESS))
    }

    /// The privileges that making `entry` with `right` adds to those of its path.
    pub(crate) fn gained(&self, entry: &Entry<'_>, right: Rights) -> Option<Privileges> {
        let directory = self.place(entry.parent());
        directory
            .created(right)
            .filter(|gained| entry.kind == EntryKind::Plain && !entry.place.covers(gained))
            .cloned()
    }

    /// Makes something with `mode` less the caller's umask, unless `heir_of` is a directory whose
    /// default ACL takes the umask's place. `pin` opens what `make` made.
    ///
    /// The agent's own umask applies too, and a library may not change it, so what that alone took
    /// away is put back. With equal masks the kernel does it all, and default ACLs work as usual.
    pub(crate) fn with_umask<T>(
        &self,
        heir_of: Option<&OwnedFd>,
        mode: Mode,
        make: impl FnOnce(Mode) -> Result<T>,
        pin: impl FnOnce(&T) -> Result<OwnedFd>,
    ) -> Result<T> {
        let theirs = self.umask()?;
        let ours = self.agent.umask()?;
        if theirs == ours || heir_of.is_some_and(has_default_acl) {
            return make(mode);
        }
        let made = make(mode - theirs)?;
        let lost = (mode - theirs) & ours;
        if !lost.is_empty() {
            let fd = pin(&made)?;
            let mode = Mode::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode);
            rustix::fs::chmod(super::own_path(&fd), mode | lost)?;
        }
        Ok(made)
    }
}

fn has_default_acl(directory: &OwnedFd) -> bool {
    let name = c"system.posix_acl_default";
    // An ACL is longer than one byte.
    rustix::fs::getxattr(super::own_path(directory), name, &mut [0; 1]) == Err(Errno::RANGE)
}

impl crate::Agent {
    fn umask(&self) -> Result<Mode> {
        if let Some(umask) = self.umask.get() {
            return Ok(*umask);
        }
        let status = crate::Status::of(rustix::thread::gettid().as_raw_pid())?;
        let umask = status.umask()?;
        Ok(*self.umask.get_or_init(|| umask))
    }
}
