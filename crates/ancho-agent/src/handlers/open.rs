//! Opening files.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::LazyLock;

use ancho_policy::Rights;
use ancho_sys::Errno;
use ancho_sys::file::REGULAR;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::create::{create_unnamed, open_or_create};
use crate::call::{Call, Reply};
use crate::files::{Object, Target, reopen};
use crate::hooks::Event;
use crate::{Result, Status};

/// `O_TMPFILE` without the `O_DIRECTORY` that is part of it.
const UNNAMED: OFlags = OFlags::TMPFILE.difference(OFlags::DIRECTORY);
/// The flags that the agent passes on. `open` ignores unknown ones.
pub(super) const PASSED: OFlags = OFlags::ACCMODE
    .union(OFlags::APPEND)
    .union(OFlags::DIRECT)
    .union(OFlags::DIRECTORY)
    .union(OFlags::NOATIME)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::SYNC)
    .union(OFlags::TRUNC);

/// The error of [`REGULAR`] for a file that is not.
const WRONG_TYPE: Errno = Errno::from_raw_os_error(134);

/// What an open asks for, besides its file.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub(super) flags: OFlags,
    pub(super) mode: Mode,
    only_regular: bool,
}

impl Opening {
    pub(super) fn new(flags: u32, mode: Mode) -> Opening {
        Opening {
            flags: OFlags::from_bits_retain(flags),
            mode,
            only_regular: false,
        }
    }

    pub(super) fn closes_on_exec(self) -> bool {
        self.flags.contains(OFlags::CLOEXEC)
    }

    fn reply(self, fd: OwnedFd) -> Reply {
        let close_on_exec = self.closes_on_exec();
        Reply::Descriptor { fd, close_on_exec }
    }
}

/// The three words of the caller's `struct open_how`.
fn read_how(call: &Call) -> Result<[u64; 3]> {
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
    Ok([0, 1, 2].map(|word| u64::from_ne_bytes(how.as_chunks().0[word])))
}

pub(crate) fn openat2(call: &Call) -> Result<Reply> {
    let how @ [flags, mode, resolve] = read_how(call)?;
    let resolve = ResolveFlags::from_bits_retain(resolve);
    let known = u32::try_from(flags & !REGULAR).map_err(|_| Errno::INVAL)?;
    // With `O_EMPTYPATH`, which the agent lacks, the kernel's error would be `EBADF`.
    match ancho_sys::file::judge_open_how(how) {
        Errno::NOENT if resolve.bits() < ResolveFlags::CACHED.bits() => {}
        Errno::NOENT | Errno::AGAIN if resolve.contains(ResolveFlags::CACHED) => {
            return Err(Errno::AGAIN);
        }
        _ => return Err(Errno::INVAL),
    }
    let opening = Opening {
        only_regular: flags & REGULAR != 0,
        ..Opening::new(known, Mode::from_raw_mode(mode as u32))
    };
    open_as(call, call.path_at(0, 1)?.resolving(resolve), opening)
}

pub(crate) fn open(call: &Call, target: Target, flags: u32, mode: Mode) -> Result<Reply> {
    open_as(call, target, Opening::new(flags, mode))
}

fn open_as(call: &Call, target: Target, opening: Opening) -> Result<Reply> {
    let Opening { flags, mode, .. } = opening;
    call.note(|| Event::Opening(flags, mode, wanted(flags)));
    let target = target.following(!flags.contains(OFlags::NOFOLLOW));
    if flags.contains(OFlags::PATH) {
        open_path(call, &target, flags)
    } else if flags.contains(UNNAMED) {
        create_unnamed(call, &target, flags, mode).map(|fd| opening.reply(fd))
    } else if flags.contains(OFlags::CREATE) {
        open_or_create(call, target, opening)
    } else if flags.intersects(OFlags::ACCMODE | OFlags::TRUNC) || opening.only_regular {
        open_existing(call, call.find(&target, wanted(flags))?, opening)
    } else {
        let target = target.opening(flags & PASSED);
        open_existing(call, call.find(&target, Rights::READ)?, opening)
    }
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
    if call.place(&object.path).is_denied()
        || !object
            .rights
            .intersects(Rights::STAT | Rights::READ | Rights::LOOKUP)
    {
        return Err(call.refuse(&object.path, Rights::READ, Errno::ACCESS));
    }
    // A directory that may be read serves as well when it is open, which takes no stop.
    if object.is_directory()
        && object.rights.contains(Rights::CONTENTS)
        && !can_be_stopped(call)?
        && let Ok(fd) = reopen(&object.fd, OFlags::RDONLY)
    {
        return Ok(Reply::Descriptor { fd, close_on_exec });
    }
    Ok(Reply::Descriptor {
        fd: reopen(&object.fd, OFlags::PATH | flags & OFlags::DIRECTORY)?,
        close_on_exec,
    })
}

/// Whether the caller can be made to receive an `O_PATH` descriptor. It cannot if it has a tracer
/// of its own, and a rule or a filter of its own may refuse the calls that this takes.
fn can_be_stopped(call: &Call) -> Result<bool> {
    static OWN_FILTERS: LazyLock<u32> = LazyLock::new(|| {
        let own = Status::of(rustix::thread::gettid().as_raw_pid());
        own.ok()
            .and_then(|own| own.number("Seccomp_filters"))
            .unwrap_or(0)
    });
    let table = &call.agent.setup.table;
    if table.is_traced() {
        return Ok(true);
    }
    let status = call.status()?;
    Ok(!table.has_rules()
        && call.is_traced()
        && status.number("Seccomp_filters") == Some(*OWN_FILTERS + 1))
}

pub(super) fn open_existing(call: &Call, object: Object, opening: Opening) -> Result<Reply> {
    if opening.only_regular && object.kind() != FileType::RegularFile {
        return Err(WRONG_TYPE);
    }
    let may_control = !opening.flags.contains(OFlags::NOCTTY) && object.may_become_controlling();
    let fd = open_object(call, object, opening.flags & PASSED)?;
    let close_on_exec = opening.closes_on_exec();
    if may_control && rustix::termios::isatty(&fd) && call.leads_session()? {
        return Ok(Reply::Terminal { fd, close_on_exec });
    }
    Ok(opening.reply(fd))
}

fn open_object(call: &Call, mut object: Object, mut flags: OFlags) -> Result<OwnedFd> {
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
        call.prepare_listing(&object)?;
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
                // Another process holds a lease, and has been asked to give it up.
                Err(Errno::AGAIN) if blocks => Err(Errno::AGAIN),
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
