//! The program's process, from its birth to `execve`. Raw calls only.

use std::convert::Infallible;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::Signal;

use super::clone::close_range;
use super::{Failure, Shared, Stage};
use crate::raw::{self, input};
use crate::seccomp::Threads;
use crate::{Errno, Sysno, privilege, signal};

pub(super) extern "C" fn main(shared: &Shared) -> c_int {
    let Err(failure) = execute(shared);
    let _ = shared.failure.set(failure);
    1
}

fn execute(shared: &Shared) -> Result<Infallible, Failure> {
    let plan = &shared.plan;
    if let Some(directory) = &plan.directory {
        rustix::process::chdir(directory.as_c_str()).map_err(Stage::Directory.failed())?;
    }
    reset_signals(shared).map_err(Stage::Process.failed())?;
    privilege::drop_capabilities().map_err(Stage::Confine.failed())?;
    plan.ruleset.enforce().map_err(Stage::Confine.failed())?;
    let listener = plan.filter.install_with_listener(Threads::Calling);
    let listener = listener.map_err(Stage::Filter.failed())?.into_raw_fd();
    shared.listener.set(listener);
    arrange_descriptors(shared, listener).map_err(Stage::Descriptors.failed())?;
    plan.signal_mask.set_mask();
    let args = [
        input(plan.program.as_c_str()),
        input(&*shared.arguments),
        input(&*shared.environment),
    ];
    // SAFETY: the strings are the plan's, and both arrays of them end with a null pointer.
    let executed = unsafe { raw::syscall(Sysno::execve, args) };
    Err(Stage::Execute.failed()(
        executed.err().unwrap_or(Errno::NOEXEC),
    ))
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

fn arrange_descriptors(shared: &Shared, listener: c_int) -> Result<(), Errno> {
    // SAFETY: the first call unshares the table, so the rest affect this process alone, and it
    // uses none of the numbers that it closes or replaces.
    unsafe {
        close_range(
            0,
            u32::MAX,
            libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC,
        )?;
        // With a copy here, a trapped `execve` would wait for good if the host died.
        raw::syscall(Sysno::close, [listener as usize])?;
        for (number, source) in &shared.plan.descriptors {
            raw::syscall(Sysno::dup3, [source.as_raw_fd() as usize, *number as usize])?;
        }
    }
    shared.announce_detached();
    Ok(())
}
