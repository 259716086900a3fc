//! The `*at` calls. Beneath a limited directory, and beneath any in capability mode, the monitor
//! makes them itself.

use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::Sysno;
use ancho_sys::cap::file;
use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, ResolveFlags, Timespec, Timestamps,
    Uid,
};

use super::caller::Host;
use super::descriptors::when;
use super::dispatch::uses;
use super::table::{self, Entry};
use super::verdict::Change;
use super::{Caller, Verdict, loader};
use crate::{ENOTCAPABLE, Errno, Limit, Rights};

const DONE: Result<Verdict, Errno> = Ok(Verdict::Return(0));

/// The rights that opening with these flags takes.
fn rights_to_open(flags: OFlags) -> Rights {
    let access = flags & OFlags::ACCMODE;
    let writes = access != OFlags::RDONLY;
    let rights = when(access != OFlags::WRONLY, Rights::READ)
        | when(writes, Rights::WRITE)
        | when(
            writes && !flags.intersects(OFlags::APPEND | OFlags::TRUNC),
            Rights::SEEK,
        )
        | when(
            flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE),
            Rights::CREATE,
        )
        | when(flags.contains(OFlags::TRUNC), Rights::FTRUNCATE)
        | when(flags.intersects(OFlags::SYNC), Rights::FSYNC);
    when(!flags.contains(OFlags::PATH), rights)
}

/// The flags, mode and resolution of `openat` or `openat2`.
fn how(caller: &Caller<'_>) -> Result<(OFlags, Mode, ResolveFlags), Errno> {
    let [flags, mode, resolve] = match caller.call {
        Sysno::openat2 if caller.args[3] < 24 => return Err(Errno::INVAL),
        Sysno::openat2 => caller.words(caller.args[2])?,
        _ => [caller.args[2], caller.args[3], 0],
    };
    let mut flags = OFlags::from_bits_retain(flags as u32);
    if flags.contains(OFlags::PATH) {
        flags &= OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    }
    let creates = rights_to_open(flags).contains(Rights::CREATE);
    let mode = Mode::from_raw_mode(if creates { mode as u32 & 0o7777 } else { 0 });
    Ok((flags, mode, ResolveFlags::from_bits_retain(resolve)))
}

pub(crate) fn open(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return open_by_name(caller);
    }
    if loader::is_calling(caller) {
        return loader::open(caller);
    }
    let (flags, mode, resolve) = how(caller)?;
    let place = caller.place(0, 0, rights_to_open(flags))?;
    let mut limit = caller.limit(0).clone();
    let identity = caller.impersonate()?;
    let file = if flags.contains(OFlags::PATH) {
        // The kernel cannot deliver such a descriptor, so this one only lacks the rights.
        let content = Rights::READ | Rights::WRITE | Rights::MMAP | Rights::FLOCK | Rights::IOCTL;
        let reference = place.open(flags, mode, resolve)?;
        let kind = FileType::from_raw_mode(fs::fstat(&reference)?.st_mode);
        if kind != FileType::Directory {
            limit = limit.intersection(&(Rights::all() - content).into());
        }
        reopen(caller.host, &reference, kind)?
    } else {
        // A FIFO or a line must not keep the monitor waiting.
        let file = place.open(flags | OFlags::NONBLOCK | OFlags::NOCTTY, mode, resolve)?;
        fs::fcntl_setfl(&file, flags)?;
        file
    };
    drop(identity);
    let entry = Entry::arriving(limit, table::exposure(file.as_fd()));
    Ok(Verdict::descriptor(
        file,
        entry,
        flags.contains(OFlags::CLOEXEC),
    ))
}

fn reopen(host: &Host, reference: &OwnedFd, kind: FileType) -> Result<OwnedFd, Errno> {
    match kind {
        FileType::Directory | FileType::RegularFile => fs::openat(
            host.proc()?,
            Host::link_to(reference),
            OFlags::RDONLY | OFlags::NONBLOCK,
            Mode::empty(),
        ),
        _ => Err(Errno::OPNOTSUPP),
    }
}

