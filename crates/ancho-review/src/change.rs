//! One path at which the held file differs from the real one.

use std::path::PathBuf;

use rustix::fs::FileType;

use crate::Mark;
use crate::bases::Base;
use crate::files::Info;

/// One path at which the held file differs from the real one.
#[derive(Clone, Debug)]
pub struct Change {
    /// The real path.
    pub path: PathBuf,
    /// Why the change could make something run later.
    pub marks: Vec<Mark>,
    /// Whether the real file was changed from outside too.
    pub is_conflict: bool,
    pub(crate) real: Option<Info>,
    pub(crate) held: Option<Info>,
    pub(crate) base: Base,
    /// Whether the type and the content are the same, and only the metadata differ.
    pub(crate) keeps_content: bool,
}

impl Change {
    /// `added`, `changed` or `removed`.
    pub fn action(&self) -> &'static str {
        match (self.real, self.held) {
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        }
    }

    /// The type of the held file, or of the real one if it is removed.
    pub fn file_type(&self) -> &'static str {
        match self.held.or(self.real).map(|info| info.kind()) {
            Some(FileType::RegularFile) => "file",
            Some(FileType::Directory) => "directory",
            Some(FileType::Symlink) => "link",
            Some(FileType::Fifo) => "fifo",
            Some(FileType::Socket) => "socket",
            _ => "device",
        }
    }

    pub(crate) fn was_directory(&self) -> bool {
        self.real.is_some_and(|info| info.is_dir())
    }

    pub(crate) fn becomes_directory(&self) -> bool {
        self.held.is_some_and(|info| info.is_dir())
    }

    /// Whether a directory takes the place of another type of file, or the reverse.
    pub(crate) fn needs_room(&self) -> bool {
        self.action() == "changed" && self.was_directory() != self.becomes_directory()
    }
}
