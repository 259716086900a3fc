//! The program's process, from its fork to `execve`.
//!
//! Under its filter the process cannot send a descriptor, since `sendmsg` may be trapped and nobody
//! listens yet. So it shares the keeper's descriptor table until the listener is in it. Then it
//! waits, with every signal blocked, until the launcher has an agent ready and releases it.

#![allow(unsafe_code)]

use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use ancho_errors::{Failure, Stage};
use ancho_limits::Meter;
use ancho_sys::confined::own_call;
use ancho_sys::landlock::Ruleset;
use ancho_sys::raw::input;
use ancho_sys::seccomp::{Filter, Threads};
use ancho_sys::signal::{self, Signal, SignalSet};
use ancho_sys::{Errno, Sysno, privilege, process};
use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, Resource, Rlimit};

use super::orders::Orders;

/// What the process says: the number of its listener or why it has none, or else how it failed.
type Word = Result<Result<RawFd, i32>, Failure>;
const LONGEST_WORD: usize = 16;

/// What the program is started with.
pub(super) struct Start<'a> {
    pub(super) orders: &'a Orders,
    pub(super) ruleset: Ruleset,
    pub(super) descriptors: Vec<(RawFd, OwnedFd)>,
    pub(super) meter: Option<&'a Meter>,
}

/// A program that is confined, and waits for a byte on `gate`.
pub(super) struct Program {
    pub(super) pid: Pid,
    pub(super) pidfd: OwnedFd,
    pub(super) gate: OwnedFd,
    pub(super) listener: OwnedFd,
    pub(super) is_beneath_listener: bool,
}

/// Forks the program, and waits until it is confined or `launcher`, a pidfd, has ended.
pub(super) fn start(mut start: Start<'_>, launcher: BorrowedFd<'_>) -> Result<Program, Failure> {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    let (gate, mut own_end) = net::socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
    // What the process needs to the last must not have a number that it gives to another file.
    let free = start.descriptors.iter().map(|it| it.0 + 1).max();
    let sources = start.descriptors.iter_mut().map(|(_, fd)| fd);
    for fd in sources.chain([&mut own_end]) {
        let moved = rustix::io::fcntl_dupfd_cloexec(&*fd, free.unwrap_or(0));
        *fd = moved.map_err(Stage::Descriptors.failed())?;
    }
    let orders = start.orders;
    let filter = Filter::from_instructions(&orders.filter);
    let strings = [&orders.arguments, &orders.environment].map(|it| pointers(it));
    // SAFETY: the child does not allocate or lock, and it ends with `execve` or `exit`. It closes
    // nothing until its table is its own, and if the keeper closes something before that, it is
    // because the launch has failed, and the child is never released.
    let Some(pid) = (unsafe { process::fork(libc::CLONE_FILES | libc::SIGCHLD) })? else {
        let ends = [gate.as_raw_fd(), own_end.as_raw_fd()];
        // SAFETY: this is the child, and `strings` points into `orders`.
        let Err(failure) = unsafe { execute(&start, &filter, &strings, ends) };
        say(orders.pass, own_end.as_raw_fd(), Err(failure));
        process::exit(1)
    };
    let pidfd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
    let mut ready = [
        PollFd::new(&gate, PollFlags::IN),
        PollFd::new(&pidfd, PollFlags::IN),
        PollFd::new(&launcher, PollFlags::IN),
    ];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
    let answer = hear(&gate).ok_or(Errno::SRCH)??;
    let listener = match answer {
        // SAFETY: the child made this descriptor in the shared table, and has left it to the keeper.
        Ok(number) => unsafe { OwnedFd::from_raw_fd(number) },
        // In place of a listener, a descriptor that is never readable.
        Err(_) => rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?,
    };
    Ok(Program {
        pid,
        pidfd,
        gate,
        listener,
        is_beneath_listener: answer.is_err_and(|errno| errno != libc::EINVAL),
    })
}

/// What the process has said on the other end of `gate`, if anything.
pub(super) fn hear(gate: &OwnedFd) -> Option<Word> {
    let mut word = [0; LONGEST_WORD];
    let (length, _) = net::recv(gate, &mut word, RecvFlags::DONTWAIT).ok()?;
    postcard::from_bytes(&word[..length]).ok()
}

