//! The size of a tree that the sandbox writes.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::Errno;
use rustix::fs::{AtFlags, CWD, Dir, FileType};

use super::proc;

/// What the kernel spends on a file, however empty.
pub(super) const ENTRY_SIZE: u64 = 1024;
const DEEPEST: usize = 128;

/// A tree, and its size from one sample to the next.
#[derive(Debug)]
pub(super) struct Folder {
    /// Its path, with what is not UTF-8 replaced as in [`proc::read`].
    pub(super) path: String,
    root: OwnedFd,
    /// When all of the tree could last be read: its size, and the space used on its file system.
    last_whole: Option<(u64, u64)>,
}

impl Folder {
    pub(super) fn open(path: &OsStr) -> Result<Folder, Errno> {
        Ok(Folder {
            path: path.to_string_lossy().into_owned(),
            root: proc::directory(CWD, path)?,
            last_whole: None,
        })
    }

    /// While part of the tree cannot be read, all that its file system gains is laid to it.
    pub(super) fn size(&mut self) -> u64 {
        let space = rustix::fs::fstatvfs(&self.root);
        let used = space.map_or(0, |it| it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize);
        let mut walk = Walk {
            size: 0,
            is_whole: true,
        };
        walk.add(self.root.as_fd(), 1);
        match self.last_whole {
            Some((size, before)) if !walk.is_whole => {
                walk.size.max(size + used.saturating_sub(before))
            }
            _ => {
                self.last_whole = Some((walk.size, used));
                walk.size
            }
        }
    }
}

struct Walk {
    size: u64,
    is_whole: bool,
}

impl Walk {
    fn add(&mut self, directory: BorrowedFd<'_>, depth: usize) {
        let Some(entries) = self.unless_hidden(Dir::read_from(directory)) else {
            return;
        };
        for entry in entries.map_while(Result::ok) {
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            let stat = rustix::fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW);
            let Some(stat) = self.unless_hidden(stat) else {
                continue;
            };
            self.size += ENTRY_SIZE;
            if !FileType::from_raw_mode(stat.st_mode).is_dir() {
                self.size += (stat.st_blocks * 512 / stat.st_nlink.max(1) as i64) as u64;
            } else if depth == DEEPEST {
                self.is_whole = false;
            } else if let Some(inner) = self.unless_hidden(proc::directory(directory, name)) {
                self.add(inner.as_fd(), depth + 1);
            }
        }
    }

    fn unless_hidden<T>(&mut self, result: Result<T, Errno>) -> Option<T> {
        self.is_whole &= matches!(result, Ok(_) | Err(Errno::NOENT));
        result.ok()
    }
}
