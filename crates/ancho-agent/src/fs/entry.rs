//! A name in a directory, which a call is about to create, move or remove.
//!
//! A file must gain nothing by a new name: no right, and no escape from a denial. A move that is
//! refused for that reason fails with `EXDEV`, as it does between two mounts of a view. `mv` then
//! copies the files one by one, and each of those is decided as usual.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLockWriteGuard};

use ancho_plan::{MountKind, Node};
use ancho_policy::{Change, Place, Rights};
use ancho_sys::Errno;
use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags};

use super::{Files, Target, own_path, rights};
use crate::{Audit, Event, Identity, Operand, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// An ordinary entry of a real directory.
    Plain,
    /// A granted name, which may be created or replaced whatever its directory allows.
    Slot,
    /// A temporary file beside a slot.
    Temporary,
    /// A node of the mount table, `.` or `..`.
    Fixed,
}

/// A name, and the directory that holds it or would.
pub(crate) struct Entry<'a> {
    pub(crate) kind: EntryKind,
    /// The sandbox's path for it.
    pub(crate) path: PathBuf,
    pub(crate) place: Place<'a>,
    /// The real directory, the real name, and what may be done to that name.
    pub(super) directory: OwnedFd,
    pub(crate) name: OsString,
    pub(crate) directory_rights: Rights,
    pub(crate) has_trailing_slash: bool,
    /// The denied name by which the lookup came here through a symbolic link.
    denied_as: Option<PathBuf>,
    audit: &'a Audit<'a>,
}

/// The real directory and name of an entry that the sandbox may change as its call asks.
#[derive(Clone, Copy)]
pub(crate) struct CheckedEntry<'e> {
    pub(crate) directory: BorrowedFd<'e>,
    pub(crate) name: &'e OsStr,
}

/// The right on a directory to remove an entry of this type.
fn right_to_unlink(kind: FileType) -> Rights {
    match kind {
        FileType::Directory => Rights::UNLINK_DIR,
        FileType::Symlink => Rights::UNLINK_SYMLINK,
        _ => Rights::UNLINK_FILE,
    }
}

impl Entry<'_> {
    pub(crate) fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Whether the path ends in a name of its own, and not in `.`, `..` or the root.
    pub(crate) fn has_name(&self) -> bool {
        !matches!(self.name.as_bytes(), b"" | b"." | b"..")
    }

    pub(crate) fn is_denied(&self) -> bool {
        self.place.is_denied() || self.denied_as.is_some()
    }

    /// Notes that the call lacks the `missing` rights on this entry, and gives `errno` back.
    pub(crate) fn refuse(&self, missing: Rights, errno: Errno) -> Errno {
        let path = self.denied_as.as_ref().unwrap_or(&self.path);
        self.audit.refuse(path, missing, errno)
    }

    /// The type of what has this name. What is hidden does not exist.
    pub(crate) fn existing(&self) -> Result<FileType> {
        let kind = if self.kind == EntryKind::Temporary {
            FileType::RegularFile
        } else if self.place.is_visible() {
            let stat = rustix::fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW)?;
            FileType::from_raw_mode(stat.st_mode)
        } else {
            return Err(Errno::NOENT);
        };
        if self.has_trailing_slash && kind != FileType::Directory {
            return Err(Errno::NOTDIR);
        }
        Ok(kind)
    }

    /// [`Entry::existing`], for a call to which a hidden entry is a refusal of `purpose`.
    pub(crate) fn existing_for(&self, purpose: Rights) -> Result<FileType> {
        if !self.place.is_visible() && self.kind != EntryKind::Temporary {
            return Err(self.refuse(purpose, Errno::NOENT));
        }
        self.existing()
    }

    /// Fails as the kernel does if the name ends in a slash, and so can only be made a directory.
    pub(crate) fn not_a_directory(mut self) -> Result<Self> {
        if !std::mem::take(&mut self.has_trailing_slash) {
            return Ok(self);
        } else if self.kind != EntryKind::Fixed {
            self.existing()?;
        }
        Err(Errno::EXIST)
    }

    /// Asks the kernel whether the directory's own permissions let it be changed.
    pub(crate) fn require_writable_directory(&self) -> Result<()> {
        rustix::fs::access(own_path(&self.directory), Access::WRITE_OK)
    }

    fn checked(&self) -> CheckedEntry<'_> {
        CheckedEntry {
            directory: self.directory.as_fd(),
            name: &self.name,
        }
    }

    /// Checks that something may be made here with `right`.
    pub(crate) fn require_new(&self, right: Rights) -> Result<CheckedEntry<'_>> {
        if matches!(self.kind, EntryKind::Fixed | EntryKind::Temporary) {
            return Err(Errno::EXIST);
        }
        // What is granted as read-only stays so after it has been removed from outside.
        let is_read_only = self.place.is_named() && Rights::READ_ONLY.contains(self.place.rights());
        if self.directory_rights.contains(right) && !self.is_denied() && !is_read_only {
            let used = || self.existing().map_or(right, |_| Rights::STAT);
            self.audit
                .note(|| Event::Allowed(self.path.clone(), used()));
            return Ok(self.checked());
        }
        // `mkdir -p` and its kin count on learning that a name is taken.
        if self.existing().is_ok() {
            return Err(Errno::EXIST);
        }
        Err(self.refuse(right, Errno::ACCESS))
    }

    /// Checks that a file of this type may have this name.
    pub(crate) fn require_fit(&self, kind: FileType) -> Result<()> {
        let fits_slot = kind.is_file() && self.place.rights().contains(Rights::FILE)
            || kind.is_dir() && self.directory_rights.contains(Rights::CREATE_DIR);
        if self.is_denied() || self.kind == EntryKind::Slot && !fits_slot {
            return Err(self.refuse(Rights::ADD_LINK, Errno::ACCESS));
        }
        // A path that is granted by name gets a new file only if the sandbox could replace the old.
        // `--connect unix:PATH` grants whichever socket has that name, so the sandbox must not choose.
        let is_replaceable = self.place.rights().contains(Rights::UNLINK) && !kind.is_socket();
        if self.place.is_named() && !is_replaceable {
            return Err(self.refuse(Rights::UNLINK, Errno::ACCESS));
        }
        // A link here would give a granted or denied path a meaning of the sandbox's choosing.
        if kind.is_symlink() && (self.place.leads_to_denial() || self.place.leads_to_grant()) {
            return Err(self.refuse(Rights::ADD_SYMLINK, Errno::ACCESS));
        }
        Ok(())
    }

    /// The way to a grant stays where it is, or something else could be put at the grant's path.
    pub(crate) fn require_movable(&self) -> Result<()> {
        let is_fixed = matches!(self.kind, EntryKind::Fixed | EntryKind::Temporary);
        if is_fixed || self.place.leads_to_grant() {
            return Err(self.refuse(Rights::RENAME, Errno::BUSY));
        } else if self.denied_as.is_some() {
            return Err(self.refuse(Rights::UNLINK, Errno::ACCESS));
        }
        Ok(())
    }
}

