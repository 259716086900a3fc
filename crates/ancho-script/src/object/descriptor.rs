//! The open descriptor behind a capability.
//!
//! Files and directories are held with `O_PATH`, so holding one needs no permission, blocks on no
//! FIFO and wakes no device. Each operation reopens the same object through `/proc/self/fd`.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex};

use bstr::ByteSlice;
use rustix::fs::{self, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::{Entry, Object, lock};
use crate::fault::{Fault, Result};

/// What an entry's name starts with in the moment before it is removed or renamed.
pub(super) static ASIDE: LazyLock<String> =
    LazyLock::new(|| format!(".ancho-{:016x}-", RandomState::new().hash_one(())));

pub struct Descriptor(Mutex<State>);

enum State {
    Open(Arc<File>),
    /// A file that `open-file` did not find. Changing it creates it.
    Missing(Entry),
    /// With its last known path.
    Closed(Option<PathBuf>),
}

/// Calls `open`, and again with a raised soft limit after `EMFILE`. Running out of descriptors stops
/// the script: as a sys-error, it would make a walk skip good files in silence.
pub fn new_descriptor<T>(open: impl Fn() -> rustix::io::Result<T>) -> Result<T> {
    let mut opened = open();
    if matches!(opened, Err(Errno::MFILE)) {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        if setrlimit(Resource::Nofile, limit).is_ok() {
            opened = open();
        }
    }
    opened.map_err(|errno| match errno {
        Errno::MFILE | Errno::NFILE => Fault::new("too many capabilities are open at once")
            .help("keep names in long lists, and look each one up when it is needed"),
        _ => errno.into(),
    })
}

/// The read end and the write end of a `pipe(2)`.
pub fn real_pipe() -> Result<[File; 2]> {
    let (reader, writer) =
        new_descriptor(|| rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC))?;
    Ok([reader.into(), writer.into()])
}

/// A copy of `original` that is not numbered as a standard stream.
pub fn duplicate(original: impl AsFd) -> Result<File> {
    new_descriptor(|| rustix::io::fcntl_dupfd_cloexec(&original, 3)).map(File::from)
}

pub(super) fn proc_link(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

pub(super) fn is_same(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

impl Descriptor {
    pub fn new(descriptor: impl Into<OwnedFd>) -> Descriptor {
        Descriptor(Mutex::new(State::Open(Arc::new(descriptor.into().into()))))
    }

    /// The file that is yet to be made at `entry`.
    pub fn missing(entry: Entry) -> Descriptor {
        Descriptor(Mutex::new(State::Missing(entry)))
    }

    pub fn file(&self) -> Result<Arc<File>> {
        let mut state = lock(&self.0);
        match &*state {
            State::Open(file) => Ok(file.clone()),
            State::Closed(_) => Err(Errno::BADF.into()),
            State::Missing(entry) => {
                // A link that has taken the name meanwhile is not followed.
                let Object::File(found) = entry.open()? else {
                    return Err(Errno::ISDIR.into());
                };
                let file = found.file()?;
                *state = State::Open(file.clone());
                Ok(file)
            }
        }
    }

    /// Whether this is a file that `open-file` did not find, and that still does not exist.
    pub fn is_missing(&self) -> bool {
        matches!(self.file(), Err(Fault::System(Errno::NOENT)))
    }

    /// Creates the file if it is missing. Whatever changes a file calls this first.
    pub fn created(&self) -> Result<&Descriptor> {
        let mut state = lock(&self.0);
        if let State::Missing(entry) = &*state {
            match entry.create_file(Mode::from(0o600)) {
                Ok(made) => *state = State::Open(made.descriptor()?.file()?),
                Err(Fault::System(Errno::EXIST)) => {}
                Err(fault) => return Err(fault),
            }
        }
        Ok(self)
    }

    /// Runs `act` on the object's link in `/proc/self/fd`, which follows it through renames.
    pub fn by_name<T>(&self, act: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let file = self.file()?;
        act(&proc_link(&file)).map_err(|fault| match fault {
            Fault::System(Errno::NOENT) if fs::lstat(proc_link(&file)).is_err() => {
                Fault::new("scripts need /proc, which is not mounted")
            }
            _ => fault,
        })
    }

    pub fn reopen(&self, flags: OFlags) -> Result<File> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        self.by_name(|link| new_descriptor(|| fs::open(link, flags, Mode::empty())))
            .map(File::from)
    }

    /// The current absolute path, or else the last known.
    pub fn path(&self) -> Result<PathBuf> {
        match &*lock(&self.0) {
            State::Closed(Some(path)) => return Ok(path.clone()),
            State::Missing(entry) => {
                let directory = Descriptor(Mutex::new(State::Open(entry.directory.clone())));
                return Ok(directory.path()?.join(OsStr::from_bytes(&entry.name)));
            }
            _ => {}
        }
        let path = self.by_name(|link| Ok(std::fs::read_link(link)?))?;
        match path.as_os_str().as_bytes().strip_suffix(b" (deleted)") {
            Some(former) if !self.is_at(&path)? => {
                Ok(OsStr::from_bytes(&former.replace(&*ASIDE, "")).into())
            }
            _ => Ok(path),
        }
    }

    /// Whether `path` names this object now.
    pub fn is_at(&self, path: &std::path::Path) -> Result<bool> {
        let own = fs::fstat(&*self.file()?)?;
        Ok(fs::lstat(path).is_ok_and(|there| is_same(&own, &there)))
    }

    pub fn close(&self) -> Result<()> {
        if !self.is_missing() {
            self.file()?;
        }
        let path = self.path().ok();
        *lock(&self.0) = State::Closed(path);
        Ok(())
    }
}
