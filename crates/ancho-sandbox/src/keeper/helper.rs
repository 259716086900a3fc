//! Starting a helper: a process of ancho's own, with its own address space, that does one [`Job`].
//!
//! A launcher that is small and has one thread forks. In any other a forked child could find a lock
//! held, or keep a large heap alive, so it executes its own program again. A constructor there does
//! the job before `main` would run, so a program that uses this library needs nothing installed.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ancho_sys::channel::Channel;
use ancho_sys::landlock::{AccessFs, Ruleset};
use ancho_sys::signal::{Signal, SignalSet};
use ancho_sys::{Errno, process};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions};
use serde::{Deserialize, Serialize};

use super::{cleanup, main, wire};

/// Set in a program that is executed to be a helper, to the `clone` flags of its namespaces.
const VARIABLE: &str = "ANCHO_HELPER";
/// The most resident pages of a launcher that forks.
const MOST_PAGES_TO_FORK: u64 = 8192;

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    /// Keeps a sandbox. With the launcher's user and group, it is process 1 of a view.
    Keeper(Option<(u32, u32)>),
    /// Removes this directory once the launcher has ended.
    Janitor(OsString),
}

/// A child of the launcher, with every signal blocked. Dropping this waits for it.
#[derive(Debug)]
pub(super) struct Helper {
    pub(super) pid: Pid,
    pub(super) channel: Channel,
    pidfd: OwnedFd,
}

impl Helper {
    /// Starts a helper in the `namespaces` that these `clone` flags ask for. It inherits the calling
    /// thread's confinement, and outlives that thread.
    pub(super) fn start(job: &Job, namespaces: i32) -> Result<Helper, Errno> {
        let launcher = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
        let (channel, theirs) = Channel::pair()?;
        // The launcher's handlers must never run in the child.
        let mask = SignalSet::ALL.set_mask();
        let started = if may_fork() {
            // SAFETY: this process has one thread, and the child never returns from `serve`.
            match unsafe { process::fork(namespaces) } {
                // SAFETY: this is the child, and it leaves the launcher's values behind for good.
                Ok(None) => unsafe { serve(theirs) },
                Ok(Some(pid)) => Ok(pid),
                Err(errno) => Err(errno),
            }
        } else {
            execute(theirs, &channel, namespaces)
        };
        mask.set_mask();
        let pid = started?;
        let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        wire::send(&channel, job, &[launcher.as_fd()])?;
        Ok(Helper {
            pid,
            channel,
            pidfd,
        })
    }

    pub(super) fn signal(&self, signal: Signal) {
        let _ = rustix::process::pidfd_send_signal(&self.pidfd, signal);
    }

    pub(super) fn wait(&self) {
        let options = WaitIdOptions::EXITED | WaitIdOptions::from_bits_retain(libc::__WALL as u32);
        // Any other error means that it has been waited for already.
        let _ = rustix::io::retry_on_intr(|| {
            rustix::process::waitid(WaitId::PidFd(self.pidfd.as_fd()), options)
        });
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.wait();
    }
}

fn may_fork() -> bool {
    let stat = std::fs::read("/proc/self/stat").unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    let after_name = stat.rsplit(") ").next().unwrap_or_default();
    // Fields are numbered as in proc_pid_stat(5).
    let field = |number: usize| after_name.split(' ').nth(number - 3)?.parse::<u64>().ok();
    field(20) == Some(1) && field(24).is_some_and(|pages| pages <= MOST_PAGES_TO_FORK)
}

/// Executes this program again, with `theirs` as its standard input, and returns the helper's number.
fn execute(theirs: Channel, ours: &Channel, namespaces: i32) -> Result<Pid, Errno> {
    let mut command = std::process::Command::new("/proc/self/exe");
    command.arg0("ancho-helper").stdin(OwnedFd::from(theirs));
    command.env(VARIABLE, namespaces.to_string());
    if let Some(library) = own_library() {
        command.env("LD_PRELOAD", library);
    }
    let child = command.spawn();
    drop(command);
    let mut child = child.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOEXEC))?;
    let answer = wire::receive::<Result<i32, i32>>(ours).map_err(|_| Errno::NOEXEC);
    let pid = answer.and_then(|(pid, _)| pid.map_err(Errno::from_raw_os_error));
    if pid != Ok(child.id() as i32) {
        let _ = child.wait();
    }
    Pid::from_raw(pid?).ok_or(Errno::SRCH)
}

// SAFETY: the loader calls each entry of this section once, before `main`. The low number puts this
// one before the program's own constructors.
#[unsafe(link_section = ".init_array.00100")]
#[used]
static BEFORE_MAIN: extern "C" fn() = become_helper_if_asked;

