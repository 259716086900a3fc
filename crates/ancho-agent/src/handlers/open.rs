//! Opening and creating files.

use std::os::fd::{AsFd, OwnedFd};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::pipe::{PipeFlags, SpliceFlags};

use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Entry, Object, Target, reopen};

/// `O_TMPFILE` without the `O_DIRECTORY` that is part of it.
const UNNAMED: OFlags = OFlags::TMPFILE.difference(OFlags::DIRECTORY);
/// The flags that the agent passes on. `open` ignores unknown ones.
const PASSED: OFlags = OFlags::ACCMODE
    .union(OFlags::APPEND)
    .union(OFlags::DIRECT)
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOATIME)
    .union(OFlags::NONBLOCK)
    .union(OFlags::SYNC)
    .union(OFlags::TRUNC);
/// How often a name may turn out to be a dangling link, or to come and go, while it is created.
const MOST_ATTEMPTS: usize = 40;

pub(crate) fn openat2(call: &Call) -> Result<Reply> {
    const KNOWN: usize = 24;
    const LARGEST: usize = 4096;
    let size = call.args[3] as usize;
    if size < KNOWN {
        return Err(Errno::INVAL);
    } else if size > LARGEST {
        return Err(Errno::TOOBIG);
    }
    let mut how = vec![0; size];
    call.read_into(call.args[2], &mut how)?;
    if how[KNOWN..].iter().any(|byte| *byte != 0) {
        return Err(Errno::TOOBIG);
    }
    let [flags, mode, resolve] = [0, 1, 2].map(|word| u64::from_ne_bytes(how.as_chunks().0[word]));
    let flags = OFlags::from_bits_retain(u32::try_from(flags).map_err(|_| Errno::INVAL)?);
    let (mode, resolve) = (
        Mode::from_bits_retain(u32::try_from(mode).map_err(|_| Errno::INVAL)?),
        ResolveFlags::from_bits_retain(resolve),
    );
    // The kernel checks the three against each other before it finds that the path is empty.
    // With `O_EMPTYPATH`, which the agent lacks, it would open the directory, so there is none.
    match rustix::fs::openat2(rustix::fs::ABS, c"", flags, mode, resolve) {
        Err(Errno::NOENT) if resolve.bits() < 0x20 => {}
        Err(Errno::NOENT | Errno::AGAIN) if resolve.contains(ResolveFlags::CACHED) => {
            return Err(Errno::AGAIN);
        }
        _ => return Err(Errno::INVAL),
    }
    open(
        call,
        call.path_at(0, 1)?.resolving(resolve),
        flags.bits(),
        mode,
    )
}

pub(crate) fn open(call: &Call, target: Target, flags: u32, mode: Mode) -> Result<Reply> {
    call.ruling.opening(flags, mode);
    let flags = OFlags::from_bits_retain(flags);
    let close_on_exec = flags.contains(OFlags::CLOEXEC);
    let target = target.following(!flags.contains(OFlags::NOFOLLOW));
    let may_control = !flags.contains(OFlags::NOCTTY) && target.path.starts_with(b"/dev/pts/");
    let fd = if flags.contains(OFlags::PATH) {
        return open_path(call, &target, flags);
    } else if flags.contains(UNNAMED) {
        create_unnamed(call, &target, flags, mode)?
    } else if flags.contains(OFlags::CREATE) {
        open_or_create(call, target, flags, mode)?
    } else if flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) {
        open_existing(call, call.find(&target, wanted(flags))?, flags)?
    } else {
        open_existing(
            call,
            call.find(&target.opening(flags & PASSED), Rights::READ)?,
            flags,
        )?
    };
    Ok(match flags.intersects(OFlags::ACCMODE) {
        _ if may_control && leads_session(call)? => Reply::Terminal { fd, close_on_exec },
        true => Reply::Writer { fd, close_on_exec },
        false => Reply::Descriptor { fd, close_on_exec },
    })
}

fn leads_session(call: &Call) -> Result<bool> {
    let status = call.status()?;
    Ok(status.number::<i32>("NSsid") == status.number("Tgid"))
}

/// The rights that opening a regular file with `flags` takes.
fn wanted(flags: OFlags) -> Rights {
    let rights = match flags & OFlags::ACCMODE {
        OFlags::RDONLY => Rights::READ,
        OFlags::WRONLY if flags.contains(OFlags::APPEND) => Rights::APPEND,
        OFlags::WRONLY => Rights::OVERWRITE,
        // Even with `O_APPEND`, a shared mapping of this could write anywhere.
        _ => Rights::READ | Rights::OVERWRITE,
    };
    if flags.contains(OFlags::TRUNC) {
        rights | Rights::OVERWRITE
    } else {
        rights
    }
}

fn open_path(call: &Call, target: &Target, flags: OFlags) -> Result<Reply> {
    let close_on_exec = flags.contains(OFlags::CLOEXEC);
    let mut object = call.find(target, Rights::STAT)?;
    if flags.contains(OFlags::DIRECTORY) {
        object = object.directory()?;
    }
    // The descriptor allows `fstat`, so it takes a right to see the file's metadata or content.
    if call.agent.place(&object.path).is_denied()
        || !object
            .rights
            .intersects(Rights::STAT | Rights::READ | Rights::LOOKUP)
    {
        return Err(call.refuse(&object.path, Rights::READ, Errno::ACCESS));
    }
    // A directory that may be read is far cheaper to hand over open.
    if object.is_directory()
        && object.rights.contains(Rights::CONTENTS)
        && let Ok(fd) = reopen(&object.fd, OFlags::RDONLY)
    {
        return Ok(Reply::Descriptor { fd, close_on_exec });
    }
    Ok(Reply::PathDescriptor {
        fd: reopen(&object.fd, OFlags::PATH)?,
        close_on_exec,
    })
}