fn say(pass: u64, own_end: RawFd, word: Word) {
    if let Ok(word) = postcard::to_slice(&word, &mut [0; LONGEST_WORD]) {
        let args = [own_end as usize, input(word), word.len(), 0];
        // SAFETY: the kernel reads `word`, for its length.
        let _ = unsafe { own_call(pass, Sysno::write, args) };
    }
}

/// Confines the calling process, waits to be released, and executes the program.
///
/// # Safety
///
/// The caller must be the forked child, and may use no descriptor but `own_end` afterwards.
/// `strings` must be the [`pointers`] of the arguments and of the environment.
unsafe fn execute(
    start: &Start<'_>,
    filter: &Filter,
    strings: &[Vec<usize>; 2],
    [gate, own_end]: [RawFd; 2],
) -> Result<Infallible, Failure> {
    let orders = start.orders;
    restrict(start)?;
    let listener = match filter.install_with_listener(Threads::Calling) {
        Ok(listener) => Ok(listener.into_raw_fd()),
        // A traced program needs no listener, but whether it can have one tells of another above.
        Err(errno) if orders.is_traced => {
            let installed = filter.install(Threads::Calling);
            installed.map_err(Stage::Filter.failed())?;
            Err(errno.raw_os_error())
        }
        Err(errno) => return Err(Stage::Filter.failed()(errno)),
    };
    let call = |stage: Stage, call, args| {
        // SAFETY: the first call below unshares the table, so the rest close and replace only this
        // process's descriptors. Each address is of a live value of the size that the call expects.
        unsafe { own_call(orders.pass, call, args) }.map_err(stage.failed())
    };
    let flags = (libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC) as usize;
    let all = [0, u32::MAX as usize, flags, 0];
    call(Stage::Descriptors, Sysno::close_range, all)?;
    // With a copy of either here, the process could wait for good after the launcher's death.
    for fd in listener.into_iter().chain([gate]) {
        call(Stage::Descriptors, Sysno::close, [fd as usize, 0, 0, 0])?;
    }
    for (number, source) in &start.descriptors {
        let args = [source.as_raw_fd() as usize, *number as usize, 0, 0];
        call(Stage::Descriptors, Sysno::dup3, args)?;
    }
    say(orders.pass, own_end, Ok(listener));
    let mut byte = 0u8;
    let args = [own_end as usize, (&raw mut byte).expose_provenance(), 1, 0];
    if call(Stage::Process, Sysno::read, args)? == 0 {
        return Err(Errno::CANCELED.into());
    }
    if let Some(directory) = &orders.mapped_directory {
        let args = [input(directory.as_c_str()), 0, 0, 0];
        call(Stage::Directory, Sysno::chdir, args)?;
    }
    let mask = input(&orders.blocked_signals);
    let args = [libc::SIG_SETMASK as usize, mask, 0, size_of::<u64>()];
    call(Stage::Process, Sysno::rt_sigprocmask, args)?;
    let [arguments, environment] = strings.each_ref().map(|it| input(it.as_slice()));
    let args = [input(orders.program.as_c_str()), arguments, environment, 0];
    call(Stage::Execute, Sysno::execve, args)?;
    Err(Stage::Execute.failed()(Errno::NOEXEC))
}

/// Does all the confining that comes before the filter.
fn restrict(start: &Start<'_>) -> Result<(), Failure> {
    signal::reset_dispositions(SignalSet(start.orders.ignored_signals))?;
    if let Some(meter) = start.meter {
        meter.enter().map_err(Stage::Limit.failed())?;
    }
    if start.orders.forbids_core_dumps {
        let (current, maximum) = (Some(0), Some(0));
        rustix::process::setrlimit(Resource::Core, Rlimit { current, maximum })
            .map_err(Stage::Limit.failed())?;
    }
    privilege::drop_capabilities().map_err(Stage::Confine.failed())?;
    start.ruleset.enforce().map_err(Stage::Confine.failed())?;
    // Without a PID namespace, nothing else would end the program if the keeper were killed.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(())
}

/// The addresses of `strings` and then a null, as `execve` wants them.
fn pointers(strings: &[CString]) -> Vec<usize> {
    let addresses = strings.iter().map(|string| input(string.as_c_str()));
    addresses.chain([0]).collect()
}
