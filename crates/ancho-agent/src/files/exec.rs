//! Executing a program, which only the caller can do.
//!
//! Where the kernel would find the same file, it goes on with the call, and Landlock refuses what
//! the policy refuses. Elsewhere the caller is handed the file to execute. Where Landlock is
//! looser than the policy, the new image is checked before its first instruction.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ancho_formats::Shebang;
use ancho_plan::Traps;
use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};

use crate::fs::{Checked, Files, REMOVED, Target, reopen};
use crate::intercept::Execution;
use crate::reply::{Continue, Reply};
use crate::{Identity, Operand, Result};

/// The kernel's limit on interpreters that are scripts themselves.
const MOST_INTERPRETERS: usize = 5;
/// `AT_EXECVE_CHECK`, with which an interpreter asks whether a script could be executed.
const CHECK: AtFlags = AtFlags::from_bits_retain(0x1_0000);

pub(crate) fn execveat(files: &Files) -> Result<Reply> {
    let caller = files.caller;
    let target = files.path_at(0, 1)?.with_flags(caller.flags(4), CHECK)?;
    if caller.flags(4) & CHECK.bits() != 0 {
        return executable(files, &target).map(|_| Reply::DONE);
    }
    execve(files, target, caller.args[2], caller.args[3])
}

pub(crate) fn execve(files: &Files, mut target: Target, argv: u64, envp: u64) -> Result<Reply> {
    let mut prefix: Vec<Vec<u8>> = Vec::new();
    let mut kernel_agrees = true;
    for _ in 0..=MOST_INTERPRETERS {
        let file = executable(files, &target)?;
        files.audit.check(Operand::Program {
            path: &file.path,
            file: file.identity(),
            prefix: &prefix,
            argv,
        })?;
        kernel_agrees &= kernel_finds(files, &target) == Ok(file.identity());
        let open = reopen(&file, OFlags::RDONLY).ok();
        if let Some(line) = open.as_ref().and_then(Shebang::read) {
            if prefix.is_empty() {
                prefix.push(script_name(&target));
            }
            target = Target::new(libc::AT_FDCWD, line.interpreter.clone());
            prefix.splice(..0, [line.interpreter].into_iter().chain(line.argument));
        } else if !kernel_agrees {
            // The caller holds the descriptor for a moment, so it is open only if it may be read.
            let open = open.filter(|_| file.rights.contains(Rights::READ));
            let arguments = match prefix[..] {
                [] => Vec::new(),
                _ => files.caller.read_pointers(argv)?,
            };
            return Ok(Reply::Execute(Execution::Instead {
                image: open.unwrap_or_else(|| file.into_fd()),
                prefix,
                arguments,
                argv,
                envp,
            }));
        } else {
            return as_asked(files);
        }
    }
    Err(Errno::LOOP)
}

/// Ends a call whose own arguments led the kernel to the program, when the agent looked.
fn as_asked(files: &Files) -> Result<Reply> {
    let (interceptor, thread) = (&files.caller.interceptor, files.caller.thread);
    let traps = interceptor.table.traps();
    let has_denials = traps.contains(Traps::DENIED_IMAGE);
    if traps.contains(Traps::IMAGE) || has_denials && interceptor.tracer.traces(thread) {
        return Ok(Reply::Execute(Execution::AsAsked));
    } else if has_denials {
        files.require_no_denied_program()?;
    }
    Ok(Reply::Continue(Continue::LandlockDecides))
}

fn executable<'f>(files: &'f Files, target: &Target) -> Result<Checked<'f>> {
    let file = files.resolve(target, Rights::EXEC)?;
    match file.kind() {
        FileType::RegularFile => file.access(Access::EXEC_OK).map(|()| file),
        FileType::Symlink => Err(Errno::LOOP),
        _ => Err(Errno::ACCESS),
    }
}

/// What the caller's own lookup of `target` would find.
fn kernel_finds(files: &Files, target: &Target) -> Result<Identity> {
    let open = |start, scope| {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_MAGICLINKS);
        rustix::fs::openat2(start, &target.path, flags, Mode::empty(), resolve | scope)
    };
    let view = files
        .system
        .view
        .as_ref()
        .filter(|_| files.system.is_in_view);
    let fd = match (target.path.first(), view) {
        (None, _) => files.caller.pin(target.start),
        (Some(b'/'), Some(view)) => open(view.as_fd(), ResolveFlags::IN_ROOT),
        (Some(b'/'), None) => open(CWD, ResolveFlags::empty()),
        (Some(_), _) => open(
            files.caller.pin(target.start)?.as_fd(),
            ResolveFlags::empty(),
        ),
    }?;
    Ok(Identity::from(&rustix::fs::fstat(fd)?))
}

/// The name by which an interpreter is told of its script.
fn script_name(target: &Target) -> Vec<u8> {
    if target.start == libc::AT_FDCWD || target.path.starts_with(b"/") {
        return target.path.clone();
    }
    let slash = if target.path.is_empty() { "" } else { "/" };
    let start = format!("/dev/fd/{}{slash}", target.start);
    [start.as_bytes(), &target.path].concat()
}

/// Checks that the sandbox may execute all that the kernel has mapped into the stopped
/// `process`: its program, and the loader that the program named.
pub(crate) fn check_image(files: &Files, process: i32) -> Result<()> {
    let link = PathBuf::from(format!("/proc/{process}/exe"));
    let fd = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let program = files.identify_behind(&link, fd)?.require(Rights::EXEC)?;
    let maps = std::fs::read(format!("/proc/{process}/maps")).map_err(|_| Errno::SRCH)?;
    for line in maps.split(|byte| *byte == b'\n') {
        let Some(start) = line.iter().position(|byte| *byte == b'/') else {
            continue;
        };
        let real = &line.strip_suffix(REMOVED).unwrap_or(line)[start..];
        let path = files.name_of_program(OsStr::from_bytes(real).as_ref());
        if path != program.path {
            files
                .audit
                .require(&path, files.place(&path).rights(), Rights::EXEC)?;
        }
    }
    files.audit.check(Operand::NewImage(process))
}
