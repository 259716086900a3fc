//! Opening a file: beneath a directory, whose limit it then has, or by a descriptor's name.

use std::os::fd::{AsFd, OwnedFd};

use ancho_sys::Sysno;
use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};

use super::descriptors::when;
use super::procfs::{Procfs, link_to};
use super::table::{self, Entry};
use super::verdict::Change;
use super::{Caller, Verdict, loader, named};
use crate::{Errno, Limit, Rights};

/// The rights that opening with these flags takes.
fn rights_to_open(flags: OFlags) -> Rights {
    if flags.contains(OFlags::PATH) {
        return Rights::empty();
    }
    let access = flags & OFlags::ACCMODE;
    let writes = access != OFlags::RDONLY;
    let overwrites = writes && !flags.intersects(OFlags::APPEND | OFlags::TRUNC);
    let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
    when(access != OFlags::WRONLY, Rights::READ)
        | when(writes, Rights::WRITE)
        | when(overwrites, Rights::SEEK)
        | when(creates, Rights::CREATE)
        | when(flags.contains(OFlags::TRUNC), Rights::FTRUNCATE)
        | when(flags.intersects(OFlags::SYNC), Rights::FSYNC)
}

/// `openat` ignores any other flag, but the monitor opens with `openat2`, which refuses it.
const KNOWN_FLAGS: u64 = 0o37_777_703;

/// The `struct open_how` of an `openat2`, unless the kernel would find fault with it.
fn open_how(caller: &Caller<'_>) -> Result<[u64; 3], Errno> {
    const KNOWN: usize = size_of::<libc::open_how>();
    const LARGEST: usize = 4096;
    let (address, size) = (caller.args[2], caller.args[3] as usize);
    if size < KNOWN {
        return Err(Errno::INVAL);
    }
    let is_zero = |rest: Vec<u8>| rest.iter().all(|byte| *byte == 0);
    if size > LARGEST || !is_zero(caller.read(address.wrapping_add(KNOWN as u64), size - KNOWN)?) {
        return Err(Errno::TOOBIG);
    }
    let how = caller.words(address)?;
    match ancho_sys::file::judge_open_how(how) {
        Errno::INVAL => Err(Errno::INVAL),
        _ => Ok(how),
    }
}

/// The flags, mode and resolution of `openat` or `openat2`.
fn how(caller: &Caller<'_>) -> Result<(OFlags, Mode, ResolveFlags), Errno> {
    let [flags, mode, resolve] = match caller.call {
        Sysno::openat2 => open_how(caller)?,
        _ => [caller.args[2] & KNOWN_FLAGS, caller.args[3], 0],
    };
    let mut flags = OFlags::from_bits_retain(flags as u32);
    if flags.contains(OFlags::PATH) {
        flags &= OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    }
    let creates = rights_to_open(flags).contains(Rights::CREATE);
    let mode = Mode::from_raw_mode(if creates { mode as u32 & 0o7777 } else { 0 });
    Ok((flags, mode, ResolveFlags::from_bits_retain(resolve)))
}

/// Whether the call is an `openat2` that resolves even an absolute path against its directory.
pub(super) fn stays_beneath(caller: &Caller<'_>) -> bool {
    let scoped = ResolveFlags::IN_ROOT | ResolveFlags::BENEATH;
    caller.call == Sysno::openat2
        && how(caller).is_ok_and(|(.., resolve)| resolve.intersects(scoped))
}

pub(crate) fn open(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !caller.is_confined(0) {
        return open_by_name(caller);
    }
    if loader::is_calling(caller) {
        return loader::open(caller);
    }
    let (flags, mode, resolve) = how(caller)?;
    let place = caller.path_at(0, 0, rights_to_open(flags))?;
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
        reopen(&caller.resources.procfs, &reference, kind)?
    } else {
        // A FIFO or a line must not keep the monitor waiting.
        let file = place.open(flags | OFlags::NONBLOCK | OFlags::NOCTTY, mode, resolve)?;
        // Opening ignores the flag that would have a terminal send signals.
        fs::fcntl_setfl(&file, flags - OFlags::ASYNC)?;
        file
    };
    drop(identity);
    let entry = Entry::new(limit, table::exposure(file.as_fd()));
    let close_on_exec = flags.contains(OFlags::CLOEXEC);
    Ok(Verdict::descriptor(file, entry, close_on_exec))
}

fn reopen(procfs: &Procfs, reference: &OwnedFd, kind: FileType) -> Result<OwnedFd, Errno> {
    if !matches!(kind, FileType::Directory | FileType::RegularFile) {
        return Err(Errno::OPNOTSUPP);
    }
    procfs.open(&link_to(reference), OFlags::RDONLY | OFlags::NONBLOCK)
}

/// Outside capability mode any name can be opened. One that leads through a descriptor gives its limit.
pub(crate) fn open_by_name(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let (directory, path, flags) = match caller.call.name() {
        "open" => (
            libc::AT_FDCWD,
            0,
            OFlags::from_bits_retain(caller.args[1] as u32),
        ),
        "creat" => (libc::AT_FDCWD, 0, OFlags::WRONLY | OFlags::TRUNC),
        // The kernel will find the same fault in the arguments, if the monitor can read them at all.
        _ => match how(caller) {
            Ok((flags, ..)) => (caller.int(0), 1, flags),
            Err(errno @ (Errno::INVAL | Errno::TOOBIG)) => return Err(errno),
            Err(_) => return Ok(Verdict::Proceed),
        },
    };
    let limit = named::limit_on_the_way(caller, directory, path, !flags.contains(OFlags::NOFOLLOW));
    if limit == Limit::NONE {
        return Ok(Verdict::Proceed);
    }
    limit.require(rights_to_open(flags - OFlags::CREATE))?;
    let mut exposure = Rights::READ | Rights::WRITE;
    // The flags of `openat2` are in memory, where they can still change.
    if caller.call != Sysno::openat2 {
        exposure &= rights_to_open(flags);
    }
    let entry = Entry::new(limit, exposure);
    Ok(Verdict::Change(Change::Arrive(entry, caller.args)))
}
