//! Giving a file another name. It must gain nothing by it: no right, and no escape from a denial.
//!
//! A move that is refused for that reason fails with `EXDEV`, as it does between two mounts of a
//! view. `mv` then copies the files one by one, and each of those is decided as usual.

use std::ffi::OsString;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{AtFlags, CWD, FileType, RenameFlags};

use super::change::{
    existing, require_harmless_link, require_movable, require_removal, right_to_unlink,
};
use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Entry, EntryKind, Target, own_path};

pub(crate) fn link(call: &Call, from: Target, to: Target, flags: u32) -> Result<Reply> {
    let follow = AtFlags::SYMLINK_FOLLOW.bits();
    if flags & !(follow | AtFlags::EMPTY_PATH.bits()) != 0 {
        return Err(Errno::INVAL);
    }
    let from = from
        .with_flags(flags & !follow, AtFlags::empty())?
        .following(flags & follow != 0);
    let _entries = call.agent.entries.write();
    let file = call.find(&from, Rights::LINK)?;
    let to = call.entry(&to, Rights::ADD_LINK)?.not_a_directory()?;
    call.require_new(&to, Rights::ADD_LINK)?;
    require_fit(call, &to, file.kind())?;
    let wanted = Rights::LINK | to.place.rights() & Rights::FILE;
    if !file.rights.contains(wanted) {
        return Err(call.refuse(&file.path, wanted - file.rights, Errno::XDEV));
    }
    rustix::fs::linkat(
        CWD,
        own_path(&file.fd),
        &to.directory,
        &to.name,
        AtFlags::SYMLINK_FOLLOW,
    )?;
    Ok(Reply::DONE)
}

pub(crate) fn rename(call: &Call, from: Target, to: Target, flags: u32) -> Result<Reply> {
    let mut flags = RenameFlags::from_bits_retain(flags);
    let (exchange, keep) = (
        flags == RenameFlags::EXCHANGE,
        flags == RenameFlags::NOREPLACE,
    );
    if !(flags.is_empty() || exchange || keep) {
        return Err(Errno::INVAL);
    }
    let _entries = call.agent.entries.write();
    let (mut from, mut to) = (
        call.entry(&from, Rights::RENAME)?,
        call.entry(&to, Rights::RENAME_TO)?,
    );
    if let Some(staged) = call.agent.staging.find(&from.path).filter(|_| !exchange) {
        return call.save(&staged?, &to, !keep).map(|()| Reply::DONE);
    }
    require_movable(call, &from)?;
    if !to.has_name() {
        return Err(if keep { Errno::EXIST } else { Errno::BUSY });
    }
    let (old_name, new_name) = (take_spelling(&mut from), take_spelling(&mut to));
    let kind = existing(call, &from, Rights::RENAME)?;
    match to.existing() {
        Ok(_) if keep => return Err(Errno::EXIST),
        Ok(other) if exchange => require_move(call, &to, &from, other)?,
        Ok(other) => require_removal(call, &to, other)?,
        Err(errno) if exchange => return Err(errno),
        // What is hidden there must not be replaced.
        Err(_) if !to.place.is_visible() => flags = RenameFlags::NOREPLACE,
        Err(_) => {}
    }
    require_move(call, &from, &to, kind)?;
    rustix::fs::renameat_with(&from.directory, old_name, &to.directory, new_name, flags)?;
    let created = &call.agent.created;
    let (moved, displaced) = (created.take(&from.path), created.take(&to.path));
    created.put(&to.path, moved);
    if exchange {
        created.put(&from.path, displaced);
    }
    Ok(Reply::DONE)
}

/// The name with its trailing slash, which is left for the kernel to judge: versions differ on
/// which error comes first. A rename follows no link at the end, with a slash or without.
fn take_spelling(entry: &mut Entry<'_>) -> OsString {
    let mut name = entry.name.clone();
    if std::mem::take(&mut entry.has_trailing_slash) {
        name.push("/");
    }
    name
}

/// SHILL allows a move by the three rename privileges, or as a link followed by an unlink.
fn require_move(call: &Call, from: &Entry<'_>, to: &Entry<'_>, kind: FileType) -> Result<()> {
    require_movable(call, to)?;
    require_fit(call, to, kind)?;
    let either = |path: &std::path::Path, held: Rights, usual: Rights, other: Rights| match held
        .contains(other)
    {
        true => Ok(()),
        false => call.require(path, held, usual),
    };
    either(
        from.parent(),
        from.directory_rights,
        right_to_unlink(kind),
        Rights::RENAME_FROM,
    )?;
    either(
        &from.path,
        from.place.rights(),
        Rights::LINK,
        Rights::RENAME,
    )?;
    either(
        to.parent(),
        to.directory_rights,
        Rights::ADD_LINK,
        Rights::RENAME_TO,
    )?;
    match from
        .place
        .gains_nothing_at(&to.place, kind == FileType::Directory)
    {
        true => Ok(()),
        false => Err(call.refuse(&from.path, Rights::RENAME, Errno::XDEV)),
    }
}

/// Checks that a file of this type may be at `to`.
fn require_fit(call: &Call, to: &Entry<'_>, kind: FileType) -> Result<()> {
    // `--connect unix:PATH` grants whichever socket has that name, so the sandbox must not choose.
    if to.place.is_denied()
        || kind == FileType::Socket && to.place.is_named()
        || to.kind == EntryKind::Slot
            && (kind != FileType::RegularFile || !to.place.rights().contains(Rights::FILE))
    {
        return Err(call.refuse(&to.path, Rights::ADD_LINK, Errno::ACCESS));
    }
    if kind == FileType::Symlink {
        require_harmless_link(call, to)
    } else {
        Ok(())
    }
}
