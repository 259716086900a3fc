//! The caller's umask, which the kernel does not apply to what the agent makes.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};

use super::{Files, own_path, reopen};
use crate::{Result, Status};

fn has_default_acl(directory: BorrowedFd<'_>) -> bool {
    // An ACL is longer than one byte.
    let name = c"system.posix_acl_default";
    rustix::fs::getxattr(own_path(directory), name, &mut [0; 1]) == Err(Errno::RANGE)
}

impl Files<'_> {
    /// Makes something with `mode` less the caller's umask, unless `directory` is given and has a
    /// default ACL, which takes the umask's place. `pin` opens what `make` made.
    ///
    /// The agent's own umask applies too, and a library may not change it, so what that alone took
    /// away is put back.
    pub(crate) fn with_umask<T>(
        &self,
        directory: Option<BorrowedFd<'_>>,
        mode: Mode,
        make: impl FnOnce(Mode) -> Result<T>,
        pin: impl FnOnce(&T) -> Result<OwnedFd>,
    ) -> Result<T> {
        let theirs = self.caller.status()?.umask()?;
        let ours = Status::own()?.umask()?;
        if theirs == ours || directory.is_some_and(has_default_acl) {
            return make(mode);
        }
        let made = make(mode - theirs)?;
        let lost = (mode - theirs) & ours;
        if !lost.is_empty() {
            let fd = pin(&made)?;
            let mode = Mode::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode);
            rustix::fs::chmod(own_path(&fd), mode | lost)?;
        }
        Ok(made)
    }

    /// Opens `name` in `directory` with `flags`, which create it, under the caller's umask.
    pub(crate) fn open_new(
        &self,
        directory: impl AsFd,
        name: &OsStr,
        flags: OFlags,
        mode: Mode,
    ) -> Result<OwnedFd> {
        let make = |mode| rustix::fs::openat(&directory, name, flags | OFlags::CLOEXEC, mode);
        let pin = |file: &OwnedFd| reopen(file, OFlags::PATH);
        self.with_umask(Some(directory.as_fd()), mode, make, pin)
    }
}
