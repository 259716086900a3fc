//! Opening files.

use std::os::fd::{AsFd, OwnedFd};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::create::{create_unnamed, open_or_create};
use crate::Result;
use crate::call::{Call, Reply};
use crate::files::{Object, Target, reopen};

/// `O_TMPFILE` without the `O_DIRECTORY` that is part of it.
const UNNAMED: OFlags = OFlags::TMPFILE.difference(OFlags::DIRECTORY);
/// The flags that the agent passes on. `open` ignores unknown ones.
pub(super) const PASSED: OFlags = OFlags::ACCMODE
    .union(OFlags::APPEND)
    .union(OFlags::DIRECT)
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOATIME)
    .union(OFlags::NONBLOCK)
    .union(OFlags::SYNC)
    .union(OFlags::TRUNC);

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
        match open_or_create(call, target, flags, mode)? {
            (fd, Some(file)) => {
                return Ok(Reply::Created {
                    fd,
                    close_on_exec,
                    file,
                });
            }
            (fd, None) => fd,
        }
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
pub(super) fn wanted(flags: OFlags) -> Rights {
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

pub(super) fn open_existing(call: &Call, mut object: Object, flags: OFlags) -> Result<OwnedFd> {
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
    if flags.contains(OFlags::TRUNC) && object.stat.st_size > 0 {
        call.require_room()?;
    }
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