/// Outside capability mode any name can be opened. The usual names of a descriptor keep its limit,
/// as `/dev/fd` does on FreeBSD.
pub(crate) fn open_by_name(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if caller.process.table.is_empty() {
        return Ok(Verdict::Proceed);
    }
    let path = caller.string(usize::from(!matches!(
        caller.call,
        Sysno::open | Sysno::creat
    )));
    let number = path
        .ok()
        .and_then(|path| descriptor_named(path.to_str().ok()?, caller.pid));
    let limit = number.map_or(&Limit::NONE, |number| caller.process.table.limit(number));
    if *limit == Limit::NONE {
        return Ok(Verdict::Proceed);
    }
    let flags = match caller.call {
        Sysno::open => OFlags::from_bits_retain(caller.args[1] as u32),
        Sysno::creat => OFlags::WRONLY | OFlags::TRUNC,
        _ => how(caller)?.0,
    };
    if !limit
        .rights()
        .contains(rights_to_open(flags - OFlags::CREATE))
    {
        return Err(ENOTCAPABLE);
    }
    // The flags of `openat2` are in memory.
    let exposure = if caller.call == Sysno::openat2 {
        Rights::READ | Rights::WRITE
    } else {
        Rights::empty()
    };
    let exposure = exposure | rights_to_open(flags) & (Rights::READ | Rights::WRITE);
    Ok(Verdict::Change(Change::Arrive(Entry::arriving(
        limit.clone(),
        exposure,
    ))))
}

fn descriptor_named(path: &str, pid: i32) -> Option<i32> {
    let folders = [
        "/dev/fd/",
        "/proc/self/fd/",
        "/proc/thread-self/fd/",
        &format!("/proc/{pid}/fd/"),
    ];
    let standard = ["/dev/stdin", "/dev/stdout", "/dev/stderr"]
        .iter()
        .position(|name| *name == path);
    standard.map(|number| number as i32).or_else(|| {
        folders
            .iter()
            .find_map(|folder| path.strip_prefix(folder)?.parse().ok())
    })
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
    if flags & libc::AT_EMPTY_PATH != 0 && caller.int(0) >= 0 {
        // This is the C library's `fstat`, which must work even if the monitor cannot read.
        match caller.read(caller.args[1], 1).map(|path| path[0]) {
            Err(Errno::PERM) if extended => return Err(Errno::NOSYS),
            Ok(0) | Err(_) if !extended => {
                caller.require(0, Rights::FSTAT)?;
                return Ok(Verdict::Rewrite(
                    Sysno::fstat,
                    [caller.args[0], caller.args[2], 0, 0, 0, 0],
                ));
            }
            _ => {}
        }
    }
    let object = on_object(caller, flags, Rights::FSTAT, Ok)?;
    if extended {
        caller.write(
            caller.args[4],
            &file::statx_bytes(object.as_fd(), flags, caller.args[3] as u32)?,
        )?;
    } else {
        caller.write(caller.args[2], &file::stat_bytes(object.as_fd())?)?;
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
    let place = caller.place(0, flags, rights)?;
    let _identity = caller.impersonate()?;
    act(place.object()?)
}

/// The same, for a call with no result, if it is confined.
fn change(
    caller: &Caller<'_>,
    flags: i32,
    rights: Rights,
    act: impl FnOnce(OwnedFd) -> Result<(), Errno>,
) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return Ok(Verdict::Proceed);
    }
    on_object(caller, flags, rights, act).and(DONE)
}

pub(crate) fn access(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let flags = if caller.call == Sysno::faccessat2 {
        caller.int(3)
    } else {
        0
    };
    change(caller, flags, Rights::FSTAT, |object| {
        file::access(object.as_fd(), caller.int(2), flags)
    })
}

pub(crate) fn read_link(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return Ok(Verdict::Proceed);
    }
    let room = usize::try_from(caller.int(3))
        .ok()
        .filter(|room| *room > 0)
        .ok_or(Errno::INVAL)?;
    let target = on_object(caller, libc::AT_SYMLINK_NOFOLLOW, Rights::LOOKUP, |link| {
        fs::readlinkat(link, c"", []).map_err(|errno| {
            if errno == Errno::NOENT {
                Errno::INVAL
            } else {
                errno
            }
        })
    })?;
    let target = &target.as_bytes()[..room.min(target.count_bytes())];
    caller.write(caller.args[2], target)?;
    Ok(Verdict::Return(target.len() as i64))
}

