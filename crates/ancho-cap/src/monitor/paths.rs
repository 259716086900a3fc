//! The `*at` calls other than opening. Beneath a limited directory, and beneath any in capability
//! mode, the monitor makes them itself.

use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::Sysno;
use ancho_sys::file::{stat_bytes, statx_bytes};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, RenameFlags, Timespec, Timestamps, Uid};

use super::descriptors::when;
use super::procfs::link_to;
use super::{Caller, Verdict, loader, named};
use crate::sys::file;
use crate::{ENOTCAPABLE, Errno, Rights};

const DONE: Result<Verdict, Errno> = Ok(Verdict::Return(0));

/// The flags that say which object a path names.
const NAMING: i32 = libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH;

/// The kernel does not see the flags of a call that the monitor makes, so it cannot refuse them.
fn check_flags(flags: i32, known: i32) -> Result<(), Errno> {
    if flags & !known != 0 {
        return Err(Errno::INVAL);
    }
    Ok(())
}

/// The flags in argument `index` if the call is `newer`. Its older form takes none.
fn flags_of(caller: &Caller<'_>, newer: Sysno, index: usize) -> i32 {
    if caller.call != newer {
        return 0;
    }
    caller.int(index)
}

pub(crate) fn stat(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return Ok(Verdict::Proceed);
    }
    if loader::is_calling(caller) {
        return loader::stat(caller);
    }
    let extended = caller.call == Sysno::statx;
    let flags = caller.int(if extended { 2 } else { 3 });
    check_flags(
        flags,
        NAMING | libc::AT_NO_AUTOMOUNT | libc::AT_STATX_SYNC_TYPE,
    )?;
    if flags & libc::AT_EMPTY_PATH != 0 && caller.int(0) >= 0 {
        // This is the C library's `fstat`, which must work even if the monitor cannot read.
        match caller.read(caller.args[1], 1).map(|path| path[0]) {
            Err(Errno::PERM) if extended => return Err(Errno::NOSYS),
            Ok(0) | Err(_) if !extended => {
                caller.require(0, Rights::FSTAT)?;
                let args = [caller.args[0], caller.args[2], 0, 0, 0, 0];
                return Ok(Verdict::Rewrite(Sysno::fstat, args));
            }
            _ => {}
        }
    }
    let object = on_object(caller, flags, Rights::FSTAT, Ok)?;
    if extended {
        let statx = statx_bytes(object.as_fd(), flags as u32, caller.args[3] as u32)?;
        caller.write(caller.args[4], &statx)?;
    } else {
        caller.write(caller.args[2], stat_bytes(&fs::fstat(object)?))?;
    }
    DONE
}

/// Does something, as the caller, to the object that its first two arguments name.
fn on_object<T>(
    caller: &Caller<'_>,
    flags: i32,
    rights: Rights,
    act: impl FnOnce(OwnedFd) -> Result<T, Errno>,
) -> Result<T, Errno> {
    let place = caller.path_at(0, flags, rights)?;
    let _identity = caller.impersonate()?;
    act(place.object()?)
}

/// Decides a call with no result on the file that its first two arguments name. If that must be
/// beneath the directory, `act` makes the call.
fn change(
    caller: &Caller<'_>,
    flags: i32,
    rights: Rights,
    act: impl FnOnce(OwnedFd) -> Result<(), Errno>,
) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return named::change_at(caller, flags, rights);
    }
    check_flags(flags, NAMING)?;
    on_object(caller, flags, rights, act).and(DONE)
}

pub(crate) fn access(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return Ok(Verdict::Proceed);
    }
    let flags = flags_of(caller, Sysno::faccessat2, 3);
    change(caller, flags & !libc::AT_EACCESS, Rights::FSTAT, |object| {
        file::access(object.as_fd(), caller.int(2), flags)
    })
}

pub(crate) fn read_link(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return Ok(Verdict::Proceed);
    }
    let Ok(room @ 1..) = usize::try_from(caller.int(3)) else {
        return Err(Errno::INVAL);
    };
    let read = |link| match fs::readlinkat(link, c"", []) {
        Err(Errno::NOENT) => Err(Errno::INVAL),
        result => result,
    };
    let target = on_object(caller, libc::AT_SYMLINK_NOFOLLOW, Rights::LOOKUP, read)?;
    let target = &target.as_bytes()[..room.min(target.count_bytes())];
    caller.write(caller.args[2], target)?;
    Ok(Verdict::Return(target.len() as i64))
}

pub(crate) fn change_mode(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let flags = flags_of(caller, Sysno::fchmodat2, 3);
    let mode = Mode::from_raw_mode(caller.args[2] as u32);
    change(caller, flags, Rights::FCHMOD, |object| {
        let proc = caller.resources.procfs.folder()?;
        fs::chmodat(proc, link_to(&object), mode, AtFlags::empty())
    })
}

pub(crate) fn change_owner(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let id = |index: usize| Some(caller.args[index] as u32).filter(|id| *id != u32::MAX);
    let (user, group) = (id(2).map(Uid::from_raw), id(3).map(Gid::from_raw));
    change(caller, caller.int(4), Rights::FCHOWN, |object| {
        fs::chownat(object, c"", user, group, AtFlags::EMPTY_PATH)
    })
}

