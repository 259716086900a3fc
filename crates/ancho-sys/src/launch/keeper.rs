//! The keeper: parent of the program, and of every orphan that it leaves. Raw calls only.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::process::{Pid, Signal};
use rustix::thread::UnshareFlags;

use super::clone::{clone, close_range};
use super::meter::Meter;
use super::placement::Away;
use super::shared::{Orders, Post, Shared};
use super::vigil::{self, Vigil};
use super::{Failure, Stage, mount, program, remove_tree, sweep};
use crate::{Errno, signal};

pub(super) extern "C" fn main(shared: &Shared) -> c_int {
    if let Err(failure) = keep(shared) {
        let _ = shared.failure.set(failure);
    }
    // In a view the keeper is process 1, and the kernel kills the rest when it ends.
    if let (None, Some(orders)) = (&shared.post, shared.orders.get()) {
        sweep(&[]);
        let _ = orders.plan.scratch.as_deref().map(remove_tree);
    }
    0
}

fn keep(shared: &Shared) -> Result<(), Failure> {
    let program = match &shared.post {
        Some(post) => start_in_view(shared, post)?,
        None => start_in_place(shared).map_err(Stage::Process.failed())?,
    };
    attend(shared, program).map_err(Stage::Process.failed())
}

fn start_in_place(shared: &Shared) -> Result<Pid, Errno> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    start_program(shared, 0)
}

/// Builds the view and enters it, which takes the program along: they share a root and directory.
fn start_in_view(shared: &Shared, post: &Post) -> Result<Pid, Failure> {
    mount::take(&post.identity, None).map_err(Stage::View.failed())?;
    receive(shared, post, || post.is_placed.load(SeqCst).then_some(()))?;
    // First, so that it confines itself while the view is built.
    let program = start_program(shared, libc::CLONE_FS).map_err(Stage::Process.failed())?;
    let (steps, ruleset) = receive(shared, post, || post.steps.get())?;
    // It is to install its filter where the host then idles, and not wait here for the mounts.
    let away = Away::keep(program);
    let (building, entering) = steps.split_at(steps.len().saturating_sub(1));
    mount::take(building, Some(ruleset)).map_err(Stage::View.failed())?;
    let orders = receive(shared, post, || shared.orders.get())?;
    mount::take(entering, Some(ruleset)).map_err(Stage::View.failed())?;
    mount::open_root(&shared.root).map_err(Stage::Process.failed())?;
    program::enter_directory(orders)?;
    // Where this is refused no harm is done, since the keeper names no relative path from here on.
    // SAFETY: the descriptor table is not what is unshared.
    let _ = unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) };
    away.release().map_err(Stage::Process.failed())?;
    shared.built.open();
    Ok(program)
}

/// Waits until `look` finds what the host is to post.
fn receive<T>(shared: &Shared, post: &Post, look: impl Fn() -> Option<T>) -> Result<T, Failure> {
    loop {
        let waited = match look() {
            Some(found) => return Ok(found),
            None if post.is_closed.load(SeqCst) => Err(Errno::CANCELED),
            None => post.bell.wait_unless([shared.host.as_fd(); 2]),
        };
        waited.map_err(Stage::Process.failed())?;
    }
}

fn start_program(shared: &Shared, flags: c_int) -> Result<Pid, Errno> {
    let ignored = signal::set_ignored(Signal::CHILD, false)?;
    shared.children_were_ignored.store(ignored, SeqCst);
    let (stack, pidfd) = (&shared.program_stack, shared.program_fd.as_ptr());
    // SAFETY: `program::main` makes raw calls only, the keeper blocks all signals, and the host
    // keeps `shared`, with the stack, until the program has ended.
    unsafe { clone(flags | libc::SIGCHLD, stack, program::main, shared, pidfd) }
}

/// Waits until the program or the host ends, or the run goes past a limit.
fn attend(shared: &Shared, program: Pid) -> Result<(), Errno> {
    let orders = shared.orders.get().ok_or(Errno::CANCELED)?;
    detach(shared, orders)?;
    let timer = orders.plan.timeout.map(vigil::timer).transpose()?;
    let vigil = Vigil {
        program,
        deadlines: [Some(shared.host.as_fd()), timer.as_ref().map(AsFd::as_fd)],
        meter: orders.meter.as_ref(),
        on_stop: &|signal| {
            shared.stop.set(signal);
            shared.announce(orders);
        },
    };
    // SAFETY: a launch has one keeper, which gets here once.
    shared.outcome.set(unsafe { vigil.keep() }?.code());
    Ok(())
}

/// Leaves the host's process group, where there is no view, and its descriptors.
fn detach(shared: &Shared, orders: &Orders) -> Result<(), Errno> {
    if !shared.has_view() {
        // A `SIGKILL` for the host's whole process group must leave someone to sweep.
        rustix::process::setsid()?;
    }
    let _ = rustix::thread::set_name(c"sandbox-keeper");
    let (host, news) = (shared.host.as_raw_fd(), shared.news.as_raw_fd());
    let [a, b, c, d] = orders.meter.as_ref().map_or([None; 4], Meter::descriptors);
    keep_only(&mut [Some(host), Some(news), a, b, c, d])?;
    shared.announce_detached(orders);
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
