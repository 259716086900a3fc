//! Why a launch failed: as a process that cannot allocate says it, and in words.

use std::ffi::OsStr;

use ancho_policy::Engine;
use ancho_sys::Errno;
use serde::{Deserialize, Serialize};

use crate::text::{describe, shown};
use crate::{Error, ErrorKind};

/// The part of a run that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Making the keeper, with its namespaces, or the program's process.
    Process,
    /// Building the view.
    View,
    /// Entering the working directory.
    Directory,
    /// Setting resource limits and joining a cgroup.
    Limit,
    /// Dropping capabilities and entering Landlock.
    Confine,
    /// Installing the filter.
    Filter,
    /// Starting to trace the program.
    Trace,
    /// Arranging the descriptors.
    Descriptors,
    /// Executing the program.
    Execute,
    /// Mounting a protected directory anew.
    Guard,
}

/// Why the program did not run, or was ended. `EPIPE` at [`Stage::Process`] means that the keeper
/// was killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    stage: Stage,
    errno: i32,
}

impl Stage {
    /// Makes a failure at this stage out of an error number.
    pub fn failed(self) -> impl Fn(Errno) -> Failure {
        move |errno| Failure {
            stage: self,
            errno: errno.raw_os_error(),
        }
    }
}

/// A call that names no stage of its own is part of making the processes.
impl From<Errno> for Failure {
    fn from(errno: Errno) -> Failure {
        Stage::Process.failed()(errno)
    }
}

impl Failure {
    /// The error for a run of `program`. `asked` is the engine that its policy names.
    pub fn explain(self, asked: Option<Engine>, program: &OsStr) -> Error {
        Error {
            stage: Some(self.stage),
            ..words(self, asked, program)
        }
    }
}

fn words(failure: Failure, asked: Option<Engine>, program: &OsStr) -> Error {
    let errno = Errno::from_raw_os_error(failure.errno);
    match (failure.stage, errno) {
        (Stage::Process, Errno::PIPE) => Error::refused("the run was ended: the process that kept it was killed"),
        (Stage::Guard, _) => Error::cannot("keep a protected directory read-only after it was replaced, so the run was ended", errno),
        (Stage::View, Errno::NOENT) if asked == Some(Engine::View) => Error::cannot("build the view", errno)
            .with_help("a path that it needs was removed as ancho started, or is a bind mount of a deleted file; run again, or leave out --engine"),
        (Stage::Process | Stage::View, _) if asked == Some(Engine::View) => Error::cannot("build the view engine's namespaces", errno)
            .with_help("this host restricts user namespaces or mounts; leave out --engine, and the agent engine keeps the same promise"),
        (Stage::Process | Stage::View, _) => Error::cannot("start the program's process", errno),
        (Stage::Directory, _) => Error::cannot("enter the working directory", errno),
        (Stage::Limit, _) => Error::cannot("put the program under its limits", errno),
        (Stage::Confine, Errno::TOOBIG) => Error::refused("cannot confine the program: 16 Landlock layers are stacked already"),
        (Stage::Confine, _) => Error::cannot("confine the program with Landlock", errno),
        (Stage::Filter, Errno::BUSY) => Error::refused("cannot intercept the program's calls: a seccomp listener is already installed above ancho")
            .with_help("leave out --intercept notify, and ancho uses ptrace instead"),
        (Stage::Filter, _) => Error::cannot("install the seccomp filter", errno).with_help("ancho needs Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER"),
        (Stage::Trace, _) => Error::cannot("trace the program with ptrace", errno).with_help(ptrace_help()),
        (Stage::Descriptors, _) => Error::cannot("pass the program its descriptors", errno),
        (Stage::Execute, _) => {
            let help = match errno {
                Errno::NOEXEC => "a script needs a #! line as its very first bytes, with no byte-order mark",
                Errno::NOENT => "the loader or interpreter that it names is missing",
                _ => "check that no --deny or --grant covers it or its interpreter",
            };
            Error::new(ErrorKind::NotExecutable, format!("cannot run {}: {}", shown(program), describe(errno))).with_help(help)
        }
    }
}

fn ptrace_help() -> String {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        scope @ ("2" | "3") => format!("kernel.yama.ptrace_scope is {scope}, and ancho needs 0 or 1 to trace its own children"),
        _ => "a seccomp filter or a security module of this host forbids ptrace, or a tracer already follows ancho's children".to_owned(),
    }
}
