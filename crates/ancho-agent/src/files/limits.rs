//! The caller's resource limits, which the kernel does not apply to what the agent does.

use std::os::fd::OwnedFd;

use ancho_sys::Errno;
use ancho_sys::signal::Signal;
use rustix::fs::{FileType, OFlags};

use crate::{Caller, Result};

/// Fails with `EMFILE` if the caller has no room for a descriptor. The kernel finds one before an
/// open has any effect, but the agent would learn that there is none only as it hands the file over.
pub(super) fn require_free_descriptor(caller: &Caller) -> Result<()> {
    let Some(limit) = ancho_sys::file::descriptor_limit(caller.thread) else {
        return Ok(());
    };
    // A traced caller gets the descriptor through a socket, which takes a number too.
    let needed = 1 + usize::from(caller.interceptor.table.is_traced());
    // The highest numbers are the likeliest to be free.
    let numbers = (0..i32::try_from(limit).unwrap_or(i32::MAX)).rev();
    let free = numbers.filter(|fd| rustix::fs::lstat(caller.link_to(*fd)).is_err());
    if free.take(needed).count() < needed {
        return Err(Errno::MFILE);
    }
    Ok(())
}

/// Whether `file` would grow past the caller's `RLIMIT_FSIZE` by reaching `size`. It would not
/// if the kernel is going to refuse the call for another reason.
pub(super) fn outgrows_limit(caller: &Caller, file: &OwnedFd, size: i64) -> Result<bool> {
    let stat = rustix::fs::fstat(file)?;
    if size <= stat.st_size
        || !FileType::from_raw_mode(stat.st_mode).is_file()
        || !rustix::fs::fcntl_getfl(file)?.intersects(OFlags::ACCMODE)
    {
        return Ok(false);
    }
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", caller.thread));
    let limits = limits.map_err(|_| Errno::SRCH)?;
    let values = limits.split_once("Max file size").unwrap_or_default().1;
    let soft = values.split_whitespace().next().unwrap_or_default();
    Ok(soft.parse::<i64>().is_ok_and(|limit| size > limit))
}

/// Refuses, as the kernel does, to let `file` grow past the caller's limit.
pub(super) fn require_size(caller: &Caller, file: &OwnedFd, size: i64) -> Result<()> {
    if outgrows_limit(caller, file, size)? {
        caller.raise(Signal::XFSZ)?;
        return Err(Errno::FBIG);
    }
    Ok(())
}