impl Files<'_> {
    /// Finds the directory of `target`'s last name, which is not followed.
    pub(crate) fn entry(&self, target: &Target, purpose: Rights) -> Result<Entry<'_>> {
        let text = &target.path[..];
        let slashes = text.iter().rev().take_while(|byte| **byte == b'/').count();
        let trimmed = &text[..text.len() - slashes];
        let name = trimmed.rsplit(|byte| *byte == b'/').next();
        let name = OsStr::from_bytes(name.unwrap_or_default());
        let own_name = Some(name).filter(|name| !matches!(name.as_bytes(), b"" | b"." | b".."));

        let mut parent = target.clone().following(true);
        parent.may_be_empty = false;
        if own_name.is_some() {
            parent.path = [&trimmed[..trimmed.len() - name.len()], b"."].concat();
        }
        let directory = self.walk(&parent, own_name, purpose)?;
        let mut path = directory.path;
        path.extend(own_name);
        self.audit.note(|| Event::Entry(path.clone()));
        self.audit.check(Operand::File(&path))?;

        let mut entry = Entry {
            kind: EntryKind::Fixed,
            place: self.place(&path),
            path,
            directory: directory.fd,
            name: name.to_owned(),
            directory_rights: directory.rights,
            has_trailing_slash: slashes > 0,
            denied_as: directory.denied_as,
            audit: self.audit,
        };
        entry.kind = match self.mounts.node_at(&entry.path) {
            _ if own_name.is_none() => EntryKind::Fixed,
            Some(Node::Mount(mount)) if mount.kind == MountKind::Slot => {
                entry.directory = self.open_parent(&entry.path)?;
                entry.name = mount.source.file_name().ok_or(Errno::NOENT)?.to_owned();
                entry.directory_rights = rights::around_slot(&entry.place);
                EntryKind::Slot
            }
            Some(_) => EntryKind::Fixed,
            None if self.system.temporaries.open(&entry.path).is_some() => EntryKind::Temporary,
            None => EntryKind::Plain,
        };
        Ok(entry)
    }

    /// Keeps the sandbox from changing any directory until the result is dropped, and decides on
    /// `entries` afresh, since the rights on an entry can depend on which file it names.
    pub(crate) fn lock_entries<'f, const N: usize>(
        &'f self,
        entries: [&mut Entry<'f>; N],
    ) -> RwLockWriteGuard<'f, ()> {
        let guard = self.system.entries.0.write();
        for entry in entries {
            // What the sandbox gained at this path is no right in a directory that has left it.
            entry.place = if !self.system.created.is_empty() && self.is_in_place(entry) {
                self.place(&entry.path)
            } else {
                self.tree.authority.at(&entry.path)
            };
        }
        guard.unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the directory of `entry` is still where the lookup found it.
    fn is_in_place(&self, entry: &Entry<'_>) -> bool {
        let identity = |fd: &OwnedFd| rustix::fs::fstat(fd).map(|stat| Identity::from(&stat));
        let present = self.open_parent(&entry.path).and_then(|fd| identity(&fd));
        present.is_ok() && present == identity(&entry.directory)
    }

    /// Checks that `entry` may lose what it names, which is of this type.
    pub(crate) fn require_removal<'e>(
        &self,
        entry: &'e Entry<'_>,
        kind: FileType,
    ) -> Result<CheckedEntry<'e>> {
        entry.require_movable()?;
        let right = right_to_unlink(kind);
        self.audit
            .require(entry.parent(), entry.directory_rights, right)?;
        // A link has no rights of its own, unless a grant passes through it or a denial names it.
        if kind != FileType::Symlink || entry.place.is_named() || entry.place.is_denied() {
            self.audit
                .require(&entry.path, entry.place.rights(), Rights::UNLINK)?;
        }
        Ok(entry.checked())
    }

    /// Checks that what is at `from`, which is of this type, may be moved to `to`.
    pub(crate) fn require_move<'e>(
        &self,
        from: &'e Entry<'_>,
        to: &'e Entry<'_>,
        kind: FileType,
    ) -> Result<[CheckedEntry<'e>; 2]> {
        to.require_movable()?;
        to.require_fit(kind)?;
        // SHILL allows a move by the three rename privileges, or as a link followed by an unlink.
        let unlink = right_to_unlink(kind);
        let parts = [
            (
                from.parent(),
                from.directory_rights,
                Rights::RENAME_FROM,
                unlink,
            ),
            (
                &from.path,
                from.place.rights(),
                Rights::RENAME,
                Rights::LINK,
            ),
            (
                to.parent(),
                to.directory_rights,
                Rights::RENAME_TO,
                Rights::ADD_LINK,
            ),
        ];
        for (path, held, rename, otherwise) in parts {
            let right = if held.contains(rename) {
                rename
            } else {
                otherwise
            };
            self.audit.require(path, held, right)?;
        }
        if !from.place.gains_nothing_at(&to.place, kind.is_dir()) {
            return Err(from.refuse(Rights::RENAME, Errno::XDEV));
        }
        self.require_unguarded(&to.path, Change::Rename(&from.path, kind.as_raw_mode()))?;
        Ok([from.checked(), to.checked()])
    }

    /// Removes `entry`, which is of this type, if the sandbox may.
    pub(crate) fn remove(&self, entry: &Entry<'_>, kind: FileType) -> Result<()> {
        let temporaries = &self.system.temporaries;
        if entry.kind == EntryKind::Temporary {
            return temporaries.remove(&entry.path);
        }
        // A program that has converted the file would remove it, and leave nothing in its place.
        if entry.kind == EntryKind::Slot && !kind.is_dir() && temporaries.is_any_in(entry.parent())
        {
            return Err(Errno::BUSY);
        }
        let mut flags = AtFlags::empty();
        flags.set(AtFlags::REMOVEDIR, kind.is_dir());
        let checked = match &self.system.editor {
            Some(editor) if editor.lets_remove(&entry.path) && !entry.is_denied() => {
                entry.checked()
            }
            _ => self.require_removal(entry, kind)?,
        };
        rustix::fs::unlinkat(checked.directory, checked.name, flags)?;
        self.system.created.remove(&entry.path);
        Ok(())
    }

    /// Has `make` make something at `entry`, if the sandbox has `right` there, and notes what the
    /// sandbox gains by that.
    pub(crate) fn make<T>(
        &self,
        entry: &Entry<'_>,
        right: Rights,
        make: impl FnOnce(CheckedEntry<'_>) -> Result<T>,
    ) -> Result<T> {
        let checked = entry.require_new(right)?;
        let _guard = self.system.entries.0.read();
        let made = make(checked)?;
        if right != Rights::ADD_SYMLINK
            && let Some(gained) = self.gained(entry, right)
        {
            let created = &self.system.created;
            created.record(&entry.path, checked.pin()?, gained)?;
        }
        Ok(made)
    }
}

impl CheckedEntry<'_> {
    /// Opens what has just been made here as `O_PATH`.
    pub(crate) fn pin(self) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::openat(self.directory, self.name, flags, Mode::empty())
    }
}
