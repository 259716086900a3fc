//! Puts links to the user's files, and copies of small ones, into a kept folder.
//!
//! A sandbox may be writing that folder at this moment. So every name is opened from the
//! descriptor of its directory, no link is followed, and no existing file is opened.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::paths::Resolved;
use crate::reach::Reach;
use crate::source::open_regular;

/// The most bytes in a file that is copied.
const LARGEST_COPY: u64 = 1 << 20;
/// The most paths that the `*`s of one entry stand for.
const MOST_MATCHES: usize = 1024;

/// An entry of `link` or `copy`.
pub(crate) struct Seed {
    /// From the top of the kept folder.
    pub(super) name: PathBuf,
    /// The user's file. Each `*` stands for one name, and what it matches goes beneath `name`.
    pub(super) source: PathBuf,
    pub(super) is_copy: bool,
}

impl Seed {
    /// Puts it into `folder`, as far as the sandbox can read the source anyway. A seed only saves
    /// work, so one that cannot be placed is left out.
    pub(super) fn place(&self, folder: &Path, reach: &Reach) {
        let fixed = self.source.iter().take_while(|name| *name != "*").count();
        let is_pattern = fixed < self.source.iter().count();
        for source in matches(&self.source) {
            let name: PathBuf = self.name.iter().chain(source.iter().skip(fixed)).collect();
            if !source.exists() {
                continue;
            }
            // A running sandbox could aim a path that it can change at another file.
            let found = Resolved::new(&source);
            if !reach.can_read(&found.path) || self.is_copy && reach.can_change(&found) {
                continue;
            }
            if self.is_copy {
                let _ = copy(folder, &name, &source);
            } else if !is_pattern || source.is_dir() {
                let _ = link(folder, &name, &source);
            }
        }
    }
}

fn matches(pattern: &Path) -> Vec<PathBuf> {
    let mut found = vec![PathBuf::new()];
    for name in pattern {
        if name == "*" {
            let entries = found.iter().flat_map(|it| it.read_dir()).flatten();
            let paths = entries.flatten().map(|entry| entry.path());
            found = paths.take(MOST_MATCHES).collect();
        } else {
            found.iter_mut().for_each(|path| path.push(name));
        }
    }
    found
}

/// Makes `name` in `folder` a link to `target`, unless something has that name.
pub(super) fn link(folder: &Path, name: &Path, target: &Path) -> io::Result<()> {
    let (directory, name) = enter_parent(folder, name)?;
    let target = std::path::absolute(target)?;
    Ok(rustix::fs::symlinkat(target, directory, name)?)
}

/// Makes `name` in `folder` a copy of `source`, unless what has that name is newer.
fn copy(folder: &Path, name: &Path, source: &Path) -> io::Result<()> {
    let original = open_regular(source)?;
    let metadata = original.metadata()?;
    if metadata.len() > LARGEST_COPY {
        return Ok(());
    }
    let (directory, name) = enter_parent(folder, name)?;
    if let Ok(present) = rustix::fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW) {
        if present.st_mtime >= metadata.mtime() {
            return Ok(());
        }
        rustix::fs::unlinkat(&directory, name, AtFlags::empty())?;
    }
    create(&directory, name, original)
}

/// Makes `name` in `folder` a file with `text`, unless something has that name.
pub(super) fn write(folder: &Path, name: &Path, text: &str) -> io::Result<()> {
    let (directory, name) = enter_parent(folder, name)?;
    create(&directory, name, text.as_bytes())
}

fn create(directory: &OwnedFd, name: &OsStr, mut content: impl Read) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let made = rustix::fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?;
    if let Err(error) = io::copy(&mut content, &mut File::from(made)) {
        rustix::fs::unlinkat(directory, name, AtFlags::empty())?;
        return Err(error);
    }
    Ok(())
}

/// Opens the directory that holds `path` in `folder`, making it if need be, and gives the last name.
fn enter_parent<'a>(folder: &Path, path: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut directory = rustix::fs::open(folder, flags, Mode::empty())?;
    let (parent, last) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    for component in parent.components() {
        let Component::Normal(name) = component else {
            return Err(Errno::INVAL.into());
        };
        match rustix::fs::mkdirat(&directory, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
        directory = rustix::fs::openat(&directory, name, flags, Mode::empty())?;
    }
    Ok((directory, last))
}
