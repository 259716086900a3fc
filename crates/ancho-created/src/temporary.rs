//! The temporary files that a sandbox makes beside a file that is granted alone, in order to save
//! that file by rename.
//!
//! Each is an `O_TMPFILE`, so only the sandbox sees it. It gets a name on the disk when it is
//! renamed onto the granted file. One that is left over is copied to where the user can find it.
//! The agent decides where one may be made, and which file it may replace.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{DirBuilder, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};

use crate::lock;

/// Each one costs the agent a descriptor.
const MOST_TEMPORARIES: usize = 64;

/// One sandbox's temporary files, as `O_PATH` descriptors, by the sandbox's path.
#[derive(Debug, Default)]
pub struct Temporaries(Mutex<BTreeMap<PathBuf, OwnedFd>>);

impl Temporaries {
    /// Makes a file at `path` for an open with `flags`. `open` opens its directory with the flags
    /// that it is given.
    pub fn create(
        &self,
        path: &Path,
        flags: OFlags,
        open: impl FnOnce(OFlags) -> Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        let mut files = lock(&self.0);
        if files.contains_key(path) {
            return Err(Errno::EXIST);
        } else if files.len() >= MOST_TEMPORARIES {
            return Err(Errno::DQUOT);
        }
        let mut flags = flags & (OFlags::WRONLY | OFlags::APPEND | OFlags::SYNC);
        flags.set(OFlags::RDWR, !flags.contains(OFlags::WRONLY));
        let file = open(flags | OFlags::TMPFILE)?;
        files.insert(path.to_owned(), pin(&file)?);
        Ok(file)
    }

    /// Opens the file at `path` as `O_PATH`, if there is one.
    pub fn open(&self, path: &Path) -> Option<Result<OwnedFd>> {
        lock(&self.0).get(path).map(pin)
    }

    /// Whether the file that has `stat` is one of these.
    pub fn contains(&self, stat: &Stat) -> bool {
        let is_same = |own: Stat| (own.st_dev, own.st_ino) == (stat.st_dev, stat.st_ino);
        let files = lock(&self.0);
        files
            .values()
            .any(|file| rustix::fs::fstat(file).is_ok_and(is_same))
    }

    /// Whether there is one in the sandbox's `directory`.
    pub fn is_any_in(&self, directory: &Path) -> bool {
        let files = lock(&self.0);
        files.keys().any(|path| path.parent() == Some(directory))
    }

    /// Drops the file at `path`.
    pub fn remove(&self, path: &Path) -> Result<()> {
        lock(&self.0).remove(path).map(drop).ok_or(Errno::NOENT)
    }

    /// Renames the file at `path` to `name` in the real `directory`.
    pub fn save(
        &self,
        path: &Path,
        directory: &OwnedFd,
        name: &OsStr,
        may_replace: bool,
    ) -> Result<()> {
        let file = self.open(path).ok_or(Errno::NOENT)??;
        let follow = AtFlags::SYMLINK_FOLLOW;
        let link = |name: &OsStr| rustix::fs::linkat(CWD, own_path(&file), directory, name, follow);
        match link(name) {
            Err(Errno::EXIST) if may_replace => {
                let first_name = format!(".ancho-{}", rustix::fs::fstat(&file)?.st_ino);
                link(first_name.as_ref())?;
                if let Err(errno) = rustix::fs::renameat(directory, &first_name, directory, name) {
                    let _ = rustix::fs::unlinkat(directory, &first_name, AtFlags::empty());
                    return Err(errno);
                }
            }
            result => result?,
        }
        self.remove(path)
    }

    /// Copies each file that is left, and returns the paths of the copies. For a file that cannot
    /// be copied it returns the path that the sandbox knew it by.
    pub fn keep_leftovers(&self) -> Vec<PathBuf> {
        let files = std::mem::take(&mut *lock(&self.0)).into_iter();
        files
            .map(|(path, file)| keep(&path, &file).unwrap_or(path))
            .collect()
    }
}

fn own_path(file: &OwnedFd) -> String {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd())
}

fn pin(file: &OwnedFd) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::open(own_path(file), flags, Mode::empty())
}

/// Copies `file` to a new private folder. Beside the granted file it would be a file of the
/// program's making in a directory that the program may not write.
fn keep(path: &Path, file: &OwnedFd) -> io::Result<PathBuf> {
    rustix::fs::chmod(own_path(file), Mode::RUSR | Mode::WUSR)?;
    let mut content = File::open(own_path(file))?;
    let random = RandomState::new().hash_one(path) as u32;
    let folder = std::env::temp_dir().join(format!("ancho-unsaved-{random:08x}"));
    DirBuilder::new().mode(0o700).create(&folder)?;
    let kept = folder.join(path.file_name().unwrap_or_default());
    io::copy(&mut content, &mut File::create_new(&kept)?)?;
    Ok(kept)
}

/// Whether a file that is made with `flags` as `name`, beside the file `granted`, is meant to be
/// renamed or removed. A wrong guess loses nothing: either the open fails, or the file is kept.
pub fn is_temporary(name: &OsStr, flags: OFlags, granted: &OsStr) -> bool {
    let (name, granted) = (name.to_string_lossy(), granted.to_string_lossy());
    // A compressor makes its output exclusively too.
    let suffix = name.strip_prefix(&*granted);
    let is_compressed = matches!(suffix, Some(".gz" | ".bz2" | ".xz" | ".lzma" | ".zst"));
    // A shell's redirection is never exclusive, as in `jq . FILE >FILE.tmp && mv FILE.tmp FILE`.
    let mut words = name.split(|letter: char| !letter.is_alphabetic());
    flags.contains(OFlags::EXCL) && !is_compressed || words.any(|word| word == "tmp")
}
