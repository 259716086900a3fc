//! The keeper: parent of the program, and of every orphan that it leaves. Raw calls only.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::UnshareFlags;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::clone::{clone, close_range};
use super::meter::{Gauge, Meter};
use super::{Failure, Shared, Stage, program, remove_tree, sweep};
use crate::Errno;
use crate::signal::{self, SignalQueue, SignalSet};

/// In place of a wait status, which it cannot be.
pub(super) const TIMED_OUT: i32 = -2;
const ORPHANS_AT_ONCE: usize = 16;

pub(super) extern "C" fn main(shared: &Shared) -> c_int {
    if let Err(failure) = keep(shared) {
        let _ = shared.failure.set(failure);
    }
    // In a view the keeper is process 1, and the kernel kills the rest when it ends.
    if shared.plan.view.is_empty() {
        sweep(&[]);
        let _ = shared.plan.scratch.as_deref().map(remove_tree);
    } else if let Some(scratch) = shared.scratch.as_ref().filter(|_| has_host_ended(shared)) {
        // While the host lives its agent may still add to it, and the host removes it.
        let _ = scratch.remove();
    }
    0
}

fn has_host_ended(shared: &Shared) -> bool {
    let mut host = [PollFd::new(&shared.host, PollFlags::IN)];
    rustix::event::poll(&mut host, Some(&Timespec::default())) == Ok(1)
}

fn keep(shared: &Shared) -> Result<(), Failure> {
    // First, so that it confines itself while the view is built.
    let program = start_program(shared).map_err(Stage::Process.failed())?;
    if !shared.plan.view.is_empty() {
        build_view(shared)?;
    }
    detach(shared).map_err(Stage::Process.failed())?;
    // SAFETY: a launch has one keeper, which gets here once.
    let mut gauge = shared.meter.as_ref().map(|it| unsafe { it.start(program) });
    let watched = watch(shared, program, &mut gauge);
    gauge.into_iter().for_each(Gauge::finish);
    watched.map_err(Stage::Process.failed())
}

fn start_program(shared: &Shared) -> Result<Pid, Errno> {
    let mut flags = libc::SIGCHLD;
    if shared.plan.view.is_empty() {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    } else {
        flags |= libc::CLONE_FS;
    }
    let ignored = signal::set_ignored(Signal::CHILD, false)?;
    shared.children_were_ignored.store(ignored.into(), SeqCst);
    let (stack, pidfd) = (&shared.program_stack, shared.program_fd.0.as_ptr());
    // SAFETY: `program::main` makes raw calls only, the keeper blocks all signals, and the host
    // keeps `shared`, with the stack, until the program has ended.
    unsafe { clone(flags, stack, program::main, shared, pidfd) }
}

/// Builds the view and enters it, which takes the program along: they share a root and directory.
fn build_view(shared: &Shared) -> Result<(), Failure> {
    for (index, step) in shared.plan.view.iter().enumerate() {
        step.take(&shared.plan.ruleset)
            .map_err(Stage::View(index).failed())?;
    }
    let root = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let root = root.map_err(Stage::Process.failed())?;
    shared.root.set(root.into_raw_fd());
    program::enter_directory(shared)?;
    // Where this is refused no harm is done, since the keeper names no relative path from here on.
    // SAFETY: the descriptor table is not what is unshared.
    let _ = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) };
    shared.built.open();
    Ok(())
}

/// Leaves the host's process group, where there is no view, and its descriptors.
fn detach(shared: &Shared) -> Result<(), Errno> {
    if shared.plan.view.is_empty() {
        // A `SIGKILL` for the host's whole process group must leave someone to sweep.
        rustix::process::setsid()?;
    }
    let _ = rustix::thread::set_name(c"sandbox-keeper");
    let (host, news) = (shared.host.as_raw_fd(), shared.news.as_raw_fd());
    let [a, b, c, d] = shared.meter.as_ref().map_or([None; 4], Meter::descriptors);
    let scratch = shared.scratch.as_ref().map(|it| it.parent.as_raw_fd());
    keep_only(&mut [Some(host), Some(news), scratch, a, b, c, d])?;
    shared.announce_detached();
    Ok(())
}

/// Leaves the host's descriptor table for one that holds only `kept`.
fn keep_only(kept: &mut [Option<RawFd>]) -> Result<(), Errno> {
    kept.sort_unstable();
    let kept = kept.iter().flatten().map(|fd| *fd as u32);
    let above = kept.clone().next_back().map_or(0, |highest| highest + 1);
    let mut first = 0;
    // SAFETY: the first call unshares the table, and the keeper uses no other descriptor again.
    unsafe {
        close_range(above, u32::MAX, libc::CLOSE_RANGE_UNSHARE)?;
        for end in kept {
            if first < end {
                close_range(first, end - 1, 0)?;
            }
            first = end + 1;
        }
    }
    Ok(())
}

/// Reaps orphans until the program or the host ends, or the run goes past a limit.
fn watch(shared: &Shared, program: Pid, gauge: &mut Option<Gauge<'_>>) -> Result<(), Errno> {
    let children = SignalQueue::open(SignalSet::of(&[Signal::CHILD]))?;
    let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    if let Some(timeout) = shared.plan.timeout {
        // A zero would disarm the timer.
        let it_value = timeout
            .max(Duration::from_nanos(1))
            .try_into()
            .map_err(|_| Errno::RANGE)?;
        let once = Itimerspec {
            it_value,
            it_interval: Timespec::default(),
        };
        rustix::time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    }
    let changes = WaitOptions::NOHANG
        | WaitOptions::UNTRACED
        | WaitOptions::from_bits_retain(libc::__WALL as u32);
    let mut is_behind = false;
    loop {
        let mut ready = [shared.host.as_fd(), timer.as_fd(), children.as_fd()]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let wait = gauge.as_ref().and_then(|it| it.wait().try_into().ok());
        let wait = is_behind.then(Timespec::default).or(wait);
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, wait.as_ref()))?;
        let [host_ended, timed_out, _] = ready.map(|fd| !fd.revents().is_empty());
        if host_ended || timed_out {
            shared.status.set(TIMED_OUT);
            return Ok(());
        }
        if gauge.as_mut().is_some_and(Gauge::is_breached) {
            shared.status.set(Signal::KILL.as_raw());
            return Ok(());
        }
        children.take();
        // Orphans can die faster than they are reaped, and must hold off no limit.
        for _ in 0..ORPHANS_AT_ONCE {
            let changed = rustix::process::wait(changes)?;
            is_behind = changed.is_some();
            let Some((child, status)) = changed else {
                break;
            };
            match status.stopping_signal() {
                _ if child != program => {}
                Some(signal) => {
                    shared.stop.set(signal);
                    shared.announce();
                }
                None => {
                    shared.status.set(status.as_raw());
                    return Ok(());
                }
            }
        }
    }
}
