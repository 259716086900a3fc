//! The program's process, from its birth to `execve`. Raw calls only.

use std::convert::Infallible;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use super::{Failure, LAUNCHING, Shared, Stage};
use crate::raw::input;
use crate::seccomp::Threads;
use crate::{Errno, Sysno, privilege, signal};

pub(super) extern "C" fn main(shared: &Shared) -> c_int {
    let Err(failure) = execute(shared);
    let _ = shared.failure.set(failure);
    1
}

fn execute(shared: &Shared) -> Result<Infallible, Failure> {
    let plan = &shared.plan;
    if plan.view.is_empty() {
        enter_directory(shared)?;
    }
    let listener = confine(shared);
    // Even after a failure, since the view's own must be the one that is told.
    shared.built.pass(shared);
    let listener = listener?;
    // Only now does the ruleset hold the rules for the view's own file systems.
    let args = [plan.ruleset.as_raw_fd() as usize, 0, LAUNCHING as usize];
    // SAFETY: the call passes no memory.
    unsafe { shared.own_call(Sysno::landlock_restrict_self, args) }
        .map_err(Stage::Confine.failed())?;
    arrange_descriptors(shared, listener).map_err(Stage::Descriptors.failed())?;
    start_signals(shared);
    let args = [
        input(plan.program.as_c_str()),
        input(&*shared.arguments),
        input(&*shared.environment),
    ];
    // SAFETY: the strings are the plan's, and both arrays of them end with a null pointer.
    let executed = unsafe { shared.own_call(Sysno::execve, args) };
    Err(Stage::Execute.failed()(
        executed.err().unwrap_or(Errno::NOEXEC),
    ))
}

pub(super) fn enter_directory(shared: &Shared) -> Result<(), Failure> {
    let directory = shared.plan.directory.as_deref();
    directory
        .map_or(Ok(()), rustix::process::chdir)
        .map_err(Stage::Directory.failed())
}

/// Does all the confining that needs no view, and returns the filter's listener.
fn confine(shared: &Shared) -> Result<Option<c_int>, Failure> {
    reset_signals(shared).map_err(Stage::Process.failed())?;
    if let Some(meter) = &shared.meter {
        meter.enter().map_err(Stage::Limit.failed())?;
    }
    privilege::drop_capabilities().map_err(Stage::Confine.failed())?;
    install_filter(shared).map_err(Stage::Filter.failed())
}

/// Installs the filter, and returns its listener. A traced program needs none, but whether it can
/// have one tells whether there is another.
fn install_filter(shared: &Shared) -> Result<Option<c_int>, Errno> {
    let plan = &shared.plan;
    match plan.filter.install_with_listener(Threads::Calling) {
        Ok(listener) => {
            let listener = listener.into_raw_fd();
            shared.listener.set(listener);
            Ok(Some(listener))
        }
        Err(errno) if plan.is_traced => {
            shared
                .is_beneath_listener
                .store(errno != Errno::INVAL, SeqCst);
            plan.filter.install(Threads::Calling).map(|()| None)
        }
        Err(errno) => Err(errno),
    }
}

/// Unblocks signals, but not before the program has the tracer that it is to have.
fn start_signals(shared: &Shared) {
    shared.released.pass(shared);
    let (how, mask) = (libc::SIG_SETMASK as usize, &shared.plan.signal_mask.0);
    // SAFETY: the kernel reads one set of the size given.
    let _ = unsafe {
        shared.own_call(
            Sysno::rt_sigprocmask,
            [how, input(mask), 0, size_of::<u64>()],
        )
    };
}

/// Drops the host's handlers, which would run on the host's memory once signals are unblocked.
fn reset_signals(shared: &Shared) -> Result<(), Errno> {
    for signal in (1..=64).filter_map(signal::numbered) {
        if signal::handler(signal)? > libc::SIG_IGN {
            signal::set_ignored(signal, false)?;
        }
    }
    signal::set_ignored(Signal::PIPE, signal::pipe_was_ignored())?;
    signal::set_ignored(
        Signal::CHILD,
        shared.children_were_ignored.load(SeqCst) != 0,
    )
    .map(drop)
}

fn arrange_descriptors(shared: &Shared, listener: Option<c_int>) -> Result<(), Errno> {
    // SAFETY: the first call unshares the table, so the rest affect this process alone, and it
    // uses none of the numbers that it closes or replaces.
    unsafe {
        let flags = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
        shared.own_call(Sysno::close_range, [0, u32::MAX as usize, flags as usize])?;
        // With a copy here, a trapped `execve` would wait for good if the host died.
        if let Some(listener) = listener {
            shared.own_call(Sysno::close, [listener as usize])?;
        }
        for (number, source) in &shared.plan.descriptors {
            shared.own_call(Sysno::dup3, [source.as_raw_fd() as usize, *number as usize])?;
        }
    }
    shared.announce_detached();
    Ok(())
}
