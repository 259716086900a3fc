//! Rebuilding a directory in an overlay's upper layer, where alone it can be renamed.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{self, Mode, RenameFlags};
use rustix::io::Errno;

use crate::attributes;
use crate::files::{self, Info, Unlocked, split};

/// Each level takes a few descriptors and a frame of an agent's stack.
const DEEPEST: usize = 100;

/// Replaces the directory `path` of the `overlay` with a new one that has the same files and
/// metadata, by way of the name `temporary` beside it. `prepare` is shown each file before it is
/// moved. If that fails halfway, the files are put back.
pub(super) fn lift(
    overlay: BorrowedFd<'_>,
    path: &Path,
    temporary: &str,
    prepare: &mut dyn FnMut(&Path) -> io::Result<()>,
) -> io::Result<()> {
    // All of them first: a file's other names must be found where they were.
    visit_files(overlay, path, 0, prepare)?;
    let (parent, name) = split(path);
    attributes::rearrange(files::pin(overlay, parent)?, |parent| {
        let (old, new) = ((parent, name), (parent, temporary.as_ref()));
        let moved = move_directory(old, new);
        let restored = move_entry(new, old);
        moved.and(restored)
    })
}

fn visit_files(
    overlay: BorrowedFd<'_>,
    path: &Path,
    depth: usize,
    visit: &mut dyn FnMut(&Path) -> io::Result<()>,
) -> io::Result<()> {
    if depth > DEEPEST {
        return Err(Errno::XDEV.into());
    }
    let directory = Unlocked::new(files::pin(overlay, path)?, 0o500)?;
    for name in files::list(&directory)? {
        match Info::at(&directory, &name)? {
            Some(info) if info.is_dir() => {
                visit_files(overlay, &path.join(name), depth + 1, visit)?
            }
            Some(_) => visit(&path.join(name))?,
            None => {}
        }
    }
    Ok(())
}

/// A directory, and a name in it.
type Entry<'a> = (BorrowedFd<'a>, &'a OsStr);

/// Moves a file, or a directory whole or piece by piece. It never replaces a file.
fn move_entry(from: Entry<'_>, to: Entry<'_>) -> io::Result<()> {
    match fs::renameat_with(from.0, from.1, to.0, to.1, RenameFlags::NOREPLACE) {
        // A directory that is not writable cannot be given another parent.
        Err(Errno::XDEV | Errno::EXIST | Errno::ACCESS) => move_directory(from, to),
        moved => Ok(moved?),
    }
}

/// Moves the entries of a directory into another, which is made if need be, and removes the first.
fn move_directory(from: Entry<'_>, to: Entry<'_>) -> io::Result<()> {
    let old = files::pin(from.0, from.1)?;
    let info = Info::of(&old)?;
    let old = Unlocked::new(old, 0o700)?;
    let attributes = attributes::read(&files::open(&old, ".", files::READ)?.into(), false)?;
    match fs::mkdirat(to.0, to.1, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    let new = files::pin(to.0, to.1)?;
    files::chmod(&new, 0o700)?;
    let moved = files::list(&old)?
        .iter()
        .try_for_each(|name| move_entry((old.as_fd(), name), (new.as_fd(), name)));
    let new = File::from(files::open(&new, ".", files::READ)?);
    attributes::imitate(&new, &info, &attributes)?;
    moved?;
    drop(old);
    Ok(fs::unlinkat(from.0, from.1, fs::AtFlags::REMOVEDIR)?)
}
