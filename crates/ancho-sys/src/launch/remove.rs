//! Removing a tree that a sandbox has filled. Raw calls only.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RawDir};

use crate::Errno;

/// Removes the directory `path` and all beneath it, at any depth and whatever the modes, in
/// constant space. Nothing else may be changing the tree. Does not allocate.
pub fn remove_tree(path: &CStr) -> Result<(), Errno> {
    let remove_top = || rustix::fs::unlinkat(CWD, path, AtFlags::REMOVEDIR);
    if remove_top() != Err(Errno::NOTEMPTY) {
        return Ok(());
    }
    let mut directory = enter(CWD, path)?;
    let mut depth = 0usize;
    loop {
        (directory, depth) = match empty_or_descend(directory.as_fd())? {
            Some(child) => (child, depth + 1),
            None if depth == 0 => return remove_top(),
            None => (enter(directory.as_fd(), c"..")?, depth - 1),
        };
    }
}

/// Removes the entries of `directory`, stopping to open the first that has entries of its own.
fn empty_or_descend(directory: BorrowedFd<'_>) -> Result<Option<OwnedFd>, Errno> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(directory, &mut buffer);
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let removed = match rustix::fs::unlinkat(directory, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => rustix::fs::unlinkat(directory, name, AtFlags::REMOVEDIR),
            result => result,
        };
        match removed {
            Err(Errno::NOTEMPTY) => return enter(directory, name).map(Some),
            result => result?,
        }
    }
    Ok(None)
}

fn enter(parent: BorrowedFd<'_>, name: &CStr) -> Result<OwnedFd, Errno> {
    rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty())?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}
