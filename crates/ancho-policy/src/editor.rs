//! The one exception to a read-only file: changes that ancho makes for the sandbox.

use std::fmt::Debug;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;

/// Judges changes to some [protected](crate::Policy::protected) files, such as git's configuration.
/// The agent calls it with the sandbox's resolved paths, while the sandbox can move no name.
pub trait Editor: Debug + Send + Sync {
    /// Acts in place of a rename onto `to`, which is in `directory`. `None` leaves it to the grants.
    fn replace(&self, directory: BorrowedFd<'_>, from: &Path, to: &Path) -> Option<io::Result<()>>;

    /// Whether `path` may be removed. What is read-only can then not be made again.
    fn lets_remove(&self, path: &Path) -> bool;
}
