//! The starter: process 1 of a reusable view, and the parent of each program. Raw calls only.

use std::convert::Infallible;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitOptions};

use super::{Bell, Job, STARTER, Shared, keeper};
use crate::launch::LAUNCHING;
use crate::launch::clone::close_range;
use crate::launch::meter::Gauge;
use crate::raw::{self, input};
use crate::seccomp::Threads;
use crate::signal::{self, SignalQueue, SignalSet};
use crate::{Errno, Sysno};

/// In place of a wait status, which it cannot be.
pub(super) const TIMED_OUT: i32 = -2;
const ORPHANS_AT_ONCE: usize = 16;
/// The program's stack until it executes, which is part of the starter's own.
const STACK_SIZE: usize = 16 * 1024;
const EVERY_KIND: WaitOptions = WaitOptions::from_bits_retain(libc::__WALL as u32);

pub(super) extern "C" fn main(shared: &Shared) -> c_int {
    let _ = serve(shared);
    0
}

/// What the program's process is given.
struct Start<'a> {
    job: &'a Job,
    mounted: &'a Bell,
    children_were_ignored: bool,
}

fn serve(shared: &Shared) -> Result<(), Errno> {
    let children_were_ignored = prepare(shared)?;
    let mut stack = [MaybeUninit::<u128>::uninit(); STACK_SIZE / size_of::<u128>()];
    shared.finished.ring()?;
    loop {
        shared.posted[1].wait()?;
        // SAFETY: the host keeps a job that it has posted until `finished` is rung.
        let job = unsafe { &*shared.job.load(SeqCst) };
        let start = Start {
            job,
            mounted: &shared.mounted,
            children_were_ignored,
        };
        // SAFETY: `program` makes raw calls only, and all signals are blocked. The loop goes on
        // only once the process has ended, and if it does not, nothing else uses this stack.
        let program = unsafe { fork(&mut stack, program, &start) };
        let outcome = program.and_then(|program| attend(job, program));
        // If the program has not started, the keeper may still be at work on the job.
        if outcome.is_err() || !job.has_started.load(SeqCst) || !is_alone() {
            // SAFETY: the call passes no memory. It ends this process with its stack as it is.
            unsafe { raw::syscall(Sysno::exit_group, [0]) }?;
        }
        shared.finished.ring()?;
        shared.vacated.ring()?;
    }
}

/// Does once what every program's process would otherwise do for itself. Returns whether the host
/// ignores `SIGCHLD`.
fn prepare(shared: &Shared) -> Result<bool, Errno> {
    let frame = &shared.frame;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let _ = rustix::thread::set_name(STARTER);
    keeper::take(&frame.entry, &frame.spare_ruleset)?;
    let root = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    shared.root.set(root.into_raw_fd());
    for signal in (1..=64).filter_map(signal::numbered) {
        if signal::handler(signal)? > libc::SIG_IGN {
            signal::set_ignored(signal, false)?;
        }
    }
    signal::set_ignored(Signal::PIPE, signal::pipe_was_ignored())?;
    let children_were_ignored = signal::set_ignored(Signal::CHILD, false)?;
    // The starter keeps the capabilities that it has, which put it out of every program's reach.
    crate::privilege::forgo_capabilities()?;
    let listener = frame.filter.install_with_listener(Threads::Calling)?;
    shared.listener.set(listener.into_raw_fd());
    shared.mounted.wait().map(|()| children_were_ignored)
}

/// Runs `main` in a child that shares the memory. The C library's `clone` would set the `errno`
/// of a thread that may have gone.
///
/// # Safety
///
/// `main` must make raw calls only, with all signals blocked. `stack` and `argument` must outlive
/// its use of them.
#[cfg(target_arch = "x86_64")]
unsafe fn fork<T>(
    stack: &mut [MaybeUninit<u128>],
    main: extern "C" fn(&T) -> c_int,
    argument: &T,
) -> Result<Pid, Errno> {
    let result: isize;
    // SAFETY: the child starts on the aligned end of `stack`, and exits without returning here.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r13",
            "call r12",
            "mov edi, eax",
            "mov eax, {exit}",
            "syscall",
            "2:",
            exit = const libc::SYS_exit,
            inlateout("rax") libc::SYS_clone as isize => result,
            in("rdi") (libc::CLONE_VM | libc::SIGCHLD) as usize,
            in("rsi") stack.as_mut_ptr_range().end,
            in("r12") main,
            in("r13") argument,
            lateout("rcx") _,
            lateout("r11") _,
        );
    }
    Pid::from_raw(result.max(0) as i32).ok_or(Errno::AGAIN)
}

