//! Calls that look at a file without opening it.

use std::os::fd::{AsFd, OwnedFd};

use ancho_policy::Rights;
use ancho_sys::{Errno, file};
use rustix::fs::inotify::WatchFlags;
use rustix::fs::{Access, AtFlags};

use crate::Result;
use crate::fs::{Files, Target, own_path};
use crate::reply::Reply;

const STAT_FLAGS: AtFlags = AtFlags::NO_AUTOMOUNT
    .union(AtFlags::STATX_FORCE_SYNC)
    .union(AtFlags::STATX_DONT_SYNC);

/// Pins the file of a `stat` call. Holding a file allows `fstat`, so that needs no decision.
fn pin_to_stat(files: &Files, target: &Target) -> Result<OwnedFd> {
    if target.is_held() && target.start != libc::AT_FDCWD {
        files.caller.pin(target.start)
    } else {
        Ok(files.resolve(target, Rights::STAT)?.into_fd())
    }
}

/// The first two arguments of `newfstatat` or `statx`, whose path may be null.
fn stat_target(files: &Files, flags: u32) -> Result<Target> {
    let caller = files.caller;
    if caller.args[1] == 0 && flags & AtFlags::EMPTY_PATH.bits() != 0 {
        Target::held(caller.int(0)).with_flags(flags, STAT_FLAGS)
    } else {
        files.path_at(0, 1)?.with_flags(flags, STAT_FLAGS)
    }
}

/// The agent is outside a view's user namespace, so the owner and group are the host's.
pub(crate) fn stat(files: &Files, target: Target, buffer: u64) -> Result<Reply> {
    let stat = rustix::fs::fstat(pin_to_stat(files, &target)?)?;
    files.caller.write(buffer, file::stat_bytes(&stat))?;
    Ok(Reply::Looked)
}

pub(crate) fn newfstatat(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    stat(files, stat_target(files, caller.flags(3))?, caller.args[2])
}

pub(crate) fn statx(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let (flags, mask) = (caller.flags(2), caller.flags(3));
    let fd = pin_to_stat(files, &stat_target(files, flags)?)?;
    caller.write(caller.args[4], &file::statx_bytes(fd.as_fd(), flags, mask)?)?;
    Ok(Reply::Looked)
}

pub(crate) fn statfs(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let file = files.resolve(&files.path(0)?, Rights::STAT)?;
    caller.write(caller.args[1], &file::statfs_bytes(file.as_fd())?)?;
    Ok(Reply::Looked)
}

/// Answers for the policy as well as for the file's permissions. Asking is no attempt, so a no is
/// not a refusal.
pub(crate) fn access(files: &Files, target: Target, mode: u32) -> Result<Reply> {
    const CHANGE_DIRECTORY: Rights = Rights::CREATE_FILE
        .union(Rights::CREATE_DIR)
        .union(Rights::ADD_LINK)
        .union(Rights::UNLINK_FILE);
    if mode > 7 {
        return Err(Errno::INVAL);
    }
    let mode = Access::from_bits_retain(mode);
    let file = files.find(&target, Rights::STAT)?;
    if mode == Access::READ_OK && files.is_masked(&file) {
        return Ok(Reply::Looked);
    }
    let rights = if file.is_directory() {
        [Rights::CONTENTS, CHANGE_DIRECTORY, Rights::LOOKUP]
    } else {
        [Rights::READ, Rights::APPEND, Rights::EXEC]
    };
    let bits = [Access::READ_OK, Access::WRITE_OK, Access::EXEC_OK];
    for (bit, rights) in bits.into_iter().zip(rights) {
        if mode.contains(bit) && !file.rights.intersects(rights) {
            return Err(Errno::ACCESS);
        }
    }
    if !mode.is_empty() {
        file.access(mode)?;
    }
    Ok(Reply::Looked)
}

pub(crate) fn readlink(files: &Files, mut target: Target, buffer: u64, size: i32) -> Result<Reply> {
    if size <= 0 {
        return Err(Errno::INVAL);
    }
    (target.follow, target.may_be_empty) = (false, true);
    let link = files.find(&target, Rights::READ_SYMLINK)?;
    if !link.kind().is_symlink() {
        return Err(if target.is_held() {
            Errno::NOENT
        } else {
            Errno::INVAL
        });
    }
    let mut text = files.read_link(&link)?;
    text.truncate(size as usize);
    files.caller.write(buffer, &text)?;
    Ok(Reply::Value(text.len() as i64))
}

/// A watch on a directory reports its entries' names, so it takes the right to list it.
pub(crate) fn inotify_add_watch(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let flags = WatchFlags::from_bits_retain(caller.flags(2));
    let follow = !flags.contains(WatchFlags::DONT_FOLLOW);
    let file = files.find(&files.path(1)?.following(follow), Rights::READ)?;
    // A watch on the directory would report as much of a masked file.
    let right = if files.is_masked(&file) {
        Rights::STAT
    } else {
        file.right_to_read()
    };
    let file = file.require(right)?;
    let (inotify, flags) = (
        caller.fetch(caller.int(0))?,
        flags - WatchFlags::DONT_FOLLOW,
    );
    let watch = rustix::fs::inotify::add_watch(inotify, own_path(&file), flags)?;
    Ok(Reply::Value(watch.into()))
}
