//! The sandbox's file system: what is at each path, and what may be done with it.
//!
//! A call's arguments become a [`Target`]. A lookup turns that into a [`Found`] file, or into an
//! [`Entry`] of a directory. Their descriptors are private to this module, so a handler can act on
//! one only through the [`Checked`] or [`CheckedEntry`] that a check of the rights returns.

mod denied_programs;
mod descriptor;
mod editor;
mod entry;
mod found;
mod lookup;
mod names;
mod proc_text;
mod procfs;
mod protected;
mod ptys;
mod rights;
mod skeleton;
mod target;
mod temporary;
mod umask;
mod walk;

use std::os::fd::OwnedFd;
use std::sync::{Arc, RwLock};

use ancho_created::{Created, Temporaries};
use ancho_plan::mount_table::MountTable;
use ancho_policy::Editor;

pub use self::descriptor::Inherited;
pub(crate) use self::descriptor::REMOVED;
pub(crate) use self::entry::{CheckedEntry, Entry, EntryKind};
pub(crate) use self::found::{Checked, Found, own_path, reopen};
pub(crate) use self::proc_text::memory_file;
pub(crate) use self::target::Target;
use crate::{Audit, Caller, Tree};

/// Keeps a directory entry of the type that was decided on. It is held for writing across a
/// rename, link or unlink, and for reading while an entry is made.
///
/// A nested sandbox shares its folders with the outer one, and so must share this lock too.
#[derive(Clone, Debug, Default)]
pub struct EntryLock(pub(crate) Arc<RwLock<()>>);

/// What the agent knows of a sandbox's files from one call to the next, besides its [`Tree`].
#[derive(Debug, Default)]
pub(crate) struct FileSystem {
    /// The root of the sandbox's view, or else of an outer sandbox's.
    pub(crate) view: Option<Arc<OwnedFd>>,
    /// Whether `view` is the sandbox's own root.
    pub(crate) is_in_view: bool,
    pub(crate) entries: EntryLock,
    pub(crate) temporaries: Temporaries,
    pub(crate) inherited: Vec<Inherited>,
    pub(crate) created: Created,
    pub(crate) ptys: ptys::Ptys,
    pub(crate) editor: Option<Arc<dyn Editor>>,
}

/// The sandbox's files as one call sees them.
pub(crate) struct Files<'a> {
    pub(crate) caller: &'a Caller,
    pub(crate) audit: &'a Audit<'a>,
    /// One tree decides the call from start to end. The names of one with the rights of another
    /// could allow what neither does.
    pub(crate) tree: &'a Tree,
    pub(crate) system: &'a FileSystem,
    mounts: &'a MountTable,
}

impl<'a> Files<'a> {
    pub(crate) fn new(audit: &'a Audit<'a>, tree: &'a Tree, system: &'a FileSystem) -> Files<'a> {
        Files {
            caller: audit.caller,
            audit,
            tree,
            system,
            mounts: &tree.mounts,
        }
    }
}
