//! Calls that would let a descriptor do more than it was opened for.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FallocateFlags, FileType, FlockOperation, MemfdFlags, Mode, OFlags, SealFlags};

use crate::Result;
use crate::call::{Call, Reply};

/// The caller's open file in argument 0, unless it is one that may only be appended to.
fn not_append_only(call: &Call) -> Result<OwnedFd> {
    let fd = call.consult_on_open_file(call.fetch(call.int(0))?)?;
    let flags = rustix::fs::fcntl_getfl(&fd)?;
    if !flags.contains(OFlags::APPEND) || !flags.intersects(OFlags::ACCMODE) {
        return Ok(fd);
    }
    let file = call.identify(fd)?;
    if file.kind() == FileType::RegularFile && !file.rights.contains(Rights::WRITE) {
        return Err(call.refuse(&file.path, Rights::WRITE, Errno::PERM));
    }
    Ok(file.fd)
}

/// `F_SETFL` without `O_APPEND`.
pub(crate) fn set_status_flags(call: &Call) -> Result<Reply> {
    rustix::fs::fcntl_setfl(
        not_append_only(call)?,
        OFlags::from_bits_retain(call.flags(2)),
    )?;
    Ok(Reply::DONE)
}

pub(crate) fn ftruncate(call: &Call) -> Result<Reply> {
    let file = not_append_only(call)?;
    call.require_size(call.args[1])?;
    rustix::fs::ftruncate(file, call.args[1])?;
    Ok(Reply::DONE)
}

pub(crate) fn fallocate(call: &Call) -> Result<Reply> {
    let file = not_append_only(call)?;
    let flags = FallocateFlags::from_bits_retain(call.flags(1));
    let start = match flags.contains(FallocateFlags::INSERT_RANGE) {
        true => rustix::fs::fstat(&file)?.st_size as u64,
        false => call.args[2],
    };
    call.require_size(start.saturating_add(call.args[3]))?;
    rustix::fs::fallocate(file, flags, call.args[2], call.args[3])?;
    Ok(Reply::DONE)
}

/// An exclusive `flock` shuts others out of a file, so it takes the right to change it.
pub(crate) fn lock_exclusively(call: &Call) -> Result<Reply> {
    let file = call.identify(call.fetch(call.int(0))?)?;
    if !file.rights.intersects(Rights::APPEND | Rights::CREATE_FILE) {
        return Err(call.refuse(&file.path, Rights::OVERWRITE, Errno::ACCESS));
    }
    let lock = || rustix::fs::flock(&file.fd, FlockOperation::NonBlockingLockExclusive);
    match call.int(1) & libc::LOCK_NB {
        0 => call.block_on(None, lock)?,
        _ => lock()?,
    }
    Ok(Reply::DONE)
}

/// Landlock lets any memory file be executed, so the agent makes them without that permission.
pub(crate) fn memfd_create(call: &Call) -> Result<Reply> {
    const LONGEST_NAME: usize = 249;
    let asked = MemfdFlags::from_bits_retain(call.flags(1));
    let name = call.read_string(call.args[0], LONGEST_NAME + 1);
    let name = name.map_err(|errno| {
        if errno == Errno::NAMETOOLONG {
            Errno::INVAL
        } else {
            errno
        }
    })?;
    let create =
        |flags| rustix::fs::memfd_create(OsStr::from_bytes(&name), flags | MemfdFlags::CLOEXEC);
    let fd = match create(asked | MemfdFlags::NOEXEC_SEAL) {
        // Before Linux 6.3 there is no seal, and trapping `chmod` keeps the mode as it is.
        Err(Errno::INVAL) => create(asked)
            .and_then(|fd| rustix::fs::fchmod(&fd, Mode::from_raw_mode(0o666)).map(|()| fd))?,
        Ok(fd) if !asked.contains(MemfdFlags::ALLOW_SEALING) => {
            rustix::fs::fcntl_add_seals(&fd, SealFlags::SEAL).map(|()| fd)?
        }
        result => result?,
    };
    Ok(Reply::Descriptor {
        fd,
        close_on_exec: asked.contains(MemfdFlags::CLOEXEC),
    })
}

impl Call<'_> {
    /// Holds the agent to the caller's `RLIMIT_FSIZE` when it sets a file's size.
    pub(super) fn require_size(&self, size: u64) -> Result<()> {
        let limits = std::fs::read_to_string(format!("/proc/{}/limits", self.thread))
            .map_err(|_| Errno::SRCH)?;
        let line = limits
            .lines()
            .find_map(|line| line.strip_prefix("Max file size"));
        let limit = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
        if limit.is_some_and(|limit| size > limit) {
            Err(Errno::FBIG)
        } else {
            Ok(())
        }
    }
}
