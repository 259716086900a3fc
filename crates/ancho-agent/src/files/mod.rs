//! The sandbox's files: what is at each path, and how a call's arguments become descriptors.

mod created;
mod crossing;
mod descriptor;
mod entry;
mod listing;
mod namespace;
mod object;
mod outside;
mod plain;
mod probe;
mod procfs;
mod protected;
mod ptys;
mod room;
mod shebang;
mod skeleton;
mod staging;
mod target;
mod walk;

pub(crate) use self::created::Created;
pub use self::descriptor::Inherited;
pub(crate) use self::entry::{Entry, EntryKind};
pub use self::namespace::{Mount, MountKind, Namespace, Node, Root};
pub use self::object::Identity;
pub(crate) use self::object::{Object, own_path, reopen};
pub use self::protected::{follows_no_links, is_planted_link};
pub(crate) use self::ptys::Ptys;
pub(crate) use self::room::NewFile;
pub use self::shebang::Shebang;
pub(crate) use self::staging::Staging;
pub(crate) use self::target::Target;
