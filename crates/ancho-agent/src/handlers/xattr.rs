//! Extended attributes. Each call's arguments after the first are the same in all its forms.

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::XattrFlags;

use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Target, own_path};

// The kernel's limits.
const LONGEST_NAME: usize = 255;
const LARGEST_VALUE: u64 = 65536;

fn name(call: &Call) -> Result<Vec<u8>> {
    match call.read_string(call.args[1], LONGEST_NAME + 1) {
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

/// Fills the caller's buffer, or with a size of zero says how large it must be.
fn fill(
    call: &Call,
    address: u64,
    size: u64,
    read: impl FnOnce(&mut [u8]) -> Result<usize>,
) -> Result<Reply> {
    // `rustix` reports a length of zero for an empty buffer, so a question of size reads it all.
    let room = match size {
        0 => LARGEST_VALUE,
        _ => size.min(LARGEST_VALUE),
    };
    let mut buffer = vec![0; room as usize];
    let length = read(&mut buffer)?;
    if size > 0 {
        call.write(address, &buffer[..length])?;
    }
    Ok(Reply::Value(length as i64))
}

pub(crate) fn get(call: &Call, target: Target) -> Result<Reply> {
    let name = name(call)?;
    let file = call.resolve(&target, Rights::READ_EXTATTR)?;
    fill(call, call.args[2], call.args[3], |buffer| {
        rustix::fs::getxattr(own_path(&file.fd), name, buffer)
    })
}

pub(crate) fn list(call: &Call, target: Target) -> Result<Reply> {
    let file = call.resolve(&target, Rights::READ_EXTATTR)?;
    fill(call, call.args[1], call.args[2], |buffer| {
        rustix::fs::listxattr(own_path(&file.fd), buffer)
    })
}

pub(crate) fn set(call: &Call, target: Target) -> Result<Reply> {
    let name = name(call)?;
    if call.args[3] > LARGEST_VALUE {
        return Err(Errno::TOOBIG);
    }
    let mut value = vec![0; call.args[3] as usize];
    call.read_into(call.args[2], &mut value)?;
    let file = call.resolve(&target, right_to_change(&name))?;
    rustix::fs::setxattr(
        own_path(&file.fd),
        name,
        &value,
        XattrFlags::from_bits_retain(call.flags(4)),
    )?;
    Ok(Reply::DONE)
}

pub(crate) fn remove(call: &Call, target: Target) -> Result<Reply> {
    let name = name(call)?;
    let file = call.resolve(&target, right_to_change(&name))?;
    rustix::fs::removexattr(own_path(&file.fd), name)?;
    Ok(Reply::DONE)
}
