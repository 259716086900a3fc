//! The host's files, as far as the planner looks at them.

use std::ffi::{OsStr, OsString};
use std::fmt::Debug;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ancho_sys::Errno;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags};

/// An outer view's private directories have no path on the host, and are reached from a descriptor
/// of its root. No grant can name this prefix, since nothing beneath `/proc` can be granted.
const THROUGH_DESCRIPTOR: &str = "/proc/self/fd";
const ST_NOSYMFOLLOW: StatVfsMountFlags = StatVfsMountFlags::from_bits_retain(0x2000);

/// What `lstat` says of a file.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Its type.
    pub kind: FileType,
    /// Its group.
    pub group: u32,
}

/// The questions that the planner asks about files. Paths are absolute.
pub trait FileSystem: Debug + Send {
    /// What is at `path`, without following a last symbolic link.
    fn entry(&self, path: &Path) -> Result<Entry, Errno>;

    /// The text of a symbolic link.
    fn link_text(&self, link: &Path) -> Result<PathBuf, Errno>;

    /// Checks that the kernel would follow `link`, which `is_last` in the path or is not.
    fn check_link(&self, link: &Path, is_last: bool) -> Result<(), Errno>;

    /// The names in a directory.
    fn list(&self, directory: &Path) -> Result<Vec<OsString>, Errno>;

    /// A file's content.
    fn read(&self, file: &Path) -> Option<Vec<u8>>;
}

/// The real files.
#[derive(Clone, Copy, Debug)]
pub struct Disk;

impl FileSystem for Disk {
    fn entry(&self, path: &Path) -> Result<Entry, Errno> {
        let stat = rustix::fs::lstat(path)?;
        Ok(Entry {
            kind: FileType::from_raw_mode(stat.st_mode),
            group: stat.st_gid,
        })
    }

    fn link_text(&self, link: &Path) -> Result<PathBuf, Errno> {
        let text = rustix::fs::readlink(link, Vec::new())?;
        Ok(OsString::from_vec(text.into_bytes()).into())
    }

    fn check_link(&self, link: &Path, is_last: bool) -> Result<(), Errno> {
        // The kernel applies `fs.protected_symlinks` to a last name before it looks for the target.
        if is_last && rustix::fs::stat(link).err() == Some(Errno::ACCESS) {
            return Err(Errno::ACCESS);
        }
        let mount = rustix::fs::statvfs(link.parent().unwrap_or(link))?;
        if mount.f_flag.contains(ST_NOSYMFOLLOW) {
            return Err(Errno::LOOP);
        }
        Ok(())
    }

    fn list(&self, directory: &Path) -> Result<Vec<OsString>, Errno> {
        let names = std::fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        names.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }

    fn read(&self, file: &Path) -> Option<Vec<u8>> {
        std::fs::read(file).ok()
    }
}

/// The host path that stands for the root of an outer view, which is open as `root`.
pub fn outer_view_root(root: &OwnedFd) -> PathBuf {
    Path::new(THROUGH_DESCRIPTOR).join(root.as_raw_fd().to_string())
}

/// The path within the outer view, if `source` is beneath an [`outer_view_root`].
pub fn in_outer_view(source: &Path) -> Option<PathBuf> {
    let rest = source.strip_prefix(THROUGH_DESCRIPTOR).ok()?.iter().skip(1);
    Some([OsStr::new("/")].into_iter().chain(rest).collect())
}

/// Opens a path of a plan with `O_PATH`. It was resolved, so a symbolic link in it is an error.
pub fn open_source(source: &Path) -> Result<OwnedFd, Errno> {
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    let Some(inside) = in_outer_view(source) else {
        return rustix::fs::openat2(CWD, source, flags, Mode::empty(), resolve);
    };
    let depth = Path::new(THROUGH_DESCRIPTOR).iter().count() + 1;
    let root: PathBuf = source.iter().take(depth).collect();
    let root = rustix::fs::open(root, flags, Mode::empty())?;
    let resolve = resolve | ResolveFlags::IN_ROOT;
    rustix::fs::openat2(root, inside, flags, Mode::empty(), resolve)
}
