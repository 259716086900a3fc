//! Operations on files that follow no symbolic link and wait for no FIFO. A sandbox has chosen
//! what is in a layer, and may still be changing it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ancho_explain::watch::text::plain;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, SeekFrom, Timespec};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::{Error, Result};

/// For reading a file or listing a directory.
pub(crate) const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// What `lstat` says of a file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Info {
    /// The device and the inode number.
    pub(crate) identity: (u64, u64),
    /// With the type.
    pub(crate) mode: u32,
    pub(crate) links: u64,
    pub(crate) owner: u32,
    pub(crate) group: u32,
    pub(crate) size: u64,
    pub(crate) is_sparse: bool,
    pub(crate) is_whiteout: bool,
    pub(crate) atime: Timespec,
    pub(crate) mtime: Timespec,
    pub(crate) ctime: Timespec,
}

impl From<fs::Stat> for Info {
    fn from(stat: fs::Stat) -> Info {
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let kind = FileType::from_raw_mode(stat.st_mode);
        Info {
            identity: (stat.st_dev, stat.st_ino),
            mode: stat.st_mode,
            links: stat.st_nlink as _,
            owner: stat.st_uid,
            group: stat.st_gid,
            size: stat.st_size as _,
            is_sparse: stat.st_blocks.saturating_mul(512) < stat.st_size,
            is_whiteout: kind == FileType::CharacterDevice && stat.st_rdev == 0,
            atime: time(stat.st_atime, stat.st_atime_nsec as _),
            mtime: time(stat.st_mtime, stat.st_mtime_nsec as _),
            ctime: time(stat.st_ctime, stat.st_ctime_nsec as _),
        }
    }
}

impl Info {
    pub(crate) fn of(file: impl AsFd) -> io::Result<Info> {
        Ok(fs::fstat(file)?.into())
    }

    /// What has `name` in `directory`, if anything.
    pub(crate) fn at(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<Option<Info>> {
        match fs::statat(directory, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Ok(Some(stat.into())),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// What is at `path` beneath `top`, if it can be reached without following a link.
    pub(crate) fn beneath(top: impl AsFd, path: &Path) -> Option<Info> {
        open(top, path, OFlags::PATH).and_then(Info::of).ok()
    }

    pub(crate) fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.kind().is_dir()
    }

    /// The permissions, without the bits that would make a program run as someone else.
    pub(crate) fn permissions(&self) -> u32 {
        self.mode & if self.is_dir() { 0o7777 } else { 0o1777 }
    }

    pub(crate) fn is_mine(&self) -> bool {
        self.owner == rustix::process::geteuid().as_raw()
    }
}

/// Says what could not be done to which file.
pub(crate) trait Context<T> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::cannot(format_args!("{verb} {}", plain(path)), cause))
    }
}

/// Refuses a path that a walk, with its descriptors and stack frames for each level, cannot reach.
pub(crate) fn require_shallow(path: &Path) -> Result<()> {
    const DEEPEST: usize = 250;
    let bytes = path.as_os_str().as_bytes();
    if bytes.iter().filter(|byte| **byte == b'/').count() <= DEEPEST {
        return Ok(());
    }
    let start = plain(PathBuf::from_iter(path.iter().take(12)));
    let message = format!("cannot review {start}/...: it is over {DEEPEST} directories deep");
    Err(Error::refused(message))
}

/// Whether `error` is one of `errnos`.
pub(crate) fn is_any(error: &io::Error, errnos: &[Errno]) -> bool {
    Errno::from_io_error(error).is_some_and(|errno| errnos.contains(&errno))
}

pub(crate) fn nanoseconds(time: Timespec) -> i64 {
    (time.tv_sec.saturating_mul(1_000_000_000)).saturating_add(time.tv_nsec)
}

pub(crate) fn now() -> i64 {
    nanoseconds(clock_gettime(ClockId::Realtime))
}