extern "C" fn become_helper_if_asked() {
    let Some(namespaces) = std::env::var_os(VARIABLE) else {
        return;
    };
    // The variable alone must not turn a program against its user.
    let input = rustix::stdio::stdin();
    let peer = rustix::net::sockopt::socket_peercred(input);
    let is_from_parent = peer.is_ok_and(|peer| Some(peer.pid) == rustix::process::getppid());
    let namespaces = namespaces.to_str().and_then(|it| it.parse::<i32>().ok());
    let (Some(namespaces), Ok(socket)) = (namespaces, input.try_clone_to_owned()) else {
        process::exit(1)
    };
    if !is_from_parent || process::is_privileged_image() {
        process::exit(1)
    }
    let channel = Channel::from(socket);
    if namespaces == 0 {
        let own = Ok::<_, i32>(rustix::process::getpid().as_raw_pid());
        let _ = wire::send(&channel, &own, &[]);
    } else {
        // Only a new process can be the first of a PID namespace. It is made the launcher's child.
        // SAFETY: `main` has not run, so no thread holds a lock, and the child ends in `serve`.
        let child = unsafe { process::fork(namespaces | libc::CLONE_PARENT) };
        if child != Ok(None) {
            let child = child.map(Pid::as_raw).map_err(Errno::raw_os_error);
            let _ = wire::send(&channel, &child, &[]);
            process::exit(0)
        }
    }
    // SAFETY: `main` never runs, so nothing else uses a descriptor.
    unsafe { serve(channel) }
}

/// Does the job that arrives on `channel`, and exits.
///
/// # Safety
///
/// Nothing may use any other descriptor that the process holds.
unsafe fn serve(mut channel: Channel) -> ! {
    channel.most_descriptors = usize::MAX;
    let work = || {
        // SAFETY: the caller vouches for the descriptors.
        unsafe { process::close_all_but(channel.as_fd()) }?;
        let (job, mut fds) = wire::receive(&channel)?;
        let launcher = fds.pop().ok_or(Errno::BADMSG)?;
        match job {
            Job::Keeper(ids) => {
                rustix::thread::set_name(c"sandbox-keeper")?;
                main::main(&channel, launcher, ids);
            }
            Job::Janitor(directory) => {
                // A `SIGKILL` for the launcher's whole process group must pass it by.
                rustix::process::setsid()?;
                rustix::thread::set_name(c"sandbox-janitor")?;
                channel.send(&[], &[])?;
                cleanup::janitor(launcher, Path::new(&directory));
            }
        }
        Ok::<(), Errno>(())
    };
    // A panic must not unwind into the launcher's code.
    let _ = std::panic::catch_unwind(work);
    process::exit(0)
}

/// The files of this process's code, each with whether this crate is in it.
static CODE_FILES: LazyLock<Vec<(PathBuf, bool)>> = LazyLock::new(code_files);

fn code_files() -> Vec<(PathBuf, bool)> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let own = become_helper_if_asked as extern "C" fn() as usize;
    let parse = |line: &[u8]| {
        let (fields, path) = line.split_at(line.iter().position(|byte| *byte == b'/')?);
        let (range, access) = str::from_utf8(fields).ok()?.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        if !access.starts_with("r-x") {
            return None;
        }
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let path = PathBuf::from(std::ffi::OsStr::from_bytes(path));
        Some((path, (start?..end?).contains(&own)))
    };
    maps.split(|byte| *byte == b'\n')
        .filter_map(parse)
        .collect()
}

/// The shared library that holds this crate, if it is not in the program itself.
fn own_library() -> Option<&'static Path> {
    let (file, _) = CODE_FILES.iter().find(|(_, is_own)| *is_own)?;
    let program = std::fs::read_link("/proc/self/exe").ok()?;
    let program = program.as_os_str().as_bytes();
    if program.strip_suffix(b" (deleted)").unwrap_or(program) == file.as_os_str().as_bytes() {
        return None;
    }
    Some(file)
}

/// Lets a thread under `ruleset` start helpers: it may execute this program with its libraries.
pub(crate) fn allow_helpers(ruleset: &Ruleset) -> Result<(), Errno> {
    let files = CODE_FILES.iter().map(|(path, _)| path.as_path());
    for path in files.chain(["/proc/self/exe", "/etc/ld.so.cache"].map(Path::new)) {
        if let Ok(file) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
            match ruleset.allow_file(file.as_fd(), AccessFs::ReadFile | AccessFs::Execute) {
                // Landlock does not govern a program that was executed from a memory file.
                Ok(()) | Err(Errno::BADFD) => {}
                Err(errno) => return Err(errno),
            }
        }
    }
    Ok(())
}
