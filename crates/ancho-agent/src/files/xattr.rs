//! Extended attributes. Each call's arguments after the first are the same in all its forms.

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::XattrFlags;

use crate::Result;
use crate::fs::{Files, Target, own_path};
use crate::reply::Reply;

// The kernel's limits.
const LONGEST_NAME: usize = 255;
const LARGEST_VALUE: u64 = 65536;

fn name(files: &Files) -> Result<Vec<u8>> {
    let caller = files.caller;
    match caller.read_string(caller.args[1], LONGEST_NAME + 1) {
        Err(Errno::NAMETOOLONG) => Err(Errno::RANGE),
        result => result,
    }
}

/// Permissions are kept in attributes too, and GNU tools set a mode by writing its ACL.
fn right_to_change(name: &[u8]) -> Rights {
    match name.strip_prefix(b"system.") {
        Some(b"posix_acl_access" | b"posix_acl_default") => Rights::CHMOD,
        Some(_) => Rights::WRITE_EXTATTR | Rights::CHMOD,
        None => Rights::WRITE_EXTATTR,
    }
}

/// Fills the caller's buffer, whose address and size are in argument `buffer` and the next. With a
/// size of zero, says how large it must be.
fn fill(
    files: &Files,
    buffer: usize,
    read: impl FnOnce(&mut [u8]) -> Result<usize>,
) -> Result<Reply> {
    let caller = files.caller;
    let (address, size) = (caller.args[buffer], caller.args[buffer + 1]);
    // `rustix` reports a length of zero for an empty buffer, so a question of size reads it all.
    let room = match size {
        0 => LARGEST_VALUE,
        _ => size.min(LARGEST_VALUE),
    };
    let mut bytes = vec![0; room as usize];
    let length = read(&mut bytes)?;
    if size > 0 {
        caller.write(address, &bytes[..length])?;
    }
    Ok(Reply::Value(length as i64))
}

pub(crate) fn get(files: &Files, target: Target) -> Result<Reply> {
    let name = name(files)?;
    let file = files.resolve(&target, Rights::READ_EXTATTR)?;
    fill(files, 2, |bytes| {
        rustix::fs::getxattr(own_path(&file), name, bytes)
    })
}

pub(crate) fn list(files: &Files, target: Target) -> Result<Reply> {
    let file = files.resolve(&target, Rights::READ_EXTATTR)?;
    fill(files, 1, |bytes| {
        rustix::fs::listxattr(own_path(&file), bytes)
    })
}

pub(crate) fn set(files: &Files, target: Target) -> Result<Reply> {
    let (caller, name) = (files.caller, name(files)?);
    let [_, _, address, size, ..] = caller.args;
    if size > LARGEST_VALUE {
        return Err(Errno::TOOBIG);
    }
    let mut value = vec![0; size as usize];
    caller.read_into(address, &mut value)?;
    let file = files.resolve(&target, right_to_change(&name))?;
    let flags = XattrFlags::from_bits_retain(caller.flags(4));
    rustix::fs::setxattr(own_path(&file), name, &value, flags)?;
    Ok(Reply::DONE)
}

pub(crate) fn remove(files: &Files, target: Target) -> Result<Reply> {
    let name = name(files)?;
    let file = files.resolve(&target, right_to_change(&name))?;
    rustix::fs::removexattr(own_path(&file), name)?;
    Ok(Reply::DONE)
}
