//! Executing a program, which only the caller can do.
//!
//! Where the kernel would find the same file, it goes on with the call, and Landlock refuses what
//! the policy refuses. Elsewhere the caller is handed the file to execute. Where Landlock is
//! looser than the policy, the new image is checked before its first instruction.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{Access, AtFlags, FileType, Mode, OFlags, ResolveFlags};

use crate::call::{Call, Reply};
use crate::files::{Identity, Object, Shebang, Target, own_path, reopen};
use crate::hooks::Operand;
use crate::intercept::Execution;
use crate::{Result, Traps};

/// The kernel's limit on interpreters that are scripts themselves.
const MOST_INTERPRETERS: usize = 5;
/// More pointers than these exceed the kernel's limit on arguments.
const MOST_ARGUMENTS: usize = 1 << 20;
/// `AT_EXECVE_CHECK`, with which an interpreter asks whether a script could be executed.
const CHECK: AtFlags = AtFlags::from_bits_retain(0x1_0000);

pub(crate) fn execveat(call: &Call) -> Result<Reply> {
    let target = call.path_at(0, 1)?.with_flags(call.flags(4), CHECK)?;
    if call.flags(4) & CHECK.bits() != 0 {
        return executable(call, &target).map(|_| Reply::DONE);
    }
    execve(call, target, call.args[2], call.args[3])
}

pub(crate) fn execve(call: &Call, mut target: Target, argv: u64, envp: u64) -> Result<Reply> {
    let mut prefix: Vec<Vec<u8>> = Vec::new();
    let mut kernel_agrees = true;
    for _ in 0..=MOST_INTERPRETERS {
        let file = executable(call, &target)?;
        call.check(Operand::Program {
            path: &file.path,
            file: file.identity(),
            prefix: &prefix,
            argv,
        })?;
        kernel_agrees &= kernel_finds(call, &target) == Ok(file.identity());
        let open = reopen(&file.fd, OFlags::RDONLY).ok();
        if let Some(Shebang {
            interpreter,
            argument,
        }) = open.as_ref().and_then(Shebang::read)
        {
            if prefix.is_empty() {
                prefix.push(script_name(&target));
            }
            prefix.splice(..0, [interpreter.clone()].into_iter().chain(argument));
            target = Target::new(libc::AT_FDCWD, interpreter);
        } else if !kernel_agrees {
            let image = open
                .filter(|_| file.rights.contains(Rights::READ))
                .unwrap_or(file.fd);
            let arguments = if prefix.is_empty() {
                Vec::new()
            } else {
                read_pointers(call, argv)?
            };
            return Ok(Reply::Execute(Execution::Instead {
                image,
                prefix,
                arguments,
                argv,
                envp,
            }));
        } else if call.agent.setup.table.needs().contains(Traps::IMAGE) {
            return Ok(Reply::Execute(Execution::AsAsked));
        } else {
            return Ok(Reply::Continue);
        }
    }
    Err(Errno::LOOP)
}

fn executable(call: &Call, target: &Target) -> Result<Object> {
    let file = call.resolve(target, Rights::EXEC)?;
    match file.kind() {
        FileType::RegularFile => {
            rustix::fs::access(own_path(&file.fd), Access::EXEC_OK).map(|()| file)
        }
        FileType::Symlink => Err(Errno::LOOP),
        _ => Err(Errno::ACCESS),
    }
}

/// What the caller's own lookup of `target` would find.
fn kernel_finds(call: &Call, target: &Target) -> Result<Identity> {
    let (path, flags) = (
        OsStr::from_bytes(&target.path),
        OFlags::PATH | OFlags::CLOEXEC,
    );
    let open = |start, resolve| {
        rustix::fs::openat2(
            start,
            path,
            flags,
            Mode::empty(),
            resolve | ResolveFlags::NO_MAGICLINKS,
        )
    };
    let fd = match (
        target.path.first(),
        call.agent.view.as_ref().filter(|_| call.agent.is_in_view),
    ) {
        (None, _) => call.pin(target.start),
        (Some(b'/'), Some(view)) => open(view.as_fd(), ResolveFlags::IN_ROOT),
        (Some(b'/'), None) => open(rustix::fs::CWD, ResolveFlags::empty()),
        (Some(_), _) => open(call.pin(target.start)?.as_fd(), ResolveFlags::empty()),
    }?;
    rustix::fs::fstat(fd).map(|stat| Identity::from(&stat))
}

/// The name by which an interpreter is told of its script.
fn script_name(target: &Target) -> Vec<u8> {
    if target.start == libc::AT_FDCWD || target.path.starts_with(b"/") {
        return target.path.clone();
    }
    let slash = if target.path.is_empty() { "" } else { "/" };
    [
        format!("/dev/fd/{}{slash}", target.start).as_bytes(),
        &target.path,
    ]
    .concat()
}

/// The pointers of the null-terminated array at `address`, such as `argv`.
pub fn read_pointers(call: &Call, mut address: u64) -> Result<Vec<u64>> {
    let mut pointers = Vec::new();
    while address != 0 && pointers.len() < MOST_ARGUMENTS {
        match call.read_words(address)? {
            [0] => return Ok(pointers),
            [pointer] => pointers.push(pointer),
        }
        address = address.wrapping_add(8);
    }
    if address == 0 {
        Ok(pointers)
    } else {
        Err(Errno::TOOBIG)
    }
}

impl Call<'_> {
    /// Checks that the sandbox may execute all that the kernel has mapped into the stopped
    /// `process`: its program, and the loader that the program named.
    pub(crate) fn check_image(&self, process: i32) -> Result<()> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let program = self.identify(rustix::fs::open(
            format!("/proc/{process}/exe"),
            flags,
            Mode::empty(),
        )?)?;
        self.require(&program.path, program.rights, Rights::EXEC)?;
        let maps = std::fs::read(format!("/proc/{process}/maps")).map_err(|_| Errno::SRCH)?;
        let paths = maps
            .split(|byte| *byte == b'\n')
            .filter_map(|line| Some(&line[line.iter().position(|byte| *byte == b'/')?..]));
        let mut paths: Vec<&[u8]> = paths.collect();
        paths.dedup();
        paths.into_iter().try_for_each(|path| {
            let path = self.inside(path.strip_suffix(b" (deleted)").unwrap_or(path).to_vec());
            match path == program.path {
                true => Ok(()),
                false => self.require(&path, self.place(&path).rights(), Rights::EXEC),
            }
        })
    }
}
