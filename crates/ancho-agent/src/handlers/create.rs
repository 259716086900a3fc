//! Opens that may create their file.

use std::os::fd::OwnedFd;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{FileType, Mode, OFlags};

use super::open::{Opening, PASSED, open_existing, wanted};
use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Entry, Target, reopen};

/// How often a name may turn out to be a dangling link, or to come and go, while it is created.
const MOST_ATTEMPTS: usize = 40;

pub(super) fn open_or_create(call: &Call, mut target: Target, opening: Opening) -> Result<Reply> {
    let Opening { flags, mode, .. } = opening;
    if flags.contains(OFlags::DIRECTORY) {
        return Err(Errno::INVAL);
    }
    let settle_for = |object| open_existing(call, object, opening);
    for _ in 0..MOST_ATTEMPTS {
        let entry = call.entry(&target, Rights::CREATE_FILE)?;
        if entry.has_trailing_slash && entry.has_name() {
            return Err(Errno::ISDIR);
        }
        // The directory of the ptys is a stand-in, which holds none of their names.
        if call.is_among_ptys(&entry.path) && !flags.contains(OFlags::EXCL) {
            return settle_for(call.find(&target, wanted(flags))?);
        }
        match create(call, &entry, flags, mode) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {}
            result => {
                return Ok(Reply::Created {
                    fd: result?,
                    close_on_exec: opening.closes_on_exec(),
                    file: entry.into(),
                });
            }
        }
        match call.find(&target.clone().creating(), wanted(flags)) {
            Ok(object) if object.is_directory() => return Err(Errno::ISDIR),
            Ok(object) => return settle_for(object),
            Err(Errno::NOENT) if !entry.place.is_visible() => return Err(Errno::ACCESS),
            Err(Errno::NOENT) => {}
            Err(Errno::NOTDIR | Errno::LOOP) if leads_to_slash(call, target.clone()) => {
                return Err(Errno::ISDIR);
            }
            Err(errno) => return Err(errno),
        }
        // A dangling link is followed to the name that it gives.
        follow_last(call, &mut target)?;
    }
    Err(Errno::LOOP)
}

/// Replaces the last name of `target` with its text, if it is a link. Says whether it was.
fn follow_last(call: &Call, target: &mut Target) -> Result<bool> {
    let link = call.find(&target.clone().following(false), Rights::READ_SYMLINK);
    let Some(link) = link.ok().filter(|link| link.kind() == FileType::Symlink) else {
        return Ok(false);
    };
    let text = call.follow_link(&link, true)?;
    let slash = target.path.iter().rposition(|byte| *byte == b'/');
    let kept = slash.filter(|_| !text.starts_with(b"/"));
    target
        .path
        .splice(kept.map_or(0, |slash| slash + 1).., text);
    Ok(true)
}

/// Whether the links at the end of `target` lead to a name with a trailing slash, which the
/// kernel refuses to create before it looks at what is there.
fn leads_to_slash(call: &Call, mut target: Target) -> bool {
    for _ in 0..MOST_ATTEMPTS {
        if follow_last(call, &mut target) != Ok(true) {
            break;
        }
        if target.path.ends_with(b"/") {
            let entry = call.entry(&target, Rights::CREATE_FILE);
            return entry.is_ok_and(|entry| entry.has_name());
        }
    }
    false
}

/// Creates `entry`, or fails with `EEXIST`. It never opens what is already there.
fn create(call: &Call, entry: &Entry<'_>, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    if !entry.directory_rights.contains(Rights::CREATE_FILE)
        && let Some(staged) = call.stage(entry, flags, mode)
    {
        return staged;
    }
    call.require_new(entry, Rights::CREATE_FILE)?;
    if !flags.contains(OFlags::EXCL) && entry.existing().is_ok() {
        return Err(Errno::EXIST);
    }
    let gained = call.gained(entry, Rights::CREATE_FILE);
    let rights = entry.place.rights()
        | gained
            .as_ref()
            .map(|gained| gained.rights())
            .unwrap_or_default();
    call.require(&entry.path, rights, wanted(flags))?;
    let flags = flags & PASSED | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let _entries = call.agent.entries.read();
    let make = |mode| rustix::fs::openat(&entry.directory, &entry.name, flags, mode);
    let file = call.with_umask(Some(&entry.directory), mode, make, |file| {
        reopen(file, OFlags::PATH)
    })?;
    gained.map_or(Ok(()), |gained| {
        call.agent.created.record(&entry.path, &file, gained)
    })?;
    Ok(file)
}

pub(super) fn create_unnamed(
    call: &Call,
    target: &Target,
    flags: OFlags,
    mode: Mode,
) -> Result<OwnedFd> {
    if flags & (OFlags::CREATE | OFlags::DIRECTORY) != OFlags::DIRECTORY
        || !flags.intersects(OFlags::ACCMODE)
    {
        return Err(Errno::INVAL);
    }
    let directory = call.resolve(target, Rights::CREATE_FILE)?;
    let place = call.place(&directory.path);
    let rights = place
        .created(Rights::CREATE_FILE)
        .map(|created| created.rights());
    call.require(&directory.path, rights.unwrap_or_default(), wanted(flags))?;
    let flags = flags & (PASSED | OFlags::TMPFILE | OFlags::EXCL) | OFlags::CLOEXEC;
    let make = |mode| rustix::fs::openat(&directory.fd, c".", flags, mode);
    call.with_umask(Some(&directory.fd), mode, make, |file| {
        reopen(file, OFlags::PATH)
    })
}
