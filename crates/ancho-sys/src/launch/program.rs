//! The program's process, from its birth to `execve`. Raw calls only.

use std::convert::Infallible;
use std::ffi::c_int;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Resource, Rlimit, Signal};

use super::shared::{Orders, Shared};
use super::{Failure, LAUNCHING, Stage};
use crate::raw::input;
use crate::seccomp::Threads;
use crate::{Errno, Sysno, privilege, signal};

pub(super) extern "C" fn main(shared: &Shared) -> c_int {
    let Err(failure) = execute(shared);
    let _ = shared.failure.set(failure);
    1
}

fn execute(shared: &Shared) -> Result<Infallible, Failure> {
    let prepared = prepare(shared);
    let orders = loop {
        match shared.orders.get() {
            Some(orders) => break orders,
            None => shared.ordered.wait(0),
        }
    };
    let plan = &orders.plan;
    let listener = prepared.and_then(|()| confine(shared, orders));
    // Even after a failure, since the view's own must be the one that is told.
    if shared.has_view() {
        shared.built.wait(plan.pass);
    }
    let listener = listener?;
    // Only now does the ruleset hold the rules for the view's own file systems.
    let args = [plan.ruleset.as_raw_fd() as usize, 0, LAUNCHING as usize];
    // SAFETY: the call passes no memory.
    unsafe { orders.own_call(Sysno::landlock_restrict_self, args) }
        .map_err(Stage::Confine.failed())?;
    arrange_descriptors(shared, orders, listener).map_err(Stage::Descriptors.failed())?;
    start_signals(shared, orders);
    let args = [
        input(plan.program.as_c_str()),
        input(&*orders.arguments),
        input(&*orders.environment),
    ];
    // SAFETY: the strings are the plan's, and both arrays of them end with a null pointer.
    let executed = unsafe { orders.own_call(Sysno::execve, args) };
    Err(Stage::Execute.failed()(
        executed.err().unwrap_or(Errno::NOEXEC),
    ))
}

pub(super) fn enter_directory(orders: &Orders) -> Result<(), Failure> {
    let directory = orders.plan.directory.as_deref();
    directory
        .map_or(Ok(()), rustix::process::chdir)
        .map_err(Stage::Directory.failed())
}

/// Does what needs no plan.
fn prepare(shared: &Shared) -> Result<(), Failure> {
    let children_were_ignored = shared.children_were_ignored.load(SeqCst);
    signal::drop_handlers()
        .and_then(|()| signal::set_ignored(Signal::CHILD, children_were_ignored))
        .map_err(Stage::Process.failed())?;
    privilege::forgo_capabilities().map_err(Stage::Confine.failed())
}

/// Does all the confining that needs no view, and returns the filter's listener.
fn confine(shared: &Shared, orders: &Orders) -> Result<Option<c_int>, Failure> {
    if !shared.has_view() {
        enter_directory(orders)?;
    }
    if let Some(meter) = &orders.meter {
        meter.enter().map_err(Stage::Limit.failed())?;
    }
    if orders.plan.forbids_core_dumps {
        let (current, maximum) = (Some(0), Some(0));
        rustix::process::setrlimit(Resource::Core, Rlimit { current, maximum })
            .map_err(Stage::Limit.failed())?;
    }
    privilege::shed_capabilities().map_err(Stage::Confine.failed())?;
    install_filter(shared, orders).map_err(Stage::Filter.failed())
}

/// Installs the filter, and returns its listener. A traced program needs none, but whether it can
/// have one tells whether there is another.
fn install_filter(shared: &Shared, orders: &Orders) -> Result<Option<c_int>, Errno> {
    let plan = &orders.plan;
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
fn start_signals(shared: &Shared, orders: &Orders) {
    if orders.plan.is_traced {
        shared.released.wait(orders.plan.pass);
    }
    let (how, mask) = (libc::SIG_SETMASK as usize, &orders.plan.signal_mask.0);
    // SAFETY: the kernel reads one set of the size given.
    let _ = unsafe {
        orders.own_call(
            Sysno::rt_sigprocmask,
            [how, input(mask), 0, size_of::<u64>()],
        )
    };
}

fn arrange_descriptors(
    shared: &Shared,
    orders: &Orders,
    listener: Option<c_int>,
) -> Result<(), Errno> {
    // SAFETY: the first call unshares the table, so the rest affect this process alone, and it
    // uses none of the numbers that it closes or replaces.
    unsafe {
        let flags = libc::CLOSE_RANGE_UNSHARE | libc::CLOSE_RANGE_CLOEXEC;
        orders.own_call(Sysno::close_range, [0, u32::MAX as usize, flags as usize])?;
        // With a copy here, a trapped `execve` would wait for good if the host died.
        if let Some(listener) = listener {
            orders.own_call(Sysno::close, [listener as usize])?;
        }
        // Before the number by which that is done may be replaced.
        shared.announce_detached(orders);
        for (number, source) in &orders.plan.descriptors {
            orders.own_call(Sysno::dup3, [source.as_raw_fd() as usize, *number as usize])?;
        }
    }
    Ok(())
}
