//! The size of a tree that the sandbox writes. Raw calls only.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, FileType, RawDir, SeekFrom};

use super::procfs;
use crate::Errno;

/// What the kernel spends on a file, however empty.
pub(super) const ENTRY_SIZE: u64 = 1024;
const DEEPEST: usize = 128;

/// The size of a tree, from one sample to the next.
#[derive(Debug, Default)]
pub(super) struct Tally {
    /// When all of the tree could last be read: its size, and the space used on its file system.
    last_whole: Option<(u64, u64)>,
}

impl Tally {
    /// While part of the tree cannot be read, all that its file system gains is laid to it.
    pub(super) fn size(&mut self, root: BorrowedFd<'_>) -> u64 {
        let space = rustix::fs::fstatvfs(root);
        let used = space.map_or(0, |it| it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize);
        let mut walk = Walk {
            size: 0,
            is_whole: true,
        };
        walk.tree(root);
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
    fn tree(&mut self, root: BorrowedFd<'_>) {
        let mut line = [const { None }; DEEPEST];
        line[0] = self.unless_hidden(procfs::directory(root, c"."));
        let mut depth = 0;
        while let Some(directory) = &line[depth] {
            match self.up_to_a_directory(directory) {
                Some(_) if depth + 1 == DEEPEST => self.is_whole = false,
                Some(inner) => (line[depth + 1], depth) = (Some(inner), depth + 1),
                None => (line[depth], depth) = (None, depth.saturating_sub(1)),
            }
        }
    }

    /// Adds entries until one is a directory. The next call goes on after that one.
    fn up_to_a_directory(&mut self, directory: &OwnedFd) -> Option<OwnedFd> {
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut entries = RawDir::new(directory, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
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
            } else if let Some(inner) = self.unless_hidden(procfs::directory(directory, name)) {
                let rest = SeekFrom::Start(entry.next_entry_cookie());
                self.unless_hidden(rustix::fs::seek(directory, rest))?;
                return Some(inner);
            }
        }
        None
    }

    fn unless_hidden<T>(&mut self, result: Result<T, Errno>) -> Option<T> {
        self.is_whole &= matches!(result, Ok(_) | Err(Errno::NOENT));
        result.ok()
    }
}