extern "C" fn program(start: &Start<'_>) -> c_int {
    let _ = execute(start);
    start.job.has_started.store(false, SeqCst);
    1
}

fn execute(start: &Start<'_>) -> Result<Infallible, Errno> {
    let (job, run) = (start.job, &start.job.run);
    if start.children_were_ignored {
        signal::set_ignored(Signal::CHILD, true)?;
    }
    if let Some(meter) = &job.meter {
        meter.enter()?;
    }
    crate::privilege::shed_capabilities()?;
    start.mounted.wait()?;
    rustix::process::chdir(run.directory.as_c_str())?;
    let args = [run.ruleset.as_raw_fd() as usize, 0, LAUNCHING as usize];
    // SAFETY: the call passes no memory.
    unsafe { raw::syscall(Sysno::landlock_restrict_self, args) }?;
    // SAFETY: the table is this process's own, and it uses none of the numbers that it replaces.
    unsafe {
        close_range(0, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)?;
        for (number, source) in &run.descriptors {
            raw::syscall(Sysno::dup3, [source.as_raw_fd() as usize, *number as usize])?;
        }
    }
    job.has_started.store(true, SeqCst);
    SignalSet::default().set_mask();
    let args = [
        input(run.program.as_c_str()),
        input(&*job.arguments),
        input(&*job.environment),
    ];
    // SAFETY: the strings are the run's, and both arrays of them end with a null pointer.
    unsafe { raw::syscall(Sysno::execve, args) }.and(Err(Errno::NOEXEC))
}

/// Waits for the program, and records its status. It is an error if the program may be left.
fn attend(job: &Job, program: Pid) -> Result<(), Errno> {
    if job.meter.is_none() && job.timer.is_none() {
        while !reap(job, program, EVERY_KIND)?.is_some_and(|is_program| is_program) {}
        return Ok(());
    }
    // SAFETY: a job gets here once.
    let mut gauge = job.meter.as_ref().map(|it| unsafe { it.start(program) });
    let watched = watch(job, program, &mut gauge);
    gauge.into_iter().for_each(Gauge::finish);
    watched
}

/// Reaps a child, if one has ended, and says whether it was the program.
fn reap(job: &Job, program: Pid, options: WaitOptions) -> Result<Option<bool>, Errno> {
    let ended = rustix::io::retry_on_intr(|| rustix::process::wait(options))?;
    Ok(ended.map(|(child, status)| {
        // A child that has asked its parent to trace it is reported when it stops, too.
        let is_program = child == program && !status.stopped();
        if is_program {
            job.status.set(status.as_raw());
        }
        is_program
    }))
}

/// Reaps orphans until the program ends, or fails once the run goes past a limit.
fn watch(job: &Job, program: Pid, gauge: &mut Option<Gauge<'_>>) -> Result<(), Errno> {
    let children = SignalQueue::open(SignalSet::of(&[Signal::CHILD]))?;
    let mut is_behind = false;
    loop {
        let timer = job.timer.as_ref().map(AsFd::as_fd);
        let mut ready = [children.as_fd(), timer.unwrap_or(children.as_fd())]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let wait = gauge.as_ref().and_then(|it| it.wait().try_into().ok());
        let wait = is_behind.then(Timespec::default).or(wait);
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, wait.as_ref()))?;
        let timed_out = timer.is_some() && !ready[1].revents().is_empty();
        if timed_out || gauge.as_mut().is_some_and(Gauge::is_breached) {
            let killed = Signal::KILL.as_raw();
            job.status.set(if timed_out { TIMED_OUT } else { killed });
            return Err(Errno::TIME);
        }
        children.take();
        // Orphans can die faster than they are reaped, and must hold off no limit.
        for _ in 0..ORPHANS_AT_ONCE {
            let reaped = reap(job, program, EVERY_KIND | WaitOptions::NOHANG)?;
            is_behind = reaped.is_some();
            match reaped {
                Some(true) => return Ok(()),
                Some(false) => {}
                None => break,
            }
        }
    }
}

/// Whether no other process is in the namespace. Each would be a descendant of its process 1.
fn is_alone() -> bool {
    rustix::process::wait(EVERY_KIND | WaitOptions::NOHANG).is_err_and(|it| it == Errno::CHILD)
}
