//! Calls that add a name to a directory, move one or remove one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::{Change, Rights};
use ancho_sys::Errno;
use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags};

use crate::Result;
use crate::fs::{EntryKind, Files, Target, own_path};
use crate::reply::Reply;

pub(crate) fn mkdir(files: &Files, target: Target, mode: Mode) -> Result<Reply> {
    let entry = files.entry(&target, Rights::CREATE_DIR)?;
    files.make(&entry, Rights::CREATE_DIR, |new| {
        let mkdir = |mode| rustix::fs::mkdirat(new.directory, new.name, mode);
        files.with_umask(Some(new.directory), mode, mkdir, |()| new.pin())
    })?;
    Ok(Reply::DONE)
}

pub(crate) fn mknod(files: &Files, target: Target, mode: u32) -> Result<Reply> {
    let kind = match FileType::from_raw_mode(mode) {
        _ if mode & libc::S_IFMT == 0 => FileType::RegularFile,
        FileType::Directory => return Err(Errno::PERM),
        FileType::Symlink | FileType::Unknown => return Err(Errno::INVAL),
        kind => kind,
    };
    let entry = files.entry(&target, Rights::CREATE_FILE)?;
    let entry = entry.not_a_directory()?;
    if matches!(kind, FileType::CharacterDevice | FileType::BlockDevice) {
        return Err(entry.existing().map_or(Errno::PERM, |_| Errno::EXIST));
    } else if entry.kind == EntryKind::Slot && kind != FileType::RegularFile {
        return Err(entry.refuse(Rights::CREATE_FILE, Errno::ACCESS));
    }
    let mode = Mode::from_raw_mode(mode);
    files.make(&entry, Rights::CREATE_FILE, |new| {
        let mknod = |mode| rustix::fs::mknodat(new.directory, new.name, kind, mode, 0);
        files.with_umask(Some(new.directory), mode, mknod, |()| new.pin())
    })?;
    Ok(Reply::DONE)
}

pub(crate) fn symlink(files: &Files, text: Target, target: Target) -> Result<Reply> {
    if text.path.is_empty() {
        return Err(Errno::NOENT);
    }
    let entry = files.entry(&target, Rights::ADD_SYMLINK)?;
    let entry = entry.not_a_directory()?;
    files.make(&entry, Rights::ADD_SYMLINK, |new| {
        entry.require_fit(FileType::Symlink)?;
        files.require_unguarded(&entry.path, Change::Symlink(&text.path))?;
        rustix::fs::symlinkat(OsStr::from_bytes(&text.path), new.directory, new.name)
    })?;
    Ok(Reply::DONE)
}

pub(crate) fn unlink(files: &Files, target: Target, flags: u32) -> Result<Reply> {
    let of_directory = match AtFlags::from_bits_retain(flags) {
        AtFlags::REMOVEDIR => true,
        flags if flags.is_empty() => false,
        _ => return Err(Errno::INVAL),
    };
    let mut entry = files.entry(&target, Rights::UNLINK)?;
    entry.has_trailing_slash &= !of_directory;
    if entry.kind == EntryKind::Fixed {
        return Err(match entry.name.as_bytes() {
            b"" | b"." | b".." if !of_directory => Errno::ISDIR,
            b"." => Errno::INVAL,
            b".." => Errno::NOTEMPTY,
            _ => entry.refuse(Rights::UNLINK, Errno::BUSY),
        });
    }
    let _guard = files.lock_entries([&mut entry]);
    let kind = entry.existing_for(Rights::UNLINK)?;
    // The kernel looks at a trailing slash, then at the directory's permissions, then at the type.
    if of_directory != kind.is_dir() {
        if !entry.has_trailing_slash {
            entry.require_writable_directory()?;
        }
        return Err(if of_directory {
            Errno::NOTDIR
        } else {
            Errno::ISDIR
        });
    }
    files.remove(&entry, kind)?;
    Ok(Reply::DONE)
}

pub(crate) fn link(files: &Files, from: Target, to: Target, flags: u32) -> Result<Reply> {
    let flags = AtFlags::from_bits_retain(flags);
    if !(AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH).contains(flags) {
        return Err(Errno::INVAL);
    }
    let mut from = from.following(flags.contains(AtFlags::SYMLINK_FOLLOW));
    from.may_be_empty = flags.contains(AtFlags::EMPTY_PATH);
    let file = files.find(&from, Rights::LINK)?;
    let mut to = files.entry(&to, Rights::ADD_LINK)?.not_a_directory()?;
    let _guard = files.lock_entries([&mut to]);
    let new = to.require_new(Rights::ADD_LINK)?;
    to.require_fit(file.kind())?;
    // The file must already have every right that its new name would give it.
    let wanted = Rights::LINK | to.place.rights() & Rights::FILE;
    let file = file.require_else(wanted, Errno::XDEV)?;
    files.require_unguarded(&to.path, Change::Link(&file.path, file.stat.st_mode))?;
    let follow = AtFlags::SYMLINK_FOLLOW;
    rustix::fs::linkat(CWD, own_path(&file), new.directory, new.name, follow)?;
    Ok(Reply::DONE)
}

pub(crate) fn rename(files: &Files, from: Target, to: Target, flags: u32) -> Result<Reply> {
    let mut flags = RenameFlags::from_bits_retain(flags);
    let exchange = flags == RenameFlags::EXCHANGE;
    let keep = flags == RenameFlags::NOREPLACE;
    if !(flags.is_empty() || exchange || keep) {
        return Err(Errno::INVAL);
    }
    let mut from = files.entry(&from, Rights::RENAME)?;
    let mut to = files.entry(&to, Rights::RENAME_TO)?;
    let _guard = files.lock_entries([&mut from, &mut to]);
    if from.kind == EntryKind::Temporary && !exchange {
        return files.save(&from, &to, !keep).map(|()| Reply::DONE);
    }
    from.require_movable()?;
    if flags.is_empty()
        && let Some(saved) = files.edit(&from, &to)
    {
        return saved.map(|()| Reply::DONE);
    }
    if !to.has_name() {
        return Err(if keep { Errno::EXIST } else { Errno::BUSY });
    }
    // A trailing slash is left for the kernel to judge: versions differ on which error comes first.
    let slashes = [&mut from, &mut to].map(|entry| std::mem::take(&mut entry.has_trailing_slash));
    let kind = from.existing_for(Rights::RENAME)?;
    match to.existing() {
        Ok(_) if keep => return Err(Errno::EXIST),
        Ok(other) if exchange => _ = files.require_move(&to, &from, other)?,
        Ok(other) => _ = files.require_removal(&to, other)?,
        Err(errno) if exchange => return Err(errno),
        // What is hidden there must not be replaced.
        Err(_) if !to.place.is_visible() => flags = RenameFlags::NOREPLACE,
        Err(_) => {}
    }
    let [old, new] = files.require_move(&from, &to, kind)?;
    let spell = |name: &OsStr, slash| [name.as_bytes(), if slash { b"/" } else { b"" }].concat();
    let (old_name, new_name) = (spell(old.name, slashes[0]), spell(new.name, slashes[1]));
    rustix::fs::renameat_with(old.directory, old_name, new.directory, new_name, flags)?;
    files.system.created.rename(&from.path, &to.path, exchange);
    Ok(Reply::DONE)
}