pub(crate) fn change_times(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if caller.args[1] == 0 {
        return caller.allow(&[(0, Rights::FUTIMES)]);
    }
    let flags = flags_of(caller, Sysno::utimensat, 3);
    let unit = if caller.call.name() == "futimesat" {
        1000
    } else {
        1
    };
    if !caller.is_confined(0) {
        return named::change_at(caller, flags, Rights::FUTIMES);
    }
    let time = |seconds: u64, fraction: u64| Timespec {
        tv_sec: seconds as i64,
        tv_nsec: (fraction as i64).saturating_mul(unit),
    };
    let times = match caller.args[2] {
        0 => {
            [Timespec {
                tv_sec: 0,
                tv_nsec: fs::UTIME_NOW,
            }; 2]
        }
        address => {
            let [a, b, c, d] = caller.words(address)?;
            [time(a, b), time(c, d)]
        }
    };
    let times = Timestamps {
        last_access: times[0],
        last_modification: times[1],
    };
    change(caller, flags, Rights::FUTIMES, |object| {
        fs::utimensat(object, c"", &times, AtFlags::EMPTY_PATH)
    })
}

pub(crate) fn change_entry(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let index = usize::from(caller.call == Sysno::symlinkat);
    if !caller.is_confined(index) {
        return Ok(Verdict::Proceed);
    }
    let raw_mode = caller.args[2] as u32;
    let mode = Mode::from_raw_mode(raw_mode);
    let kind = match raw_mode & libc::S_IFMT {
        0 => FileType::RegularFile,
        _ => FileType::from_raw_mode(raw_mode),
    };
    let right = match caller.call {
        Sysno::mkdirat => Rights::MKDIRAT,
        Sysno::mknodat if kind == FileType::Fifo => Rights::MKFIFOAT,
        Sysno::mknodat if kind == FileType::RegularFile => Rights::CREATE,
        Sysno::mknodat => Rights::MKNODAT,
        Sysno::symlinkat => Rights::SYMLINKAT,
        _ => Rights::UNLINKAT,
    };
    let place = caller.path_at(index, 0, right)?;
    let target = if index == 1 {
        caller.string(0)?
    } else {
        Default::default()
    };
    let _identity = caller.impersonate()?;
    let (folder, name) = place.entry()?;
    match caller.call {
        Sysno::mkdirat => fs::mkdirat(folder, name, mode),
        // A device's number is a global name.
        Sysno::mknodat
            if caller.process.sandboxed
                && matches!(kind, FileType::BlockDevice | FileType::CharacterDevice) =>
        {
            Err(crate::ECAPMODE)
        }
        Sysno::mknodat => fs::mknodat(folder, name, kind, mode, caller.args[3]),
        Sysno::symlinkat => fs::symlinkat(target, folder, name),
        _ => fs::unlinkat(folder, name, AtFlags::from_bits_retain(raw_mode)),
    }
    .and(DONE)
}

pub(crate) fn rename(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) && !caller.is_confined(2) {
        return Ok(Verdict::Proceed);
    }
    let mut flags = RenameFlags::from_bits_retain(flags_of(caller, Sysno::renameat2, 4) as u32);
    let exchanges = flags.contains(RenameFlags::EXCHANGE);
    let both = when(exchanges, Rights::RENAMEAT_SOURCE | Rights::RENAMEAT_TARGET);
    let whiteout = when(flags.contains(RenameFlags::WHITEOUT), Rights::MKNODAT);
    let from = caller.path_at(0, 0, Rights::RENAMEAT_SOURCE | both | whiteout)?;
    let to = caller.path_at(2, 0, Rights::RENAMEAT_TARGET | both)?;
    let keeps = !exchanges
        && !flags.contains(RenameFlags::NOREPLACE)
        && caller.require(2, Rights::UNLINKAT).is_err();
    let _identity = caller.impersonate()?;
    let ((source, old), (target, new)) = (from.entry()?, to.entry()?);
    if keeps {
        flags |= RenameFlags::NOREPLACE;
    }
    match fs::renameat_with(source, old, target, new, flags) {
        Err(Errno::EXIST) if keeps => Err(ENOTCAPABLE),
        result => result.and(DONE),
    }
}

pub(crate) fn link(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let follow = if caller.int(4) & libc::AT_SYMLINK_FOLLOW == 0 {
        libc::AT_SYMLINK_NOFOLLOW
    } else {
        0
    };
    if !caller.is_confined(0) && !caller.is_confined(2) {
        // A new name could be opened with every right.
        return named::change_at(caller, follow, Rights::all());
    }
    check_flags(caller.int(4), libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH)?;
    let empty = caller.int(4) & libc::AT_EMPTY_PATH;
    // A name for the descriptor's own file could be opened with the directory's rights.
    let rights = Rights::LINKAT_SOURCE | when(empty != 0, caller.limit(2).rights());
    let from = caller.path_at(0, follow | empty, rights)?;
    let to = caller.path_at(2, 0, Rights::LINKAT_TARGET)?;
    let _identity = caller.impersonate()?;
    let (object, (folder, name)) = (from.object()?, to.entry()?);
    let proc = caller.resources.procfs.folder()?;
    fs::linkat(
        proc,
        link_to(&object),
        folder,
        name,
        AtFlags::SYMLINK_FOLLOW,
    )
    .and(DONE)
}
