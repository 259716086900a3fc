//! The caller's `RLIMIT_FSIZE`, which the kernel does not apply to what the agent does.

use std::os::fd::OwnedFd;

use ancho_sys::Errno;
use ancho_sys::signal::Signal;
use rustix::fs::{FileType, OFlags};

use crate::Result;
use crate::call::Call;

impl Call<'_> {
    /// Whether `file` would grow past the caller's limit by reaching `size`. It would not if the
    /// kernel is going to refuse the call for another reason.
    pub(super) fn outgrows_limit(&self, file: &OwnedFd, size: i64) -> Result<bool> {
        let stat = rustix::fs::fstat(file)?;
        if size <= stat.st_size
            || !FileType::from_raw_mode(stat.st_mode).is_file()
            || !rustix::fs::fcntl_getfl(file)?.intersects(OFlags::ACCMODE)
        {
            return Ok(false);
        }
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", self.thread))
            .map_err(|_| Errno::SRCH)?;
        let line = limits
            .lines()
            .find_map(|line| line.strip_prefix("Max file size"));
        let limit = line.and_then(|line| line.split_whitespace().next()?.parse::<i64>().ok());
        Ok(limit.is_some_and(|limit| size > limit))
    }

    /// Refuses, as the kernel does, to let `file` grow past the caller's limit.
    pub(super) fn require_size(&self, file: &OwnedFd, size: i64) -> Result<()> {
        match self.outgrows_limit(file, size)? {
            true => self.raise(Signal::XFSZ).and(Err(Errno::FBIG)),
            false => Ok(()),
        }
    }
}
