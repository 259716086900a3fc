//! Calls that would let a descriptor do more than it was opened for.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FallocateFlags, FileType, FlockOperation, MemfdFlags, Mode, OFlags, SealFlags};

use crate::Result;
use crate::call::{Call, Reply};

/// The caller's open file in argument 0, once the rules have allowed it.
fn checked_file(call: &Call) -> Result<OwnedFd> {
    let fd = call.fetch(call.int(0))?;
    if !call.is_ruled {
        return Ok(fd);
    }
    let file = call.identify(fd)?;
    call.check(crate::Operand::File(&file.path))?;
    Ok(file.fd)
}

/// The caller's open file in argument 0, unless it is one that may only be appended to.
fn not_append_only(call: &Call) -> Result<OwnedFd> {
    let fd = checked_file(call)?;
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

/// `F_SETFL` without `O_APPEND`, or with `O_ASYNC`.
pub(crate) fn set_status_flags(call: &Call) -> Result<Reply> {
    let flags = OFlags::from_bits_retain(call.flags(2));
    let file = if flags.contains(OFlags::APPEND) {
        checked_file(call)?
    } else {
        not_append_only(call)?
    };
    set_flags(&file, flags)
}

/// `FIOASYNC`, which turns `O_ASYNC` on or off.
pub(crate) fn set_signalling(call: &Call) -> Result<Reply> {
    let file = call.fetch(call.int(0))?;
    let mut switch = [0; 4];
    call.read_into(call.args[2], &mut switch)?;
    let mut flags = rustix::fs::fcntl_getfl(&file)?;
    flags.set(OFlags::ASYNC, switch != [0; 4]);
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

pub(crate) fn ftruncate(call: &Call) -> Result<Reply> {
    let file = not_append_only(call)?;
    call.require_size(&file, call.args[1] as i64)?;
    rustix::fs::ftruncate(file, call.args[1])?;
    Ok(Reply::DONE)
}

pub(crate) fn fallocate(call: &Call) -> Result<Reply> {
    let file = not_append_only(call)?;
    let flags = FallocateFlags::from_bits_retain(call.flags(1));
    let (offset, length) = (call.args[2] as i64, call.args[3] as i64);
    let start = if flags.contains(FallocateFlags::INSERT_RANGE) {
        rustix::fs::fstat(&file)?.st_size
    } else {
        offset
    };
    let frees = flags.intersects(FallocateFlags::PUNCH_HOLE | FallocateFlags::COLLAPSE_RANGE);
    if offset >= 0 && length > 0 && !frees {
        let end = start.saturating_add(length);
        // Some file systems let this pass the limit, so nobody expects to be signalled for it.
        if flags.contains(FallocateFlags::KEEP_SIZE) && call.outgrows_limit(&file, end)? {
            return Err(Errno::FBIG);
        }
        call.require_size(&file, end)?;
    }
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
