//! Forking, changing identity, and starting programs.

use std::os::fd::OwnedFd;

use ancho_sys::Sysno;
use rustix::fs::{self, AtFlags, OFlags};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::caller::{Process, Resources};
use super::procfs::{Procfs, link_to};
use super::verdict::Change;
use super::{Caller, Verdict, loader};
use crate::sys::file;
use crate::{ECAPMODE, ENOTCAPABLE, Errno, Rights};

/// Lets the kernel make the call while no other thread's call is decided.
pub(crate) fn alone(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if caller.threaded {
        return Ok(Verdict::Change(Change::Alone));
    }
    Ok(Verdict::Proceed)
}

/// A filter of the program's own may kill it for the calls that install a guard. So every guard
/// that can be installed in advance is, and after that none unless the program limits a descriptor.
pub(crate) fn add_filter(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let installs =
        caller.call == Sysno::prctl || caller.args[0] as u32 == libc::SECCOMP_SET_MODE_FILTER;
    if installs && !std::mem::take(&mut caller.notes.is_entering) {
        let table = &mut caller.process.table;
        table.want_everywhere(Rights::all());
        if table.wants_guards() {
            table.install_guards(&caller.remote);
        }
        table.cannot_guard = true;
    }
    alone(caller)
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
        caller.notes.program = Some(check_program(&caller.resources.procfs, &program)?);
    }
    Ok(Verdict::Proceed)
}

/// The device and inode of a file that capability mode may run.
fn check_program(procfs: &Procfs, program: &OwnedFd) -> Result<(u64, u64), Errno> {
    let stat = rustix::fs::fstat(program)?;
    if stat.st_mode & libc::S_IFMT != libc::S_IFREG {
        return Err(Errno::ACCESS);
    }
    // Anything else names its interpreter by a path. The descriptor may not be open for reading.
    let reopen = || procfs.open(&link_to(program), OFlags::RDONLY | OFlags::NONBLOCK);
    if !loader::is_elf(program) && !loader::is_elf(&reopen()?) {
        return Err(ECAPMODE);
    }
    Ok((stat.st_dev, stat.st_ino))
}

/// Brings what is known of a process up to date. If this fails the new program must not run.
pub(super) fn after_exec(
    resources: &Resources,
    pid: i32,
    process: &mut Process,
    program: Option<(u64, u64)>,
) -> Result<(), Errno> {
    for number in process.table.numbers(0..=i32::MAX) {
        if is_closed(&resources.procfs, pid, number) {
            process.table.set(number, None);
        }
    }
    process.unexecutable = Default::default();
    process.kept_socket = None;
    process.kept_copies.clear();
    // An ordinary user loses its capabilities here.
    process.changed_identity |= !rustix::process::geteuid().is_root()
        && !rustix::thread::capabilities(None)?.effective.is_empty();
    if process.sandboxed {
        let started = resources.procfs.stat(&format!("{pid}/exe"))?;
        if program != Some((started.st_dev, started.st_ino)) {
            return Err(ECAPMODE);
        }
        process.loader = loader::find(resources, pid)?;
    }
    Ok(())
}

/// In doubt, the limit stays.
fn is_closed(procfs: &Procfs, pid: i32, number: i32) -> bool {
    let take = |pidfd| pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty());
    match (file::open_pidfd(pid, pid).and_then(take), procfs.folder()) {
        (Err(Errno::BADF), _) => true,
        (Err(_), Ok(proc)) => {
            let link = fs::statat(
                proc,
                format!("{pid}/fd/{number}"),
                AtFlags::SYMLINK_NOFOLLOW,
            );
            link.err() == Some(Errno::NOENT) && procfs.stat(&format!("{pid}/fd")).is_ok()
        }
        _ => false,
    }
}
