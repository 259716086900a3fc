//! Every way in which the rights on a file differ from what `Authority::at` says of its path.
//!
//! | File | Rights |
//! |---|---|
//! | one that the sandbox created | also those that its directory's grant gives to new files |
//! | a directory on the way to a grant | may also be looked at; a scaffold, listed too |
//! | beneath `/proc` | only those that read |
//! | a pty that the sandbox did not open | none, or those of the descriptor that it inherited |
//! | one reached through a denied link | may only be looked at |
//! | the directory of a file that is granted alone | also to create and replace that one name |
//! | a temporary file beside such a file | those of a file, but not to link or execute it |
//! | one that the sandbox holds open | also `stat`, and those with which it was inherited |
//! | a pipe, socket or memory file | fixed ones, unless it was inherited |

use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLockReadGuard};

use ancho_plan::MountKind;
use ancho_policy::{Place, Privileges, Rights};
use rustix::fs::FileType;

use super::{Entry, EntryKind, Files, Found};
use crate::Identity;

pub(super) const SCAFFOLD: Rights = Rights::LOOK
    .union(Rights::CONTENTS)
    .union(Rights::READ_EXTATTR);

/// Landlock knows of no grant that covers a temporary file, so it cannot be linked or executed.
pub(super) const TEMPORARY: Rights = Rights::FILE
    .difference(Rights::EXEC)
    .difference(Rights::LINK);

/// Changing the mode of a memory file could let it be executed.
const ANONYMOUS: Rights = TEMPORARY.difference(Rights::CHMOD);

/// What is left through a denied link. From within its target, the denial would no longer match.
pub(super) const THROUGH_DENIAL: Rights = Rights::LOOK.difference(Rights::CHDIR);

impl Files<'_> {
    /// [`Files::place`], for a path that is about to be opened. Where the decision depends on which
    /// file is there, the guard keeps the sandbox from moving another to that path.
    pub(super) fn steady_place(&self, path: &Path) -> (Place<'_>, Option<RwLockReadGuard<'_, ()>>) {
        if self.system.created.is_empty() {
            return (self.tree.authority.at(path), None);
        }
        let guard = self.system.entries.0.read();
        let guard = guard.unwrap_or_else(PoisonError::into_inner);
        (self.place(path), Some(guard))
    }

    /// The policy's decision on `path`, with what the sandbox gained by creating things.
    pub(crate) fn place(&self, path: &Path) -> Place<'_> {
        let (authority, created) = (&self.tree.authority, &self.system.created);
        if created.is_empty() {
            return authority.at(path);
        }
        let mut walked = PathBuf::from("/");
        let mut place = authority.at(&walked);
        for name in path.iter().skip(1) {
            walked.push(name);
            place.enter(name);
            if let Some(privileges) = created.privileges(&walked, || self.open_mounted(&walked)) {
                place.add(&privileges);
            }
        }
        place
    }
}

/// The rights on a file at `place`, in a mount of this kind.
pub(super) fn in_mount(place: &Place<'_>, kind: MountKind) -> Rights {
    match kind {
        MountKind::Proc => place.rights() & Rights::READ_ONLY,
        _ if place.leads_to_grant() => place.rights() | Rights::LOOK,
        _ => place.rights(),
    }
}

/// The rights on the directory of a file that is granted alone, for the sake of that one name.
pub(super) fn around_slot(slot: &Place<'_>) -> Rights {
    let for_file = Rights::CREATE_FILE | Rights::UNLINK_FILE | Rights::ADD_LINK;
    if slot.covers(&Rights::READ_WRITE.into()) {
        for_file | Rights::CREATE_DIR | Rights::UNLINK_DIR
    } else if slot.rights().contains(Rights::APPEND) {
        for_file
    } else {
        Rights::empty()
    }
}

impl Files<'_> {
    /// Whether a denial covers `file`, or the link by which it was found.
    pub(crate) fn is_denied(&self, file: &Found<'_>) -> bool {
        file.denied_as.is_some() || self.place(&file.path).is_denied()
    }

    /// Whether `file` reads as empty: masks alone keep it from being read, by each of its names.
    pub(crate) fn is_masked(&self, file: &Found<'_>) -> bool {
        if file.rights.contains(Rights::READ) || !file.kind().is_file() {
            return false;
        }
        let place = self.place(&file.path);
        let is_masked_as_named = match &file.denied_as {
            Some(name) => self.place(name).is_masked(),
            None => place.is_masked(),
        };
        is_masked_as_named
            && (place.is_masked() || !place.is_denied())
            && place.reach().contains(Rights::READ)
    }

    /// The privileges that making `entry` with `right` adds to those of its path.
    pub(crate) fn gained(&self, entry: &Entry<'_>, right: Rights) -> Option<Privileges> {
        let directory = self.place(entry.parent());
        let gained = directory.created(right)?;
        (entry.kind == EntryKind::Plain && !entry.place.covers(gained)).then(|| gained.clone())
    }

    /// The rights on a file in the host's `/dev/pts`. `None` hides it.
    pub(super) fn rights_on_pty(&self, pty: &Found<'_>) -> Option<Rights> {
        if pty.is_pty_factory() || self.system.ptys.contains(pty.identity()) {
            return Some(pty.rights);
        }
        Some(pty.rights & (self.inherited_rights(pty.identity())? | Rights::LOOK))
    }

    /// The rights on `file`, which the sandbox holds open, and whose name may have been removed.
    pub(super) fn rights_on_held(&self, file: &Found<'_>, is_removed: bool) -> Rights {
        let inherited = self.inherited_rights(file.identity());
        let name = file.path.as_os_str().as_encoded_bytes();
        let is_anonymous = file.path.is_relative() || is_removed && name.starts_with(b"/memfd:");
        let own = if is_anonymous {
            inherited.unwrap_or(match file.kind() {
                // A socket's mode becomes that of its file when it is bound.
                FileType::Socket | FileType::Fifo => ANONYMOUS | Rights::CHMOD,
                _ => ANONYMOUS,
            })
        } else if !is_removed {
            let named = self.find_exactly(&file.path).ok();
            let same = named.filter(|named| named.identity() == file.identity());
            same.map_or(Rights::empty(), |same| same.rights)
        } else if self.system.temporaries.contains(&file.stat) {
            TEMPORARY
        } else if let Some(inherited) = inherited {
            // A file from outside may have had a name that means something else in the sandbox.
            inherited
        } else if self.system.created.is_newer(&file.path, &file.fd) {
            // What the sandbox gained by making the name anew is no right on the file that had it.
            self.tree.authority.at(&file.path).rights()
        } else {
            self.place(&file.path).rights()
        };
        own | inherited.unwrap_or_default() | Rights::STAT
    }

    fn inherited_rights(&self, identity: Identity) -> Option<Rights> {
        let inherited = self.system.inherited.iter();
        let same = inherited.filter(|file| file.identity == identity);
        same.map(|file| file.rights).reduce(Rights::union)
    }
}
