//! One path of a layout.

use std::path::PathBuf;

use ancho_policy::{Authority, Rights};
use rustix::fs::FileType;

use crate::requests::{Origin, Source};

/// How an item relates to the directory that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Its name has to be made, in a scaffold or a private directory.
    Made,
    /// It is what a host directory has under that name anyway.
    Same,
    /// It covers what a host directory has under that name.
    Covers,
}

/// Who keeps a sandbox to its rights on an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnforcedBy {
    /// Mounts and Landlock: the item is read-only, or fully writable.
    Kernel,
    /// The kernel shows the file, and the agent makes every change to it.
    KernelReads,
    /// The agent makes every call that names it. A view does not hold it.
    Agent,
}

/// One path of the sandbox's tree.
#[derive(Debug)]
pub struct Item {
    /// Where the sandbox finds it.
    pub path: PathBuf,
    /// Where it comes from.
    pub source: Source,
    /// Its type. `None` for a file that does not exist yet.
    pub kind: Option<FileType>,
    /// Who asked for it.
    pub origin: Origin,
    /// How it relates to its directory.
    pub placement: Placement,
    /// Who enforces its rights.
    pub enforced_by: EnforcedBy,
    /// Whether the sandbox may create or replace this file, though not its neighbours.
    pub is_slot: bool,
    /// Whether it is, or is within, a writable grant whose group a view cannot map.
    pub(crate) has_unmapped_group: bool,
    /// Every right that holds here or beneath.
    pub(crate) reach: Rights,
    /// The rights of the items above. Landlock's rules only add, so it allows these here too.
    pub(crate) above: Rights,
    /// The index of the nearest item above.
    pub(crate) parent: Option<usize>,
}

impl Item {
    pub(crate) fn is_directory(&self) -> bool {
        self.kind == Some(FileType::Directory)
    }

    pub(crate) fn is_writable(&self) -> bool {
        !Rights::READ_ONLY.contains(self.reach)
    }

    pub(crate) fn is_system(&self) -> bool {
        self.origin == Origin::System
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self.source, Source::Host(_))
    }

    /// Whether `authority` gives `rights` here and on all that is beneath, short of other items.
    pub(crate) fn holds_throughout(&self, authority: &Authority, rights: Rights) -> bool {
        let place = authority.at(&self.path);
        if self.is_directory() {
            place.covers(&(Rights::LOOKUP | rights).into())
        } else {
            place.rights().contains(rights & Rights::FILE)
        }
    }

    /// Whether the sandbox must get whichever file has this name, should it be replaced from
    /// outside. A mount and a Landlock rule both stay with the old inode.
    pub(crate) fn follows_name(&self) -> bool {
        self.origin == Origin::User
            && matches!(self.kind, Some(FileType::RegularFile | FileType::Socket))
    }

    /// Whether a view's mount would give wrong answers, so that the agent must use the host's path.
    pub(crate) fn bypasses_mount(&self) -> bool {
        self.has_unmapped_group || self.follows_name() && self.placement != Placement::Same
    }

    /// Whether it is a `.git` directory, whose mount the keeper renews if it is replaced.
    pub(crate) fn is_guarded(&self) -> bool {
        self.origin == Origin::Protection && self.is_directory() && self.path.ends_with(".git")
    }

    /// Whether it is a device, or a directory of them, that the policy grants.
    pub(crate) fn has_devices(&self) -> bool {
        match (&self.source, self.kind) {
            _ if self.is_system() => false,
            (Source::Host(_), Some(FileType::CharacterDevice | FileType::BlockDevice)) => true,
            (Source::Host(source), Some(FileType::Directory)) => {
                source.starts_with("/dev") && !source.starts_with("/dev/shm")
            }
            _ => false,
        }
    }

    /// The rights that can matter to an item of this type.
    pub(crate) fn relevant(&self) -> Rights {
        if self.is_directory() {
            Rights::READ_WRITE
        } else {
            Rights::FILE
        }
    }

    /// What Landlock allows here only for the sake of the items above.
    pub(crate) fn surplus(&self) -> Rights {
        (self.above - self.reach) & self.relevant()
    }
}