/// Waits until a file that is changed gets a `ctime` later than `time`. Files are stamped from a
/// clock that lags by up to one tick.
pub(crate) fn wait_until_past(time: i64) {
    while nanoseconds(clock_gettime(ClockId::RealtimeCoarse)) <= time && time <= now() {
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
}

/// Opens `path`, which is taken to start at `top` even if it is absolute.
pub(crate) fn open(top: impl AsFd, path: impl AsRef<Path>, flags: OFlags) -> io::Result<OwnedFd> {
    let path = path.as_ref();
    let path = match path.strip_prefix("/").unwrap_or(path) {
        path if path.as_os_str().is_empty() => Path::new("."),
        path => path,
    };
    let mut mode = Mode::empty();
    if flags.contains(OFlags::CREATE) {
        mode = Mode::RUSR | Mode::WUSR;
    }
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::NO_SYMLINKS;
    Ok(fs::openat2(top, path, flags, mode, resolve)?)
}

/// Opens a directory in order to name what is in it.
pub(crate) fn pin(top: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    open(top, path, OFlags::PATH | OFlags::DIRECTORY)
}

pub(crate) fn create(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    open(directory, name, flags).map(File::from)
}

/// The directory that holds `path`, and its name there.
pub(crate) fn split(path: &Path) -> (&Path, &OsStr) {
    let name = path.file_name().unwrap_or_default();
    (path.parent().unwrap_or(path), name)
}

/// A path to the file behind a descriptor, for calls that refuse one that has `O_PATH`.
pub(crate) fn through_proc(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

pub(crate) fn chmod(file: impl AsFd, mode: u32) -> io::Result<()> {
    Ok(fs::chmod(through_proc(&file), Mode::from_raw_mode(mode))?)
}

/// The sorted names in a directory.
pub(crate) fn list(directory: impl AsFd) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::new(open(directory, ".", READ)?)? {
        let entry = entry?;
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." {
            names.push(name.to_owned());
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// The text of the symbolic link that is open as `link`.
pub(crate) fn link_text(link: impl AsFd) -> io::Result<PathBuf> {
    let text = fs::readlinkat(link, c"", Vec::new())?;
    Ok(OsString::from_vec(text.into_bytes()).into())
}

/// A file whose owner has been given permissions that it lacked, until this is dropped.
pub(crate) struct Unlocked {
    file: OwnedFd,
    mode: Option<u32>,
}

impl Unlocked {
    pub(crate) fn new(file: OwnedFd, needed: u32) -> io::Result<Unlocked> {
        let info = Info::of(&file)?;
        let mut mode = None;
        if info.mode & needed != needed && info.is_mine() {
            chmod(&file, info.mode | needed)?;
            mode = Some(info.mode);
        }
        Ok(Unlocked { file, mode })
    }
}

impl AsFd for Unlocked {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        if let Some(mode) = self.mode {
            let _ = chmod(&self.file, mode);
        }
    }
}

/// A file of any type. A regular file or a directory is open for reading, and any other is pinned.
pub(crate) struct Opened {
    pub(crate) file: File,
    _unlocked: Vec<Unlocked>,
}

impl Opened {
    /// Opens the file at `path`, and checks that it still is the one that `info` describes.
    pub(crate) fn new(top: impl AsFd, path: impl AsRef<Path>, info: &Info) -> io::Result<Opened> {
        let flags = match info.kind() {
            FileType::RegularFile | FileType::Directory => READ,
            _ => OFlags::PATH,
        };
        let file = open(top, path, flags)?;
        let found = Info::of(&file)?;
        if found.identity != info.identity || found.kind() != info.kind() {
            return Err(io::Error::other("it was replaced just now"));
        }
        Ok(Opened {
            file: file.into(),
            _unlocked: Vec::new(),
        })
    }

    /// [`Opened::new`] for a held file, whatever modes the sandbox gave to it and to its directories.
    pub(crate) fn forced(
        top: impl AsFd,
        path: impl AsRef<Path>,
        info: &Info,
    ) -> io::Result<Opened> {
        let path = path.as_ref();
        match Opened::new(&top, path, info) {
            Err(error) if is_any(&error, &[Errno::ACCESS]) => {}
            opened => return opened,
        }
        let (mut unlocked, mut way) = (Vec::new(), PathBuf::new());
        for name in path {
            way.push(name);
            let needed = if way == path { 0o400 } else { 0o100 };
            unlocked.push(Unlocked::new(open(&top, &way, OFlags::PATH)?, needed)?);
        }
        Ok(Opened {
            file: Opened::new(&top, path, info)?.file,
            _unlocked: unlocked,
        })
    }
}

/// Copies a regular file's content into an empty one, with its holes. The kernel shares the blocks
/// where the file system can.
pub(crate) fn copy_content(from: &File, mut to: &File, info: &Info) -> io::Result<()> {
    if !info.is_sparse {
        // One call does for most files. `io::copy` would look at both first.
        let size = usize::try_from(info.size).unwrap_or(usize::MAX);
        let copied = fs::copy_file_range(from, None, to, None, size).unwrap_or(0);
        if copied < size {
            io::copy(&mut from.take((size - copied) as u64), &mut to)?;
        }
        return Ok(());
    }
    let mut end = 0;
    while end < info.size {
        let start = match fs::seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = fs::seek(from, SeekFrom::Hole(start))?;
        fs::seek(from, SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
    to.set_len(info.size)
}

/// Whether two regular files have the same content.
pub(crate) fn same_content(one: &File, other: &File) -> io::Result<bool> {
    const CHUNK: u64 = 64 << 10;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    loop {
        ours.clear();
        theirs.clear();
        one.take(CHUNK).read_to_end(&mut ours)?;
        other.take(CHUNK).read_to_end(&mut theirs)?;
        if ours != theirs || ours.is_empty() {
            return Ok(ours == theirs);
        }
    }
}

/// Removes the file or the empty directory `name`, if there is one.
pub(crate) fn remove(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<()> {
    let removed = match fs::unlinkat(&directory, name.as_ref(), AtFlags::empty()) {
        Err(Errno::ISDIR) => fs::unlinkat(&directory, name.as_ref(), AtFlags::REMOVEDIR),
        removed => removed,
    };
    match removed {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

/// Removes `name` with all that is in it, whatever its modes and however deep it is.
pub(crate) fn remove_tree(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<()> {
    let name = name.as_ref();
    loop {
        match remove(&directory, name) {
            Err(error) if is_any(&error, &[Errno::NOTEMPTY]) => {}
            removed => return removed,
        }
        let top = enter_to_remove(directory.as_fd(), name.as_os_str())?;
        clear(top.as_fd(), top.as_fd(), 0)?;
    }
}

fn enter_to_remove(parent: BorrowedFd<'_>, name: &OsStr) -> io::Result<OwnedFd> {
    let directory = pin(parent, name)?;
    if Info::of(&directory)?.mode & 0o700 != 0o700 {
        chmod(&directory, 0o700)?;
    }
    Ok(directory)
}

/// Empties `directory`. What lies too deep for the descriptors at hand is moved to `top` instead.
fn clear(directory: BorrowedFd<'_>, top: BorrowedFd<'_>, depth: usize) -> io::Result<()> {
    const DEEPEST: usize = 64;
    for name in list(directory)? {
        match fs::unlinkat(directory, &name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => continue,
            Err(Errno::ISDIR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let inner = enter_to_remove(directory, &name)?;
        if depth < DEEPEST {
            clear(inner.as_fd(), top, depth + 1)?;
            fs::unlinkat(directory, &name, AtFlags::REMOVEDIR)?;
        } else {
            fs::renameat(directory, &name, top, random_name()?)?;
        }
    }
    Ok(())
}

/// Eight hexadecimal digits.
pub(crate) fn random_name() -> io::Result<String> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!("{:08x}", u32::from_ne_bytes(bytes)))
}
