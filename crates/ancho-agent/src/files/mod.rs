//! The sandbox's file system: what is at each path, and what may be done with it.
//!
//! A call's arguments become a [`Target`]. A lookup turns that into a [`Found`] file, or into an
//! [`Entry`] of a directory. Neither can be acted on until the rights have been checked.

mod created;
mod descriptor;
mod entry;
mod found;
mod lookup;
mod names;
mod namespace;
mod proc_text;
mod procfs;
mod protected;
mod ptys;
mod rights;
mod shebang;
mod skeleton;
mod target;
mod temporary;
mod umask;
mod walk;

use std::cell::RefCell;
use std::path::Path;
use std::sync::{Arc, RwLock};

use ancho_policy::Rights;

pub use self::descriptor::Inherited;
pub(crate) use self::descriptor::REMOVED;
pub(crate) use self::entry::{Entry, EntryKind};
pub use self::found::Identity;
pub(crate) use self::found::{Checked, Found, own_path, reopen};
pub use self::namespace::{Mount, MountKind, Namespace, Node, Root};
pub use self::shebang::Shebang;
pub(crate) use self::target::Target;
use crate::call::Call;
use crate::hooks::Event;

pub(crate) type Files<'a> = Call<'a>;

/// Keeps a directory entry of the type that was decided on. It is held for writing across a
/// rename, link or unlink, and for reading while an entry is made.
///
/// A nested sandbox shares its folders with the outer one, and so must share this lock too.
#[derive(Clone, Debug, Default)]
pub struct EntryLock(Arc<RwLock<()>>);

/// What the agent remembers of a sandbox's files from one call to the next.
#[derive(Debug, Default)]
pub(crate) struct FileState {
    created: created::Created,
    pub(crate) temporaries: temporary::Temporaries,
    ptys: ptys::Ptys,
}

impl<'a> Files<'a> {
    pub(crate) fn caller(&self) -> &Call<'a> {
        self
    }

    fn mounts(&self) -> &Namespace {
        &self.tree.namespace
    }

    fn state(&self) -> &'a FileState {
        &self.agent.files
    }

    fn trail(&self) -> Trail<'_> {
        Trail(self.has_hooks().then_some(&self.events))
    }
}

/// Where the decisions of a call are noted, if any hook reads them.
#[derive(Clone, Copy)]
struct Trail<'a>(Option<&'a RefCell<Vec<Event>>>);

impl Trail<'_> {
    fn allowed(self, path: &Path, rights: Rights) {
        if let Some(events) = self.0 {
            events
                .borrow_mut()
                .push(Event::Allowed(path.into(), rights));
        }
    }

    fn refused(self, path: &Path, rights: Rights) {
        if let Some(events) = self.0 {
            events
                .borrow_mut()
                .push(Event::Refused(path.into(), rights));
        }
    }
}
