//! The monitor's handle on `/proc`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use procfs_core::FromRead;
use rustix::fs::{self, AtFlags, Mode, OFlags, Stat};

use crate::{Errno, sys};

/// `/proc`, if it is mounted and shows the monitor's PID namespace. Otherwise every method fails
/// with `EACCES`.
pub(crate) struct Procfs(Option<OwnedFd>);

pub(super) fn is_in_proc(file: impl AsFd) -> bool {
    fs::fstatfs(file).is_ok_and(|system| system.f_type == fs::PROC_SUPER_MAGIC)
}

/// The path beneath `/proc` that leads to one of the monitor's own descriptors.
pub(super) fn link_to(file: impl AsFd) -> String {
    format!("self/fd/{}", file.as_fd().as_raw_fd())
}

impl Procfs {
    pub fn new() -> Procfs {
        let is_ours = |folder: &OwnedFd| {
            let own = std::process::id().to_string();
            let link = fs::readlinkat(folder, "self", []);
            is_in_proc(folder) && link.is_ok_and(|link| link.as_bytes() == own.as_bytes())
        };
        let folder = fs::open("/proc", OFlags::PATH | OFlags::DIRECTORY, Mode::empty());
        Procfs(folder.ok().filter(is_ours))
    }

    pub fn folder(&self) -> Result<BorrowedFd<'_>, Errno> {
        self.0.as_ref().map(AsFd::as_fd).ok_or(Errno::ACCESS)
    }

    pub fn open(&self, path: &str, flags: OFlags) -> Result<OwnedFd, Errno> {
        fs::openat(self.folder()?, path, flags, Mode::empty())
    }

    pub fn stat(&self, path: &str) -> Result<Stat, Errno> {
        fs::statat(self.folder()?, path, AtFlags::empty())
    }

    pub fn read_link(&self, path: &str) -> Result<std::ffi::CString, Errno> {
        fs::readlinkat(self.folder()?, path, [])
    }

    /// The text of a file. Names in it need not be UTF-8.
    pub fn read(&self, path: &str) -> Result<String, Errno> {
        let mut file = std::fs::File::from(self.open(path, OFlags::RDONLY)?);
        let mut bytes = Vec::new();
        std::io::copy(&mut file, &mut bytes).map_err(sys::errno)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Reads a file such as `status` or `maps`.
    pub fn parse<T: FromRead>(&self, path: &str) -> Result<T, Errno> {
        T::from_read(self.read(path)?.as_bytes()).map_err(|_| Errno::IO)
    }
}
