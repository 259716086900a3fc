//! Changing a file's size, mode, owner, times and flags. Landlock has a say only in the first.

use std::os::fd::AsFd;

use ancho_policy::{Change, Rights};
use ancho_sys::Errno;
use ancho_sys::file::InodeFlags;
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid,
};

use super::limits::require_size;
use crate::Result;
use crate::fs::{Files, Target, own_path, reopen};
use crate::reply::Reply;

pub(crate) fn truncate(files: &Files) -> Result<Reply> {
    let length = i64::try_from(files.caller.args[1]).map_err(|_| Errno::INVAL)?;
    let file = files.find(&files.path(0)?, Rights::OVERWRITE)?;
    files.require_unguarded(&file.path, Change::Truncate)?;
    let file = match file.kind() {
        FileType::RegularFile => reopen(file.require(Rights::OVERWRITE)?, OFlags::WRONLY)?,
        FileType::Directory => return Err(Errno::ISDIR),
        _ => return Err(Errno::INVAL),
    };
    require_size(files.caller, &file, length)?;
    rustix::fs::ftruncate(file, length as u64)?;
    Ok(Reply::DONE)
}

pub(crate) fn chmod(files: &Files, target: Target, mode: Mode) -> Result<Reply> {
    let file = files.resolve(&target, Rights::CHMOD)?;
    if file.kind() == FileType::Symlink {
        return Err(Errno::OPNOTSUPP);
    }
    rustix::fs::chmod(own_path(&file), mode)?;
    Ok(Reply::DONE)
}

/// The agent is outside a view's user namespace, so `owner` and `group` are the host's.
pub(crate) fn chown(files: &Files, target: Target, owner: u32, group: u32) -> Result<Reply> {
    let file = files.resolve(&target, Rights::CHOWN)?;
    let owner = (owner != u32::MAX).then(|| Uid::from_raw(owner));
    let group = (group != u32::MAX).then(|| Gid::from_raw(group));
    rustix::fs::chownat(&file, c"", owner, group, AtFlags::EMPTY_PATH)?;
    Ok(Reply::DONE)
}

/// How a call writes the two times.
#[derive(Clone, Copy)]
pub(crate) enum Precision {
    #[cfg(target_arch = "x86_64")]
    Seconds,
    #[cfg(target_arch = "x86_64")]
    Microseconds,
    Nanoseconds,
}

/// The seconds and nanoseconds of the last access, then those of the last modification.
fn read_times(files: &Files, address: u64, precision: Precision) -> Result<[u64; 4]> {
    let caller = files.caller;
    match precision {
        _ if address == 0 => Ok([0, UTIME_NOW as u64, 0, UTIME_NOW as u64]),
        Precision::Nanoseconds => caller.read_words(address),
        #[cfg(target_arch = "x86_64")]
        Precision::Microseconds => match caller.read_words(address)? {
            [a, b @ 0..1_000_000, c, d @ 0..1_000_000] => Ok([a, b * 1000, c, d * 1000]),
            _ => Err(Errno::INVAL),
        },
        #[cfg(target_arch = "x86_64")]
        Precision::Seconds => caller.read_words(address).map(|[a, c]| [a, 0, c, 0]),
    }
}

/// `utimensat` or `futimesat`, where a null path names the descriptor.
pub(crate) fn utimes_at(files: &Files, flags: u32, unit: Precision) -> Result<Reply> {
    let caller = files.caller;
    let target = if caller.args[1] != 0 || caller.int(0) == libc::AT_FDCWD {
        files.path_at(0, 1)?.with_flags(flags, AtFlags::empty())?
    } else if flags == 0 {
        files.open_fd(0)?
    } else {
        return Err(Errno::INVAL);
    };
    utimes(files, target, caller.args[2], unit)
}

pub(crate) fn utimes(files: &Files, target: Target, times: u64, unit: Precision) -> Result<Reply> {
    let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
    let times = match read_times(files, times, unit)?.map(|word| word as i64) {
        [_, UTIME_OMIT, _, UTIME_OMIT] => return Ok(Reply::DONE),
        [a, b, c, d] => Timestamps {
            last_access: time(a, b),
            last_modification: time(c, d),
        },
    };
    let file = files.resolve(&target, Rights::CHTIMES)?;
    rustix::fs::utimensat(CWD, own_path(&file), &times, AtFlags::empty())?;
    Ok(Reply::DONE)
}

/// `FS_IOC_SETFLAGS` and `FS_IOC_FSSETXATTR`.
pub(crate) fn set_flags(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let mut request = match caller.flags(1) {
        InodeFlags::BASIC => InodeFlags::Basic([0; 4]),
        _ => InodeFlags::Extended([0; 28]),
    };
    match &mut request {
        InodeFlags::Basic(bytes) => caller.read_into(caller.args[2], bytes)?,
        InodeFlags::Extended(bytes) => caller.read_into(caller.args[2], bytes)?,
    }
    let file = files.identify(&caller.fetch(caller.int(0))?)?;
    request.set(file.require(Rights::CHFLAGS)?.as_fd())?;
    Ok(Reply::DONE)
}