pub(crate) fn change_mode(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let flags = if caller.call == Sysno::fchmodat2 {
        caller.int(3)
    } else {
        0
    };
    let mode = Mode::from_raw_mode(caller.args[2] as u32);
    change(caller, flags, Rights::FCHMOD, |object| {
        fs::chmodat(
            caller.host.proc()?,
            Host::link_to(&object),
            mode,
            AtFlags::empty(),
        )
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
    if caller.args[1] == 0 || !caller.is_confined(0) {
        return uses(caller, &[(0, Rights::FUTIMES)]);
    }
    let (flags, unit) = if caller.call == Sysno::utimensat {
        (caller.int(3), 1)
    } else {
        (0, 1000)
    };
    let time = |seconds: u64, fraction: u64| Timespec {
        tv_sec: seconds as i64,
        tv_nsec: (fraction as i64).saturating_mul(unit),
    };
    let [last_access, last_modification] = match caller.args[2] {
        0 => {
            [Timespec {
                tv_sec: 0,
                tv_nsec: fs::UTIME_NOW,
            }; 2]
        }
        address => caller
            .words(address)
            .map(|[a, b, c, d]| [time(a, b), time(c, d)])?,
    };
    let times = Timestamps {
        last_access,
        last_modification,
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
    let (kind, mode) = (
        FileType::from_raw_mode(raw_mode),
        Mode::from_raw_mode(raw_mode),
    );
    let right = match caller.call {
        Sysno::mkdirat => Rights::MKDIRAT,
        Sysno::mknodat if kind == FileType::Fifo => Rights::MKFIFOAT,
        Sysno::mknodat => Rights::MKNODAT,
        Sysno::symlinkat => Rights::SYMLINKAT,
        _ => Rights::UNLINKAT,
    };
    let place = caller.place(index, 0, right)?;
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
        Sysno::mknodat if raw_mode & libc::S_IFMT == 0 => {
            fs::mknodat(folder, name, FileType::RegularFile, mode, 0)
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
    let flags = RenameFlags::from_bits_retain(if caller.call == Sysno::renameat2 {
        caller.args[4] as u32
    } else {
        0
    });
    let exchanges = flags.contains(RenameFlags::EXCHANGE);
    let both = when(exchanges, Rights::RENAMEAT_SOURCE | Rights::RENAMEAT_TARGET);
    let whiteout = when(flags.contains(RenameFlags::WHITEOUT), Rights::MKNODAT);
    let from = caller.place(0, 0, Rights::RENAMEAT_SOURCE | both | whiteout)?;
    let to = caller.place(2, 0, Rights::RENAMEAT_TARGET | both)?;
    let keeps = !exchanges
        && !flags.contains(RenameFlags::NOREPLACE)
        && caller.require(2, Rights::UNLINKAT).is_err();
    let _identity = caller.impersonate()?;
    let ((source, old), (target, new)) = (from.entry()?, to.entry()?);
    match fs::renameat_with(
        source,
        old,
        target,
        new,
        if keeps {
            flags | RenameFlags::NOREPLACE
        } else {
            flags
        },
    ) {
        Err(Errno::EXIST) if keeps => Err(ENOTCAPABLE),
        result => result.and(DONE),
    }
}

pub(crate) fn link(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) && !caller.is_confined(2) {
        return Ok(Verdict::Proceed);
    }
    let follow = if caller.int(4) & libc::AT_SYMLINK_FOLLOW == 0 {
        libc::AT_SYMLINK_NOFOLLOW
    } else {
        0
    };
    let empty = caller.int(4) & libc::AT_EMPTY_PATH;
    // A name for the descriptor's own file could be opened with the directory's rights.
    let from = caller.place(
        0,
        follow | empty,
        Rights::LINKAT_SOURCE | when(empty != 0, caller.limit(2).rights()),
    )?;
    let to = caller.place(2, 0, Rights::LINKAT_TARGET)?;
    let _identity = caller.impersonate()?;
    let (object, (folder, name)) = (from.object()?, to.entry()?);
    fs::linkat(
        caller.host.proc()?,
        Host::link_to(&object),
        folder,
        name,
        AtFlags::SYMLINK_FOLLOW,
    )
    .and(DONE)
}
