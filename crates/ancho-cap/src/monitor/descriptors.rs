//! Calls on descriptors whose rights depend on their arguments.

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, RawFd};

use ancho_sys::Sysno;
use rustix::fs::XattrFlags;

use super::caller::Process;
use super::procfs::link_to;
use super::table::Entry;
use super::verdict::Change;
use super::{Caller, Verdict};
use crate::calls::{FCNTLS, FLAG_IOCTLS, LOCKS};
use crate::sys::file;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Fcntls, Rights};

pub(crate) fn close(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let number = caller.int(0);
    give_up_kept(caller, number..=number);
    if !caller.threaded {
        // `close` frees the number even when it fails, and no other thread can use it meanwhile.
        caller.process.table.set(number, None);
    }
    Ok(closing(caller.process.table.numbers(number..=number)))
}

pub(crate) fn close_range(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let [first, last] = [0, 1].map(|index| (caller.args[index] as u32).min(i32::MAX as u32) as i32);
    if caller.int(2) != 0 || first > last {
        return Ok(Verdict::Proceed);
    }
    give_up_kept(caller, first..=last);
    Ok(closing(caller.process.table.numbers(first..=last)))
}

/// Forgets what the monitor keeps for the numbers that the call may close.
fn give_up_kept(caller: &mut Caller<'_>, closed: RangeInclusive<RawFd>) {
    let Process {
        kept_socket,
        kept_copies,
        ..
    } = caller.process;
    kept_socket.take_if(|socket| closed.contains(&socket.number));
    kept_copies.retain(|number, _| !closed.contains(number));
}

fn closing(limited: Vec<i32>) -> Verdict {
    if limited.is_empty() {
        Verdict::Proceed
    } else {
        Verdict::Change(Change::Close(limited))
    }
}

pub(crate) fn duplicate(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let targeted = matches!(caller.call.name(), "dup2" | "dup3");
    if targeted {
        give_up_kept(caller, caller.int(1)..=caller.int(1));
    }
    let source = caller.process.table.get(caller.int(0));
    let matters = source.is_some() || targeted && caller.is_limited(1);
    if !matters || targeted && caller.int(0) == caller.int(1) {
        return Ok(Verdict::Proceed);
    }
    Ok(Verdict::Change(Change::Arrive(
        source.cloned(),
        caller.args,
    )))
}

pub(crate) fn fcntl(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let command = caller.int(1);
    let needed = match command {
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => return duplicate(caller),
        libc::F_GETFD | libc::F_SETFD => return Ok(Verdict::Proceed),
        libc::F_GET_SEALS => return caller.allow(&[(0, Rights::FSTAT)]),
        libc::F_ADD_SEALS => return caller.allow(&[(0, Rights::FTRUNCATE | Rights::WRITE)]),
        _ if LOCKS.contains(&command) => return caller.allow(&[(0, Rights::FLOCK)]),
        _ => FCNTLS
            .iter()
            .find(|(known, _)| *known == command)
            .map_or(Fcntls::all(), |(_, needed)| *needed),
    };
    if !caller.limit(0).fcntls().contains(needed) {
        return Err(ENOTCAPABLE);
    }
    if command == libc::F_SETOWN && caller.process.sandboxed {
        check_owner(caller)?;
    }
    if command == libc::F_SETFL && caller.int(2) & libc::O_ASYNC != 0 {
        return Ok(signalling(caller));
    }
    Ok(Verdict::Proceed)
}

/// A descriptor may signal its own process, or be one end of a new child's process descriptor.
fn check_owner(caller: &mut Caller<'_>) -> Result<(), Errno> {
    let owner = caller.int(2);
    match &mut caller.notes.newborn {
        _ if owner == 0 || owner == caller.pid => {}
        Some((child, handle, uses @ 1..)) if *child == owner && file::keeps_id(handle.as_fd()) => {
            *uses -= 1
        }
        _ => return Err(ECAPMODE),
    }
    Ok(())
}

/// The descriptor is checked only once no other thread can put another in its place.
fn signalling(caller: &Caller<'_>) -> Verdict {
    if caller.process.sandboxed {
        return Verdict::Change(Change::Signalling(caller.int(0)));
    }
    Verdict::Proceed
}

