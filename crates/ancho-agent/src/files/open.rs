//! Opening files.
//!
//! An open that is trapped takes one of four routes, by its flags alone: `O_PATH`, `O_TMPFILE`,
//! `O_CREAT`, or a lookup followed by a reopen of the file that was found.

use std::os::fd::{AsFd, OwnedFd};

use ancho_policy::Rights;
use ancho_sys::Errno;
use ancho_sys::file::REGULAR;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::pipe::{PipeFlags, SpliceFlags};

use super::limits::require_free_descriptor;
use crate::Result;
use crate::fs::{Entry, Files, Found, Target, memory_file, reopen};
use crate::hooks::Event;
use crate::reply::Reply;

/// `O_TMPFILE` without the `O_DIRECTORY` that is part of it.
const UNNAMED: OFlags = OFlags::TMPFILE.difference(OFlags::DIRECTORY);
/// The flags that the agent passes on. `open` ignores unknown ones.
const PASSED: OFlags = OFlags::ACCMODE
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
/// How often a name may turn out to be a dangling link, or to come and go, while it is created.
const MOST_ATTEMPTS: usize = 40;

/// What an open asks for, besides its file.
#[derive(Clone, Copy)]
struct Opening {
    flags: OFlags,
    mode: Mode,
    only_regular: bool,
}

impl Opening {
    fn new(flags: u32, mode: Mode) -> Opening {
        Opening {
            flags: OFlags::from_bits_retain(flags),
            mode,
            only_regular: false,
        }
    }

