//! Starting a command's process, in a session of its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsStr, OsString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use ancho_sys::signal::SignalSet;
use ancho_sys::{Errno, process};
use rustix::io::FdFlags;
use rustix::process::{Pid, WaitOptions};
use rustix::pty::{self, OpenptFlags};
use rustix::stdio;
use rustix::termios::{self, InputModes, OptionalActions, OutputModes, Winsize};

use super::{errno_of, fork, last_errno, transfer};
use crate::wire::{Job, Step, Stream, Task, Terminal};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// The size of the stack on which a child runs until `execve`, in units of 16 bytes.
const STACK: usize = 4096;

type Failed = (Step, Errno);

/// Starts `job`, and returns its process and the master of its pty.
pub(super) fn start(job: &Job, pipes: Vec<OwnedFd>) -> Result<(Pid, Option<OwnedFd>), Failed> {
    let failed = |errno| (Step::Process, errno);
    let pty = job.terminal.map(open_pty).transpose().map_err(failed)?;
    let (master, terminal) = pty.unzip();
    let mut pipes = pipes.iter().map(AsFd::as_fd);
    let mut setup = Setup {
        streams: [None; 3],
        terminal: terminal.as_ref().map(AsFd::as_fd),
        directory: job.directory.as_ref().map(c_string).transpose()?,
    };
    for (number, stream) in job.streams.iter().enumerate() {
        setup.streams[number] = match stream {
            Stream::Closed => None,
            // Each of the worker's own streams is `/dev/null`, and the child has not replaced it yet.
            Stream::Null => Some(standard(number)),
            Stream::Pipe => pipes.next(),
            Stream::Terminal => setup.terminal,
            Stream::Output => setup.streams[1],
        };
    }
    let pid = match &job.task {
        Task::Execute(arguments) => execute(job, arguments, &setup)?,
        // SAFETY: a worker has one thread.
        task => match unsafe { fork() }.map_err(failed)? {
            Some(pid) => pid,
            None => {
                let entered = setup.enter().map_err(|(_, errno)| errno);
                let done = entered.and_then(|()| transfer::run(task).map_err(|it| errno_of(&it)));
                process::exit(done.map_or_else(Errno::raw_os_error, |()| 0))
            }
        },
    };
    Ok((pid, master))
}

fn standard(number: usize) -> BorrowedFd<'static> {
    [stdio::stdin(), stdio::stdout(), stdio::stderr()][number]
}

/// A pty of the sandbox's own: its master, and its terminal.
fn open_pty(wanted: Terminal) -> Result<(OwnedFd, OwnedFd), Errno> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
    let mut modes = termios::tcgetattr(&terminal)?;
    modes.input_modes |= InputModes::IUTF8;
    modes
        .output_modes
        .set(OutputModes::OPOST, wanted.processes_output);
    termios::tcsetattr(&terminal, OptionalActions::Now, &modes)?;
    let size = Winsize {
        ws_row: wanted.rows,
        ws_col: wanted.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    termios::tcsetwinsize(&terminal, size)?;
    Ok((master, terminal))
}

/// What a child does to itself.
struct Setup<'a> {
    streams: [Option<BorrowedFd<'a>>; 3],
    terminal: Option<BorrowedFd<'a>>,
    directory: Option<CString>,
}

impl Setup<'_> {
    /// Does not allocate.
    fn enter(&self) -> Result<(), Failed> {
        let failed = |errno| (Step::Process, errno);
        rustix::process::setsid().map_err(failed)?;
        if let Some(terminal) = self.terminal {
            rustix::process::ioctl_tiocsctty(terminal).map_err(failed)?;
        }
        for (number, stream) in self.streams.into_iter().enumerate() {
            let replace = [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr][number];
            let close_at_exec = || rustix::io::fcntl_setfd(standard(number), FdFlags::CLOEXEC);
            stream.map_or_else(close_at_exec, replace).map_err(failed)?;
        }
        if let Some(directory) = &self.directory {
            rustix::process::chdir(directory).map_err(|errno| (Step::Directory, errno))?;
        }
        Ok(())
    }
}

/// What a child that shares the worker's memory needs, and where it says why it failed.
struct Execution<'a> {
    setup: &'a Setup<'a>,
    /// The files to try, in order.
    candidates: Vec<CString>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    failure: Option<Failed>,
}

/// Starts a program as `vfork` would. Unlike `posix_spawn`, this can give it a terminal, search its
/// own `PATH`, and tell a missing directory from a missing program.
fn execute(job: &Job, arguments: &[OsString], setup: &Setup<'_>) -> Result<Pid, Failed> {
    let mut variables = BTreeMap::new();
    if !job.clears_environment {
        variables.extend(std::env::vars_os());
    }
    variables.extend(job.variables.iter().cloned());
    let program = arguments.first().filter(|name| !name.is_empty());
    let program = program.ok_or((Step::Execute, Errno::NOENT))?;
    let candidates = if program.as_bytes().contains(&b'/') {
        vec![c_string(program)?]
    } else {
        let path = variables.get(OsStr::new("PATH")).map(OsString::as_os_str);
        let folders = std::env::split_paths(path.unwrap_or(DEFAULT_PATH.as_ref()));
        c_strings(folders.map(|folder| folder.join(program)))?
    };
    let entries = variables
        .iter()
        .map(|(name, value)| [&**name, value].join(OsStr::new("=")));
    let (arguments, environment) = (c_strings(arguments.iter())?, c_strings(entries)?);
    let mut execution = Execution {
        setup,
        candidates,
        arguments: pointers(&arguments),
        environment: pointers(&environment),
        failure: None,
    };
    let mut stack = [MaybeUninit::<u128>::uninit(); STACK];
    let top = stack.as_mut_ptr_range().end.cast();
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: this process has one thread and no signal handler, and sleeps until the child has
    // executed or exited. Until then the child alone uses `stack` and `execution`.
    let pid = unsafe { libc::clone(child, top, flags, (&raw mut execution).cast()) };
    let pid = Pid::from_raw(pid.max(0)).ok_or_else(|| (Step::Process, last_errno()))?;
    match execution.failure {
        None => Ok(pid),
        Some(failure) => {
            let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
            Err(failure)
        }
    }
}

extern "C" fn child(execution: *mut c_void) -> c_int {
    // SAFETY: `execute` passed this, and sleeps.
    let execution = unsafe { &mut *execution.cast::<Execution<'_>>() };
    let Err(failure) = execution.run();
    execution.failure = Some(failure);
    process::exit(127)
}

impl Execution<'_> {
    fn run(&self) -> Result<Infallible, Failed> {
        self.setup.enter()?;
        SignalSet::default().set_mask();
        let mut cause = Errno::NOENT;
        for file in &self.candidates {
            let (arguments, environment) = (self.arguments.as_ptr(), self.environment.as_ptr());
            // SAFETY: both lists end with a null, and their strings outlive this value.
            unsafe { libc::execve(file.as_ptr(), arguments, environment) };
            match last_errno() {
                Errno::NOENT | Errno::NOTDIR => {}
                Errno::ACCESS => cause = Errno::ACCESS,
                errno => return Err((Step::Execute, errno)),
            }
        }
        Err((Step::Execute, cause))
    }
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Failed> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| (Step::Execute, Errno::INVAL))
}

fn c_strings(texts: impl Iterator<Item: AsRef<OsStr>>) -> Result<Vec<CString>, Failed> {
    texts.map(c_string).collect()
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr());
    pointers.chain([std::ptr::null()]).collect()
}
