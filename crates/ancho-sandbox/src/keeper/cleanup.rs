//! Removing a tree that a sandbox has filled, and the janitor that does so if the launcher is killed.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{self, AtFlags, CWD, Dir, Mode, OFlags, RenameFlags};
use rustix::path::Arg;

/// A folder may change, and a cgroup is busy, until the keeper has killed the sandbox. That gets a
/// minute.
const ATTEMPTS: usize = 6000;
const PAUSE: Duration = Duration::from_millis(10);

/// The janitor's life. `launcher` is a pidfd.
pub(super) fn janitor(launcher: OwnedFd, directory: &Path) {
    let mut ended = [PollFd::new(&launcher, PollFlags::IN)];
    if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ended, None)).is_err() {
        return;
    }
    for _ in 0..ATTEMPTS {
        if remove_tree(directory).is_ok() {
            return;
        }
        std::thread::sleep(PAUSE);
    }
}

/// Removes the directory `path` and all beneath it, at any depth and whatever the modes.
///
/// Deep directories are moved to the top rather than descended into. That needs no stack, and no
/// `..`, which a directory moved meanwhile could make lead anywhere.
pub fn remove_tree(path: &Path) -> Result<(), Errno> {
    let mut names = 0u64..;
    while !remove(CWD, path)? {
        let top = enter(CWD, path)?;
        each_full_directory(top.as_fd(), |name| {
            let directory = enter(top.as_fd(), name)?;
            each_full_directory(directory.as_fd(), |name| {
                // Moving a directory rewrites its `..`, so it must be writable.
                enter(directory.as_fd(), name)?;
                let flags = RenameFlags::NOREPLACE;
                for new in names.by_ref() {
                    match fs::renameat_with(&directory, name, &top, new.to_string(), flags) {
                        Err(Errno::EXIST) => {}
                        moved => return moved,
                    }
                }
                Ok(())
            })
        })?;
    }
    Ok(())
}

/// Removes an entry, and returns false if it is a directory that is not empty.
fn remove(directory: BorrowedFd<'_>, name: impl Arg + Copy) -> Result<bool, Errno> {
    let removed = match fs::unlinkat(directory, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTDIR) => fs::unlinkat(directory, name, AtFlags::empty()),
        result => result,
    };
    match removed {
        Err(Errno::NOTEMPTY) => Ok(false),
        Ok(()) | Err(Errno::NOENT) => Ok(true),
        Err(errno) => Err(errno),
    }
}

/// Removes what it can of `directory`, and passes the name of each of the rest to `visit`.
fn each_full_directory(
    directory: BorrowedFd<'_>,
    mut visit: impl FnMut(&CStr) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    for entry in Dir::new(fs::openat(directory, c".", flags, Mode::empty())?)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." && !remove(directory, name)? {
            match visit(name) {
                // A nested sandbox's own folder is removed meanwhile.
                Err(Errno::NOENT) => {}
                visited => visited?,
            }
        }
    }
    Ok(())
}

/// Opens a directory and gives its owner every permission. The mode is changed through the
/// descriptor, since the name could become a symbolic link meanwhile.
fn enter(parent: BorrowedFd<'_>, name: impl Arg) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = fs::openat(parent, name, flags, Mode::empty())?;
    let link = format!("/proc/thread-self/fd/{}", directory.as_raw_fd());
    fs::chmod(link, Mode::RWXU)?;
    Ok(directory)
}