fn open_existing(call: &Call, mut object: Object, flags: OFlags) -> Result<OwnedFd> {
    let mut flags = flags & PASSED;
    let rights = match object.kind() {
        FileType::Directory if flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) => {
            return Err(Errno::ISDIR);
        }
        FileType::Directory => Rights::CONTENTS,
        _ if flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
        FileType::Symlink => return Err(Errno::LOOP),
        FileType::RegularFile | FileType::BlockDevice => wanted(flags),
        // A stream has no place to write but its end.
        _ => {
            flags -= OFlags::TRUNC;
            wanted(flags) - Rights::WRITE
        }
    };
    call.require(&object.path, object.rights, rights)?;
    if object.is_directory() {
        call.agent.prepare_listing(&object)?;
    } else if object.is_controlling_terminal() {
        object = call.controlling_terminal(object)?;
    }
    let (kind, makes_pty) = (object.kind(), object.is_pty_factory());
    let blocks = !flags.contains(OFlags::NONBLOCK);
    let fd = match object.is_open {
        true => object.fd,
        false => call.block_on(None, || {
            match reopen(&object.fd, flags | OFlags::NONBLOCK) {
                Err(Errno::NXIO) if blocks && kind == FileType::Fifo => Err(Errno::AGAIN),
                Err(Errno::AGAIN) if !blocks => Ok(Err(Errno::AGAIN)),
                result => Ok(result),
            }
        })??,
    };
    if makes_pty {
        call.agent.ptys.adopt(&fd)?;
    }
    if blocks {
        if kind == FileType::Fifo && !flags.intersects(OFlags::ACCMODE) && object.path.is_absolute()
        {
            wait_for_writer(call, &fd)?;
        }
        rustix::fs::fcntl_setfl(&fd, flags)?;
    }
    Ok(fd)
}

/// Waits as opening a FIFO for reading does.
fn wait_for_writer(call: &Call, fifo: &OwnedFd) -> Result<()> {
    let (_reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    call.block_on(Some((fifo.as_fd(), PollFlags::IN)), || {
        // `tee` consumes nothing, and finds an end of file only while there is no writer.
        if rustix::pipe::tee(fifo, &writer, 1, SpliceFlags::NONBLOCK) != Ok(0) {
            return Ok(());
        }
        // One that has come and gone leaves a hang-up.
        match rustix::event::poll(
            &mut [PollFd::new(fifo, PollFlags::IN)],
            Some(&Timespec::default()),
        )? {
            0 => Err(Errno::AGAIN),
            _ => Ok(()),
        }
    })
}

fn open_or_create(call: &Call, mut target: Target, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    if flags.contains(OFlags::DIRECTORY) {
        return Err(Errno::INVAL);
    }
    let as_mkstemp = flags.contains(OFlags::EXCL | OFlags::RDWR);
    call.trail.opening(wanted(flags), as_mkstemp);
    for _ in 0..MOST_ATTEMPTS {
        let entry = call.entry(&target, Rights::CREATE_FILE)?;
        if entry.has_trailing_slash && entry.has_name() {
            return Err(Errno::ISDIR);
        }
        // The directory of the ptys is a stand-in, which holds none of their names.
        if call.agent.is_among_ptys(&entry.path) && !flags.contains(OFlags::EXCL) {
            return open_existing(call, call.find(&target, wanted(flags))?, flags);
        }
        match create(call, &entry, flags, mode) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {}
            result => return result,
        }
        match call.find(&target, wanted(flags)) {
            Ok(object) if object.is_directory() => return Err(Errno::ISDIR),
            Ok(object) => return open_existing(call, object, flags),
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
    let text = call.read_link(&link)?;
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
    let file = call.with_umask(mode, make, |file| reopen(file, OFlags::PATH))?;
    gained.map_or(Ok(()), |gained| {
        call.agent.created.record(&entry.path, &file, gained)
    })?;
    Ok(file)
}

fn create_unnamed(call: &Call, target: &Target, flags: OFlags, mode: Mode) -> Result<OwnedFd> {
    if flags & (OFlags::CREATE | OFlags::DIRECTORY) != OFlags::DIRECTORY
        || !flags.intersects(OFlags::ACCMODE)
    {
        return Err(Errno::INVAL);
    }
    let directory = call.resolve(target, Rights::CREATE_FILE)?;
    let place = call.agent.place(&directory.path);
    let rights = place
        .created(Rights::CREATE_FILE)
        .map(|created| created.rights());
    call.require(&directory.path, rights.unwrap_or_default(), wanted(flags))?;
    let flags = flags & (PASSED | OFlags::TMPFILE | OFlags::EXCL) | OFlags::CLOEXEC;
    let make = |mode| rustix::fs::openat(&directory.fd, c".", flags, mode);
    call.with_umask(mode, make, |file| reopen(file, OFlags::PATH))
}
