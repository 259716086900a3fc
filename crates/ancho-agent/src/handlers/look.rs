//! Calls that look at a file without opening it.

use std::os::fd::AsFd;

use ancho_policy::Rights;
use ancho_sys::{Errno, file};
use rustix::fs::inotify::WatchFlags;
use rustix::fs::{Access, AtFlags, FileType};

use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Object, Target, own_path};

const STAT_FLAGS: AtFlags = AtFlags::NO_AUTOMOUNT
    .union(AtFlags::STATX_FORCE_SYNC)
    .union(AtFlags::STATX_DONT_SYNC);

/// Holding a file allows `fstat`, which is never trapped, so it needs no decision here either.
fn seen(call: &Call, target: &Target) -> Result<Object> {
    match target.is_held() && target.start != libc::AT_FDCWD {
        true => Object::new(Default::default(), Rights::STAT, call.pin(target.start)?),
        false => call.resolve(target, Rights::STAT),
    }
}

/// The first two arguments of `newfstatat` or `statx`, whose path may be null.
fn stat_target(call: &Call, flags: u32) -> Result<Target> {
    let is_held = call.args[1] == 0 && flags & AtFlags::EMPTY_PATH.bits() != 0;
    let target = if is_held {
        Target::held(call.int(0))
    } else {
        call.path_at(0, 1)?
    };
    target.with_flags(flags, STAT_FLAGS)
}

pub(crate) fn stat(call: &Call, target: Target, buffer: u64) -> Result<Reply> {
    let held = (target.is_held() && target.start >= 0).then(|| call.stat_held(target.start).ok());
    let stat = held
        .flatten()
        .map_or_else(|| seen(call, &target).map(|object| object.stat), Ok)?;
    call.write(buffer, file::stat_bytes(&stat))?;
    Ok(Reply::DONE)
}

pub(crate) fn newfstatat(call: &Call) -> Result<Reply> {
    stat(call, stat_target(call, call.flags(3))?, call.args[2])
}

pub(crate) fn statx(call: &Call) -> Result<Reply> {
    let object = seen(call, &stat_target(call, call.flags(2))?)?;
    call.write(
        call.args[4],
        &file::statx_bytes(object.fd.as_fd(), call.flags(2), call.flags(3))?,
    )?;
    Ok(Reply::DONE)
}

pub(crate) fn statfs(call: &Call) -> Result<Reply> {
    let object = call.resolve(&call.path(0)?, Rights::STAT)?;
    call.write(call.args[1], &file::statfs_bytes(object.fd.as_fd())?)?;
    Ok(Reply::DONE)
}

/// Answers for the policy as well as for the file's permissions. Asking is no attempt, so a no is
/// not a refusal.
pub(crate) fn access(call: &Call, target: Target, mode: u32) -> Result<Reply> {
    if mode > 7 {
        return Err(Errno::INVAL);
    }
    let mode = Access::from_bits_retain(mode);
    let object = call.find(&target, Rights::STAT)?;
    let (write, execute) = match object.is_directory() {
        true => (
            Rights::CREATE_FILE | Rights::CREATE_DIR | Rights::ADD_LINK | Rights::UNLINK_FILE,
            Rights::LOOKUP,
        ),
        false => (Rights::APPEND, Rights::EXEC),
    };
    let asked = [
        (Access::READ_OK, object.right_to_read()),
        (Access::WRITE_OK, write),
        (Access::EXEC_OK, execute),
    ];
    if asked
        .iter()
        .any(|(bit, rights)| mode.contains(*bit) && !object.rights.intersects(*rights))
    {
        return Err(Errno::ACCESS);
    }
    if !mode.is_empty() {
        rustix::fs::access(own_path(&object.fd), mode)?;
    }
    Ok(Reply::DONE)
}

pub(crate) fn readlink(call: &Call, target: Target, buffer: u64, size: i32) -> Result<Reply> {
    let size = usize::try_from(size)
        .ok()
        .filter(|size| *size > 0)
        .ok_or(Errno::INVAL)?;
    let is_held = target.path.is_empty();
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    let link = call.find(
        &target.with_flags(flags.bits(), flags)?.seeking_link(),
        Rights::READ_SYMLINK,
    )?;
    if link.kind() != FileType::Symlink {
        return Err(if is_held { Errno::NOENT } else { Errno::INVAL });
    }
    let mut text = call.read_link(&link)?;
    text.truncate(size);
    call.write(buffer, &text)?;
    Ok(Reply::Value(text.len() as i64))
}

/// A watch on a directory reports its entries' names, so it takes the right to list it.
pub(crate) fn inotify_add_watch(call: &Call) -> Result<Reply> {
    let flags = WatchFlags::from_bits_retain(call.flags(2));
    let object = call.find(
        &call
            .path(1)?
            .following(!flags.contains(WatchFlags::DONT_FOLLOW)),
        Rights::READ,
    )?;
    call.require(&object.path, object.rights, object.right_to_read())?;
    let watch = rustix::fs::inotify::add_watch(
        call.fetch(call.int(0))?,
        own_path(&object.fd),
        flags - WatchFlags::DONT_FOLLOW,
    )?;
    Ok(Reply::Value(watch.into()))
}
