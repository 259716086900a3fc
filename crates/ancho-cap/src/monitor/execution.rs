//! Forking, changing identity, and starting programs.

use std::os::fd::OwnedFd;

use ancho_sys::Sysno;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::caller::Process;
use super::host::Host;
use super::lane::Stage;
use super::verdict::Change;
use super::{Caller, Verdict, loader};
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Rights};

pub(crate) fn alone(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    Ok(if caller.threaded {
        Verdict::Change(Change::Alone)
    } else {
        Verdict::Proceed
    })
}

pub(crate) fn change_identity(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    caller.process.changed_identity = true;
    Ok(Verdict::Proceed)
}

/// In capability mode only `fexecve` works. Its path could still be changed by another thread, so
/// [`after_exec`] checks what was started before that runs.
pub(crate) fn execute(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if caller.call == Sysno::execve || !caller.is_confined(0) {
        return Ok(Verdict::Proceed);
    }
    if caller.int(0) == libc::AT_FDCWD {
        return Err(ECAPMODE);
    }
    if !caller.string(1)?.is_empty() {
        return Err(ENOTCAPABLE);
    }
    caller.require(0, Rights::FEXECVE | Rights::READ)?;
    if caller.process.sandboxed {
        let program = caller.reference(caller.int(0))?;
        caller.notes.program = Some(check_program(caller.host, &program)?);
    }
    Ok(Verdict::Proceed)
}

/// The device and inode of a file that capability mode may run.
pub(super) fn check_program(host: &Host, program: &OwnedFd) -> Result<(u64, u64), Errno> {
    let stat = rustix::fs::fstat(program)?;
    if stat.st_mode & libc::S_IFMT != libc::S_IFREG {
        return Err(Errno::ACCESS);
    }
    // Anything else names its interpreter by a path. The descriptor may not be open for reading.
    if !loader::is_elf(program) {
        let (own, name) = host.link_in(program)?;
        let content =
            rustix::fs::openat(own, name, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?;
        loader::is_elf(&content).then_some(()).ok_or(ECAPMODE)?;
    }
    Ok((stat.st_dev, stat.st_ino))
}

/// Brings what is known of a process up to date. If this fails the new program must not run.
pub(super) fn after_exec(
    host: &Host,
    pid: i32,
    process: &mut Process,
    program: Option<(u64, u64)>,
) -> Result<(), Errno> {
    for number in process.table.numbers(0..=i32::MAX) {
        if is_closed(host, pid, number) {
            process.table.set(number, None);
        }
    }
    process.unexecutable = Default::default();
    if process.stage == Stage::Starting {
        process.stage = Stage::Open;
    }
    // An ordinary user loses its capabilities here.
    process.changed_identity |= !rustix::process::geteuid().is_root()
        && !rustix::thread::capabilities(None)?.effective.is_empty();
    if process.sandboxed {
        let started = rustix::fs::statat(host.proc()?, format!("{pid}/exe"), AtFlags::empty())?;
        if program != Some((started.st_dev, started.st_ino)) {
            return Err(ECAPMODE);
        }
        process.loader = loader::find(host, pid)?;
    }
    Ok(())
}

/// In doubt, the limit stays.
fn is_closed(host: &Host, pid: i32, number: i32) -> bool {
    let by_name = |proc| {
        rustix::fs::statat(
            proc,
            format!("{pid}/fd/{number}"),
            AtFlags::SYMLINK_NOFOLLOW,
        )
        .err()
            == Some(Errno::NOENT)
            && rustix::fs::statat(proc, format!("{pid}/fd"), AtFlags::empty()).is_ok()
    };
    let by_handle = |pid| {
        rustix::process::pidfd_open(pid, PidfdFlags::empty()).and_then(|handle| {
            rustix::process::pidfd_getfd(handle, number, PidfdGetfdFlags::empty())
        })
    };
    match Pid::from_raw(pid).map(by_handle) {
        Some(Ok(_)) => false,
        Some(Err(Errno::BADF)) => true,
        _ => host.proc().is_ok_and(by_name),
    }
}
