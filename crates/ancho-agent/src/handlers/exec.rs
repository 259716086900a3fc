//! Executing a program, which only the caller can do.
//!
//! Where the kernel would find the same file, it goes on with the call, and Landlock refuses what
//! the policy refuses. Elsewhere the caller is handed the file to execute. Where Landlock is
//! looser than the policy, the new image is checked before its first instruction.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Access, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags};

use crate::call::{Call, Reply};
use crate::files::{Checked, Files, Identity, REMOVED, Shebang, Target, reopen};
use crate::hooks::Operand;
use crate::intercept::Execution;
use crate::{Result, Traps};

/// The kernel's limit on interpreters that are scripts themselves.
const MOST_INTERPRETERS: usize = 5;
/// More pointers than these exceed the kernel's limit on arguments.
const MOST_ARGUMENTS: usize = 1 << 20;
/// `AT_EXECVE_CHECK`, with which an interpreter asks whether a script could be executed.
const CHECK: AtFlags = AtFlags::from_bits_retain(0x1_0000);

pub(crate) fn execveat(files: &Files) -> Result<Reply> {
    let caller = files.caller();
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
        files.check(Operand::Program {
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
                _ => read_pointers(files.caller(), argv)?,
            };
            return Ok(Reply::Execute(Execution::Instead {
                image: open.unwrap_or_else(|| file.into_fd()),
                prefix,
                arguments,
                argv,
                envp,
            }));
        } else if files.agent.setup.table.needs().contains(Traps::IMAGE) {
            return Ok(Reply::Execute(Execution::AsAsked));
        } else {
            return Ok(Reply::Continue);
        }
    }
    Err(Errno::LOOP)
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
    let view = files.agent.view.as_ref().filter(|_| files.agent.is_in_view);
    let fd = match (target.path.first(), view) {
        (None, _) => files.pin(target.start),
        (Some(b'/'), Some(view)) => open(view.as_fd(), ResolveFlags::IN_ROOT),
        (Some(b'/'), None) => open(CWD, ResolveFlags::empty()),
        (Some(_), _) => open(files.pin(target.start)?.as_fd(), ResolveFlags::empty()),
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

/// Copies an array of pointers, such as `argv`, from the caller, without the null that ends it.
pub fn read_pointers(call: &Call, address: u64) -> Result<Vec<u64>> {
    let mut pointers = Vec::new();
    if address == 0 {
        return Ok(pointers);
    }
    for offset in (0..).step_by(8).take(MOST_ARGUMENTS) {
        match call.read_words(address.wrapping_add(offset))? {
            [0] => return Ok(pointers),
            [pointer] => pointers.push(pointer),
        }
    }
    Err(Errno::TOOBIG)
}

impl Files<'_> {
    /// Checks that the sandbox may execute all that the kernel has mapped into the stopped
    /// `process`: its program, and the loader that the program named.
    pub(crate) fn check_image(&self, process: i32) -> Result<()> {
        let link = PathBuf::from(format!("/proc/{process}/exe"));
        let fd = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let program = self.identify_behind(&link, fd)?.require(Rights::EXEC)?;
        let maps = std::fs::read(format!("/proc/{process}/maps")).map_err(|_| Errno::SRCH)?;
        for line in maps.split(|byte| *byte == b'\n') {
            let Some(start) = line.iter().position(|byte| *byte == b'/') else {
                continue;
            };
            let real = &line.strip_suffix(REMOVED).unwrap_or(line)[start..];
            let path = self.name_of_program(OsStr::from_bytes(real).as_ref());
            if path != program.path {
                self.require(&path, self.place(&path).rights(), Rights::EXEC)?;
            }
        }
        Ok(())
    }
}
