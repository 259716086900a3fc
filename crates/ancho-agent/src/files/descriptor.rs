//! Calls that would let a descriptor do more than it was opened for.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FallocateFlags, FileType, FlockOperation, MemfdFlags, Mode, OFlags, SealFlags};

use super::limits::{outgrows_limit, require_size};
use crate::fs::Files;
use crate::reply::Reply;
use crate::{Caller, Operand, Result};

/// The caller's open file in argument 0, once the rules have allowed it. If the call `overwrites`,
/// the file must not be one that may only be appended to.
fn checked_file(files: &Files, overwrites: bool) -> Result<OwnedFd> {
    let fd = files.caller.fetch(files.caller.int(0))?;
    let flags = rustix::fs::fcntl_getfl(&fd)?;
    let escapes_append =
        overwrites && flags.contains(OFlags::APPEND) && flags.intersects(OFlags::ACCMODE);
    if escapes_append || files.audit.is_ruled {
        let file = files.identify(&fd)?;
        files.audit.check(Operand::File(&file.path))?;
        if escapes_append && file.kind().is_file() && !file.rights.contains(Rights::WRITE) {
            return Err(file.refuse(Rights::WRITE, Errno::PERM));
        }
    }
    Ok(fd)
}

/// `F_SETFL` without `O_APPEND`, or with `O_ASYNC`.
pub(crate) fn set_status_flags(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let flags = OFlags::from_bits_retain(caller.flags(2));
    set_flags(
        &checked_file(files, !flags.contains(OFlags::APPEND))?,
        flags,
    )
}

/// `FIOASYNC`, which turns `O_ASYNC` on or off.
pub(crate) fn set_signalling(caller: &Caller) -> Result<Reply> {
    let file = caller.fetch(caller.int(0))?;
    let is_on = caller.read_int(caller.args[2])? != 0;
    let mut flags = rustix::fs::fcntl_getfl(&file)?;
    flags.set(OFlags::ASYNC, is_on);
    let reply = set_flags(&file, flags)?;
    // `F_SETFL` keeps quiet about a file that cannot signal.
    if (rustix::fs::fcntl_getfl(&file)? ^ flags).contains(OFlags::ASYNC) {
        return Err(Errno::NOTTY);
    }
    Ok(reply)
}

/// With `O_ASYNC` a device picks whom it signals: a terminal, its whole foreground group. It would
/// do so with the agent's authority, which no Landlock scope bounds.
fn set_flags(file: &OwnedFd, flags: OFlags) -> Result<Reply> {
    if flags.contains(OFlags::ASYNC)
        && FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode).is_char_device()
    {
        return Err(Errno::PERM);
    }
    rustix::fs::fcntl_setfl(file, flags)?;
    Ok(Reply::DONE)
}

pub(crate) fn ftruncate(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let file = checked_file(files, true)?;
    require_size(caller, &file, caller.args[1] as i64)?;
    rustix::fs::ftruncate(file, caller.args[1])?;
    Ok(Reply::DONE)
}

pub(crate) fn fallocate(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let file = checked_file(files, true)?;
    let flags = FallocateFlags::from_bits_retain(caller.flags(1));
    let (offset, length) = (caller.args[2] as i64, caller.args[3] as i64);
    let start = if flags.contains(FallocateFlags::INSERT_RANGE) {
        rustix::fs::fstat(&file)?.st_size
    } else {
        offset
    };
    let frees = flags.intersects(FallocateFlags::PUNCH_HOLE | FallocateFlags::COLLAPSE_RANGE);
    if offset >= 0 && length > 0 && !frees {
        let end = start.saturating_add(length);
        // Some file systems let this pass the limit, so nobody expects to be signalled for it.
        if flags.contains(FallocateFlags::KEEP_SIZE) && outgrows_limit(caller, &file, end)? {
            return Err(Errno::FBIG);
        }
        require_size(caller, &file, end)?;
    }
    rustix::fs::fallocate(file, flags, caller.args[2], caller.args[3])?;
    Ok(Reply::DONE)
}

/// An exclusive `flock` shuts others out of a file, so it takes the right to change it.
pub(crate) fn lock_exclusively(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let fd = caller.fetch(caller.int(0))?;
    let file = files.identify(&fd)?;
    if !file.rights.intersects(Rights::APPEND | Rights::CREATE_FILE) {
        return Err(file.refuse(Rights::OVERWRITE, Errno::ACCESS));
    }
    let lock = || rustix::fs::flock(&fd, FlockOperation::NonBlockingLockExclusive);
    match caller.int(1) & libc::LOCK_NB {
        0 => caller.block_on(None, lock)?,
        _ => lock()?,
    }
    Ok(Reply::DONE)
}

/// Landlock lets any memory file be executed, so the agent makes them without that permission.
pub(crate) fn memfd_create(caller: &Caller) -> Result<Reply> {
    const LONGEST_NAME: usize = 249;
    let asked = MemfdFlags::from_bits_retain(caller.flags(1));
    let name = match caller.read_string(caller.args[0], LONGEST_NAME + 1) {
        Err(Errno::NAMETOOLONG) => return Err(Errno::INVAL),
        name => name?,
    };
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
