//! Files whose content ancho judges, and then writes for the sandbox.

use std::fmt::Debug;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

/// What a call would do to a path, with its arguments. A `u32` is the source's `st_mode`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Change<'a> {
    Truncate,
    Symlink(&'a [u8]),
    Link(&'a Path, u32),
    Rename(&'a Path, u32),
}

/// Judges changes to files such as git's configuration, which may be
/// [protected](crate::Policy::protected). The agent calls it with the sandbox's resolved paths.
/// While it acts on a file, the sandbox can move no name.
pub trait Editor: Debug + Send + Sync {
    /// Whether it must see the changes at or beneath `path`.
    fn watches(&self, path: &Path) -> bool;

    /// Refuses a `change` to `path` that the grants allow.
    fn check(&self, path: &Path, change: Change<'_>) -> io::Result<()>;

    /// What an open for writing gets in place of `path`, whose directory `parent` opens.
    fn draft(
        &self,
        path: &Path,
        flags: u32,
        parent: &dyn Fn() -> io::Result<OwnedFd>,
    ) -> io::Result<Option<OwnedFd>>;

    /// Acts in place of a rename onto `to`, which is in `parent`. `None` leaves it to the grants.
    fn replace(
        &self,
        parent: BorrowedFd<'_>,
        from: &Path,
        to: &Path,
        is_writable: bool,
    ) -> Option<io::Result<()>>;

    /// Whether `path` may be removed. What is read-only can then not be made again.
    fn lets_remove(&self, path: &Path) -> bool;

    /// The editor of a nested sandbox, which refuses the same but changes nothing read-only.
    fn for_nested(&self) -> Arc<dyn Editor>;
}
