//! The starter: process 1 of a reusable view, and the parent of each program. Raw calls only.

use std::convert::Infallible;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Pid, Signal, WaitOptions};

use super::{Bell, Job, STARTER, Shared};
use crate::launch::clone::{EVERY_KIND, close_range};
use crate::launch::vigil::{Outcome, Vigil};
use crate::launch::{LAUNCHING, mount};
use crate::raw::{self, input};
use crate::seccomp::Threads;
use crate::signal::{self, SignalSet};
use crate::{Errno, Sysno};

/// The program's stack until it executes, which is part of the starter's own.
const STACK_SIZE: usize = 16 * 1024;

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
    mount::take(&frame.entry, Some(&frame.spare_ruleset))?;
    mount::open_root(&shared.root)?;
    signal::drop_handlers()?;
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

/// Waits for the program, and records the outcome. It is an error if the program may be left.
fn attend(job: &Job, program: Pid) -> Result<(), Errno> {
    let vigil = Vigil {
        program,
        deadlines: [job.timer.as_ref().map(AsFd::as_fd), None],
        meter: job.meter.as_ref(),
        on_stop: &|_| (),
    };
    // SAFETY: a job gets here once.
    let outcome = unsafe { vigil.keep() }?;
    job.outcome.set(outcome.code());
    match outcome {
        Outcome::Ended(_) => Ok(()),
        Outcome::Late | Outcome::Breached => Err(Errno::TIME),
    }
}

/// Whether no other process is in the namespace. Each would be a descendant of its process 1.
fn is_alone() -> bool {
    rustix::process::wait(EVERY_KIND | WaitOptions::NOHANG).is_err_and(|it| it == Errno::CHILD)
}
