//! Removing a tree that a sandbox has filled. Raw calls only.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir, RenameFlags};
use rustix::path::DecInt;

use crate::Errno;

/// Removes the directory `path` and all beneath it, at any depth and whatever the modes. Does not
/// allocate.
///
/// Deep directories are moved to the top rather than descended into. That needs no stack, and no
/// `..`, which a directory moved meanwhile could make lead anywhere.
pub fn remove_tree(path: &CStr) -> Result<(), Errno> {
    let mut names = 0u64..;
    while !remove(CWD, path)? {
        let top = enter(CWD, path)?;
        each_full_directory(top.as_fd(), |name| {
            let directory = enter(top.as_fd(), name)?;
            each_full_directory(directory.as_fd(), |name| {
                // Moving a directory rewrites its `..`.
                enter(directory.as_fd(), name)?;
                let hoist = |new| {
                    rustix::fs::renameat_with(
                        &directory,
                        name,
                        &top,
                        DecInt::new(new),
                        RenameFlags::NOREPLACE,
                    )
                };
                let mut attempts = names.by_ref().map(hoist);
                attempts
                    .find(|moved| *moved != Err(Errno::EXIST))
                    .unwrap_or(Ok(()))
            })
        })?;
    }
    Ok(())
}

/// Removes an entry, and returns false if it is a directory that is not empty.
fn remove(directory: BorrowedFd<'_>, name: &CStr) -> Result<bool, Errno> {
    let removed = match rustix::fs::unlinkat(directory, name, AtFlags::REMOVEDIR) {
        Err(Errno::NOTDIR) => rustix::fs::unlinkat(directory, name, AtFlags::empty()),
        result => result,
    };
    match removed {
        Err(Errno::NOTEMPTY) => Ok(false),
        Err(Errno::NOENT) => Ok(true),
        result => result.map(|()| true),
    }
}

/// Removes what it can of `directory`, and passes the name of each of the rest to `visit`.
fn each_full_directory(
    directory: BorrowedFd<'_>,
    mut visit: impl FnMut(&CStr) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." && !remove(directory, name)? {
            match visit(name) {
                // A nested sandbox's keeper removes its own folder meanwhile.
                Err(Errno::NOENT) => {}
                visited => visited?,
            }
        }
    }
    Ok(())
}

/// Opens a directory and makes it writable.
fn enter(parent: BorrowedFd<'_>, name: &CStr) -> Result<OwnedFd, Errno> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = || rustix::fs::openat(parent, name, flags, Mode::empty());
    let directory = match open() {
        Err(Errno::ACCESS) => {
            rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and_then(|()| open())
        }
        result => result,
    }?;
    rustix::fs::fchmod(&directory, Mode::RWXU).map(|()| directory)
}