    fn reply(self, fd: OwnedFd) -> Reply {
        let close_on_exec = self.flags.contains(OFlags::CLOEXEC);
        Reply::Descriptor { fd, close_on_exec }
    }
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

/// The three words of the caller's `struct open_how`.
fn read_how(files: &Files) -> Result<[u64; 3]> {
    const KNOWN: usize = 24;
    const LARGEST: usize = 4096;
    let [_, _, address, size, ..] = files.caller.args;
    let mut how = match size as usize {
        ..KNOWN => return Err(Errno::INVAL),
        size @ KNOWN..=LARGEST => vec![0; size],
        _ => return Err(Errno::TOOBIG),
    };
    files.caller.read_into(address, &mut how)?;
    if how[KNOWN..].iter().any(|byte| *byte != 0) {
        return Err(Errno::TOOBIG);
    }
    Ok([0, 1, 2].map(|word| u64::from_ne_bytes(how.as_chunks().0[word])))
}

pub(crate) fn openat2(files: &Files) -> Result<Reply> {
    let how @ [flags, mode, resolve] = read_how(files)?;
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
    let mut opening = Opening::new(known, Mode::from_raw_mode(mode as u32));
    opening.only_regular = flags & REGULAR != 0;
    let mut target = files.path_at(0, 1)?;
    target.resolve = resolve;
    open_as(files, target, opening)
}

pub(crate) fn open(files: &Files, target: Target, flags: u32, mode: Mode) -> Result<Reply> {
    open_as(files, target, Opening::new(flags, mode))
}

fn open_as(files: &Files, target: Target, opening: Opening) -> Result<Reply> {
    let Opening { flags, mode, .. } = opening;
    files
        .audit
        .note(|| Event::Opening(flags, mode, wanted(flags)));
    let target = target.following(!flags.contains(OFlags::NOFOLLOW));
    if flags.contains(OFlags::PATH) {
        open_path(files, &target, flags)
    } else if flags.contains(UNNAMED) {
        open_unnamed(files, &target, opening)
    } else if flags.contains(OFlags::CREATE) {
        open_or_create(files, target, opening)
    } else {
        open_existing(files, files.find(&target, wanted(flags))?, opening)
    }
}

/// `TIOCGPTPEER`. It is decided as an open of the pty by its name would be.
pub(crate) fn open_pty_peer(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let master = caller.fetch(caller.int(0))?;
    if rustix::fs::fcntl_getfl(&master)?.contains(OFlags::PATH) {
        return Err(Errno::BADF);
    } else if !rustix::termios::isatty(&master) {
        return Err(Errno::NOTTY);
    }
    let peer = files.identify(&ancho_sys::file::pty_peer(master.as_fd())?)?;
    open_existing(files, peer, Opening::new(caller.flags(2), Mode::empty()))
}

fn open_path(files: &Files, target: &Target, flags: OFlags) -> Result<Reply> {
    let close_on_exec = flags.contains(OFlags::CLOEXEC);
    let mut file = files.find(target, Rights::STAT)?;
    if flags.contains(OFlags::DIRECTORY) {
        file = file.directory()?;
    }
    // The descriptor allows `fstat`, so it takes a right to see the file's metadata or content.
    let seeing = [Rights::STAT, Rights::READ, Rights::LOOKUP];
    let right = seeing.into_iter().find(|it| file.rights.contains(*it));
    let file = match right {
        Some(right) if !files.is_denied(&file) => file.require(right)?,
        _ => return Err(file.refuse(Rights::READ, Errno::ACCESS)),
    };
    // A directory that may be read serves as well when it is open, which takes no ptrace stop.
    if file.is_directory()
        && file.rights.contains(Rights::CONTENTS)
        && !files.caller.can_take_path_descriptor()?
        && let Ok(fd) = reopen(&file, files.mark(&file.path, OFlags::RDONLY))
    {
        return Ok(Reply::Descriptor { fd, close_on_exec });
    }
    // The lookup's own descriptor has `O_NOFOLLOW`, which a reopen cannot give.
    let fd = if files.mark(&file.path, flags).is_empty() {
        reopen(&file, flags & (OFlags::PATH | OFlags::DIRECTORY))?
    } else {
        file.into_fd()
    };
    Ok(Reply::Descriptor { fd, close_on_exec })
}

fn open_existing(files: &Files, file: Found<'_>, opening: Opening) -> Result<Reply> {
    let (caller, kind) = (files.caller, file.kind());
    let mut flags = opening.flags & PASSED;
    let rights = match kind {
        _ if opening.only_regular && !kind.is_file() => return Err(WRONG_TYPE),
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
    if rights == Rights::READ && files.is_masked(&file) {
        return Ok(opening.reply(memory_file("")?));
    }
    let file = file.require(rights)?;
    if let Some(draft) = files.draft(&file.path, flags)? {
        return Ok(opening.reply(draft));
    }
    if flags.contains(OFlags::TRUNC) && file.stat.st_size > 0 {
        require_free_descriptor(files.caller)?;
    }
    if kind.is_dir() {
        files.prepare_listing(&file)?;
    }
    if kind.is_dir() || kind.is_file() {
        flags |= files.mark(&file.path, flags);
    }
    let terminal = files.controlling_terminal(&file)?;
    let pinned = terminal.as_ref().map_or(file.as_fd(), AsFd::as_fd);

    // The agent never blocks in an open, since it could then not see the caller's signals.
    let blocks = !flags.contains(OFlags::NONBLOCK);
    let mut fd = caller.block_on(None, || match reopen(pinned, flags | OFlags::NONBLOCK) {
        Err(Errno::NXIO) if blocks && kind.is_fifo() => Err(Errno::AGAIN),
        // Another process holds a lease, and has been asked to give it up.
        Err(Errno::AGAIN) if blocks => Err(Errno::AGAIN),
        result => Ok(result),
    })??;
    if blocks {
        if kind.is_fifo() && !flags.intersects(OFlags::ACCMODE) && file.path.is_absolute() {
            wait_for_writer(files, &fd)?;
        }
        rustix::fs::fcntl_setfl(&fd, flags)?;
    }

    if kind.is_file() {
        fd = files.without_host_facts(&file.path, fd)?;
    } else if file.is_pty_factory() {
        files.adopt_pty(&fd)?;
    } else if !opening.flags.contains(OFlags::NOCTTY)
        && file.may_become_controlling()
        && rustix::termios::isatty(&fd)
    {
        let status = caller.status()?;
        if status.number::<i32>("NSsid") == status.number("Tgid") {
            let close_on_exec = opening.flags.contains(OFlags::CLOEXEC);
            return Ok(Reply::Terminal { fd, close_on_exec });
        }
    }
    Ok(opening.reply(fd))
}

/// Waits as opening a FIFO for reading does.
fn wait_for_writer(files: &Files, fifo: &OwnedFd) -> Result<()> {
    let (_reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let watched = Some((fifo.as_fd(), PollFlags::IN));
    files.caller.block_on(watched, || {
        // `tee` consumes nothing, and finds an end of file only while there is no writer.
        if rustix::pipe::tee(fifo, &writer, 1, SpliceFlags::NONBLOCK) != Ok(0) {
            return Ok(());
        }
        // A writer that has come and gone leaves a hang-up.
        let mut polled = [PollFd::new(fifo, PollFlags::IN)];
        match rustix::event::poll(&mut polled, Some(&Timespec::default()))? {
            0 => Err(Errno::AGAIN),
            _ => Ok(()),
        }
    })
}

fn open_or_create(files: &Files, mut target: Target, opening: Opening) -> Result<Reply> {
    let flags = opening.flags;
    if flags.contains(OFlags::DIRECTORY) {
        return Err(Errno::INVAL);
    }
    for _ in 0..MOST_ATTEMPTS {
        let entry = files.entry(&target, Rights::CREATE_FILE)?;
        if entry.has_trailing_slash && entry.has_name() {
            return Err(Errno::ISDIR);
        }
        // The directory of the ptys is a stand-in, which holds none of their names.
        if files.is_among_ptys(&entry.path) && !flags.contains(OFlags::EXCL) {
            return open_existing(files, files.find(&target, wanted(flags))?, opening);
        }
        match create(files, &entry, opening) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {}
            result => return Ok(opening.reply(result?)),
        }
        let mut existing = target.clone();
        existing.creates = true;
        match files.find(&existing, wanted(flags)) {
            Ok(file) if file.is_directory() => return Err(Errno::ISDIR),
            Ok(file) => return open_existing(files, file, opening),
            Err(Errno::NOENT) if !entry.place.is_visible() || entry.is_denied() => {
                return Err(entry.refuse(Rights::CREATE_FILE, Errno::ACCESS));
            }
            Err(Errno::NOENT) => {}
            Err(Errno::NOTDIR | Errno::LOOP) if leads_to_slash(files, target.clone()) => {
                return Err(Errno::ISDIR);
            }
            Err(errno) => return Err(errno),
        }
        // A dangling link is followed to the name that it gives.
        follow_last(files, &mut target)?;
    }
    Err(Errno::LOOP)
}

/// Creates `entry`, or fails with `EEXIST`. It never opens what is already there.
fn create(files: &Files, entry: &Entry<'_>, opening: Opening) -> Result<OwnedFd> {
    let Opening { flags, mode, .. } = opening;
    require_free_descriptor(files.caller)?;
    if let Some(temporary) = files.create_temporary(entry, flags, mode)? {
        return Ok(temporary);
    }
    let file = files.make(entry, Rights::CREATE_FILE, |new| {
        if !flags.contains(OFlags::EXCL) && entry.existing().is_ok() {
            return Err(Errno::EXIST);
        }
        let gained = files.gained(entry, Rights::CREATE_FILE);
        let gained = gained.map(|gained| gained.rights()).unwrap_or_default();
        files
            .audit
            .require(&entry.path, entry.place.rights() | gained, wanted(flags))?;
        let mark = files.mark(&entry.path, flags);
        let flags = flags & PASSED | OFlags::CREATE | OFlags::EXCL | mark;
        files.open_new(new.directory, new.name, flags, mode)
    })?;
    Ok(files.draft(&entry.path, flags)?.unwrap_or(file))
}

/// Replaces the last name of `target` with its text, if it is a link. Says whether it was.
fn follow_last(files: &Files, target: &mut Target) -> Result<bool> {
    let link = files.find(&target.clone().following(false), Rights::READ_SYMLINK);
    let Some(link) = link.ok().filter(|link| link.kind().is_symlink()) else {
        return Ok(false);
    };
    let text = files.follow_link(&link, true)?;
    let kept = match target.path.iter().rposition(|byte| *byte == b'/') {
        Some(slash) if !text.starts_with(b"/") => slash + 1,
        _ => 0,
    };
    target.path.splice(kept.., text);
    Ok(true)
}

/// Whether the links at the end of `target` lead to a name with a trailing slash, which the
/// kernel refuses to create before it looks at what is there.
fn leads_to_slash(files: &Files, mut target: Target) -> bool {
    for _ in 0..MOST_ATTEMPTS {
        if follow_last(files, &mut target) != Ok(true) {
            break;
        }
        if target.path.ends_with(b"/") {
            let entry = files.entry(&target, Rights::CREATE_FILE);
            return entry.is_ok_and(|entry| entry.has_name());
        }
    }
    false
}

fn open_unnamed(files: &Files, target: &Target, opening: Opening) -> Result<Reply> {
    let Opening { flags, mode, .. } = opening;
    if flags & (OFlags::CREATE | OFlags::DIRECTORY) != OFlags::DIRECTORY
        || !flags.intersects(OFlags::ACCMODE)
    {
        return Err(Errno::INVAL);
    }
    let directory = files.resolve(target, Rights::CREATE_FILE)?;
    let place = files.place(&directory.path);
    let created = place.created(Rights::CREATE_FILE);
    let rights = created.map(|created| created.rights()).unwrap_or_default();
    files
        .audit
        .require(&directory.path, rights, wanted(flags))?;
    let mark = files.mark(&directory.path, flags);
    let flags = flags & (PASSED | OFlags::TMPFILE | OFlags::EXCL) | mark;
    let file = files.open_new(&directory, ".".as_ref(), flags, mode)?;
    Ok(opening.reply(file))
}