pub(crate) fn ioctl(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let command = caller.args[1] as u32;
    if FLAG_IOCTLS.contains(&command) {
        return caller.allow(&[(0, Rights::FCHFLAGS)]);
    }
    if !caller.limit(0).allows_ioctl(command) {
        return Err(ENOTCAPABLE);
    }
    if command == libc::FIOASYNC as u32 {
        return Ok(signalling(caller));
    }
    if command == libc::TIOCGPTPEER as u32 && caller.is_limited(0) {
        let entry = Entry::new(caller.limit(0).clone(), Rights::READ | Rights::WRITE);
        return Ok(Verdict::Change(Change::Arrive(entry, caller.args)));
    }
    Ok(Verdict::Proceed)
}

pub(super) fn when(condition: bool, rights: Rights) -> Rights {
    if condition { rights } else { Rights::empty() }
}

pub(crate) fn seek(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let tells = caller.args[1] == 0 && caller.int(2) == libc::SEEK_CUR;
    let right = if tells {
        Rights::SEEK_TELL
    } else {
        Rights::SEEK
    };
    caller.allow(&[(0, right)])
}

pub(crate) fn transfer_at(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    const RWF_NOAPPEND: i32 = 0x20;
    let seeks =
        caller.args[3] != u64::MAX || caller.int(5) & (RWF_NOAPPEND | libc::RWF_APPEND) != 0;
    let direction = if caller.call == Sysno::preadv2 {
        Rights::READ
    } else {
        Rights::WRITE
    };
    caller.allow(&[(0, direction | when(seeks, Rights::SEEK))])
}

pub(crate) fn copy(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let at = |offset: usize| when(caller.args[offset] != 0, Rights::SEEK);
    match caller.call {
        Sysno::sendfile => caller.allow(&[(0, Rights::WRITE), (1, Rights::READ | at(2))]),
        _ => caller.allow(&[(0, Rights::READ | at(1)), (2, Rights::WRITE | at(3))]),
    }
}

/// Asking for a timer's old value reads it.
pub(crate) fn set_timer(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    caller.allow(&[(0, Rights::WRITE | when(caller.args[3] != 0, Rights::READ))])
}

pub(crate) fn allocate(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let shifts =
        caller.int(1) & (libc::FALLOC_FL_COLLAPSE_RANGE | libc::FALLOC_FL_INSERT_RANGE) != 0;
    let overwrites = caller.int(1) & !libc::FALLOC_FL_KEEP_SIZE != 0;
    let more = when(overwrites, Rights::SEEK) | when(shifts, Rights::FTRUNCATE);
    caller.allow(&[(0, Rights::WRITE | more)])
}

/// Linux keeps access lists and security labels in attributes, so the name decides the right.
pub(crate) fn attribute(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    const LARGEST: usize = 65536;
    let [plain, access_list, label] = match caller.call {
        Sysno::fgetxattr => [Rights::EXTATTR_GET, Rights::ACL_GET, Rights::MAC_GET],
        Sysno::fsetxattr => [Rights::EXTATTR_SET, Rights::ACL_SET, Rights::MAC_SET],
        _ => [Rights::EXTATTR_DELETE, Rights::ACL_DELETE, Rights::MAC_SET],
    };
    if caller.require(0, plain | access_list | label).is_ok() {
        return Ok(Verdict::Proceed);
    }
    let name = caller.string(1)?;
    let right = match name.to_bytes().split(|byte| *byte == b'.').next() {
        Some(b"system") => access_list,
        Some(b"security") => label,
        _ => plain,
    };
    caller.require(0, right)?;
    let file = caller.reference(caller.int(0))?;
    let path = format!("/proc/{}", link_to(&file));
    let size = caller.args[3] as usize;
    let mut value = match caller.call {
        Sysno::fsetxattr if size > LARGEST => return Err(Errno::TOOBIG),
        Sysno::fsetxattr => caller.read(caller.args[2], size)?,
        _ => vec![0; size.min(LARGEST)],
    };
    let identity = caller.impersonate()?;
    let flags = XattrFlags::from_bits_retain(caller.int(4) as u32);
    let length = match caller.call {
        Sysno::fgetxattr => rustix::fs::getxattr(path, name, &mut value[..])?,
        Sysno::fsetxattr => rustix::fs::setxattr(path, name, &value, flags).map(|()| 0)?,
        _ => rustix::fs::removexattr(path, name).map(|()| 0)?,
    };
    drop(identity);
    caller.write(caller.args[2], &value[..length.min(value.len())])?;
    Ok(Verdict::Return(length as i64))
}
