//! Making processes and threads that the program does not notice.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::futex;

use super::child::reap;
use super::last_error;
use super::process::exit;
use crate::raw::{self, input, output};
use crate::signal::SignalSet;
use crate::{Errno, Sysno};

/// Blocks every signal in this thread until it is dropped.
struct BlockedSignals(SignalSet);

impl BlockedSignals {
    fn all() -> BlockedSignals {
        BlockedSignals(SignalSet::ALL.set_mask())
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        self.0.set_mask();
    }
}

/// Every signal's number.
pub const ALL_SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

/// Forgets how the program that this process was copied from handled or ignored `signals`.
pub fn default_actions(signals: impl IntoIterator<Item = i32>) {
    let default = [0_usize; 4];
    for signal in signals {
        let args = [signal as usize, input(&default), 0, 8];
        // SAFETY: a zeroed `struct sigaction` is the default action.
        let _ = unsafe { raw::syscall(Sysno::rt_sigaction, args) };
    }
}

/// Closes every descriptor but `kept`, which must be sorted.
///
/// # Safety
///
/// No owner of another descriptor may ever use or drop it.
pub(super) unsafe fn close_all_but(kept: &[RawFd]) -> Result<(), Errno> {
    let mut first = 0;
    for end in kept
        .iter()
        .map(|fd| *fd as usize)
        .chain([u32::MAX as usize])
    {
        if first < end {
            // SAFETY: the caller has given these up.
            unsafe { raw::syscall(Sysno::close_range, [first, end - 1]) }?;
        }
        first = end + 1;
    }
    Ok(())
}

type Work<'a> = &'a mut dyn FnMut() -> i32;

extern "C" fn run_work(work: *mut c_void) -> c_int {
    // SAFETY: the pointer is to a `Work` that its thread leaves alone until the child is done.
    unsafe { (*work.cast::<Work<'_>>())() }
}

/// Runs `work` in a child that shares this memory and blocks every signal, while this thread waits.
///
/// # Safety
///
/// `stack_end` must be the aligned end of unused memory that is enough for `work`. That runs with
/// this thread's local storage, and must leave shared state as a call would.
pub(super) unsafe fn in_borrowed_memory(
    stack_end: *mut c_void,
    mut work: Work<'_>,
) -> Result<i32, Errno> {
    let (_blocked, flags) = (BlockedSignals::all(), libc::CLONE_VM | libc::CLONE_VFORK);
    // SAFETY: the caller vouches for the stack, which the child has left when `clone` returns.
    match unsafe { libc::clone(run_work, stack_end, flags, (&raw mut work).cast()) } {
        ..0 => Err(last_error()),
        pid => Ok(pid),
    }
}

/// Waits, when it is dropped, until a child has left this memory and the kernel has cleared this.
struct Lent(AtomicU32);

impl Drop for Lent {
    fn drop(&mut self) {
        while let value @ 1.. = self.0.load(Ordering::Acquire) {
            let _ = futex::wait(&self.0, futex::Flags::empty(), value, None);
        }
    }
}

/// The same, but the child runs while this thread runs `meanwhile`.
///
/// # Safety
///
/// As above, and `work` must not use local storage, nor any state that `meanwhile` changes.
/// That includes `errno`, which a failing call of `rustix` sets if any crate of the program enables
/// its feature `use-libc`. So a call whose failure `work` outlives must be a [`raw::syscall`]. One
/// whose failure ends `work` may be `rustix`'s: at worst the wrong error is reported.
pub(super) unsafe fn beside_in_borrowed_memory(
    stack_end: *mut c_void,
    mut work: Work<'_>,
    meanwhile: impl FnOnce(),
) -> Result<i32, Errno> {
    let (_blocked, lent) = (BlockedSignals::all(), Lent(AtomicU32::new(1)));
    let (flags, none) = (
        libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID,
        std::ptr::null_mut::<c_void>(),
    );
    // SAFETY: the caller vouches for the stack. `lent` outlasts the child's use of it and of `work`.
    let pid = unsafe {
        libc::clone(
            run_work,
            stack_end,
            flags,
            (&raw mut work).cast(),
            none,
            none,
            lent.0.as_ptr(),
        )
    };
    if pid < 0 {
        lent.0.store(0, Ordering::Relaxed);
        return Err(last_error());
    }
    meanwhile();
    Ok(pid)
}

/// Runs `main` in a copy of this process that is nobody's child here, and returns its id.
///
/// The copy blocks every signal, and has the handlers of this one. It holds only the descriptors in
/// `given`, and standard error if `with_errors`: `main` must use no other that was open before.
pub fn detach<const N: usize>(
    given: [OwnedFd; N],
    with_errors: bool,
    main: impl FnOnce([OwnedFd; N]),
) -> Result<i32, Errno> {
    // The copy goes on using it.
    const STACK: usize = 8 << 20;
    let mut pending = Some((given, main));
    let mut result = Err(Errno::CHILD);
    // The go-between has no exit signal, so the program sees no `SIGCHLD`. It forks through the
    // C library, which leaves the allocator usable in the copy whatever other threads were doing.
    let mut go_between = || {
        // SAFETY: the copy runs only `main`.
        match (unsafe { libc::fork() }, &mut pending) {
            (0, pending) => match pending.take() {
                Some((given, main)) => run_copy(given, with_errors, main),
                None => exit(0),
            },
            (..0, _) => result = Err(last_error()),
            (pid, _) => result = Ok(pid),
        }
        0
    };
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let kind = MapFlags::PRIVATE | MapFlags::STACK | MapFlags::NORESERVE;
    // SAFETY: the mapping is new, and the go-between has left it when it is unmapped. That only
    // forks, as this thread could have done.
    let go_between = unsafe {
        let stack = rustix::mm::mmap_anonymous(std::ptr::null_mut(), STACK, access, kind)?;
        let started = in_borrowed_memory(stack.byte_add(STACK), &mut go_between);
        let _ = rustix::mm::munmap(stack, STACK);
        started
    };
    reap(go_between?)?;
    result
}

/// The same with one process less, where no other thread uses this memory. The copy is a child,
/// which sends no signal when it ends, and which only a wait with `__WALL` sees.
pub fn detach_as_child<const N: usize>(
    given: [OwnedFd; N],
    with_errors: bool,
    main: impl FnOnce([OwnedFd; N]),
) -> Result<i32, Errno> {
    let _blocked = BlockedSignals::all();
    // SAFETY: the child has its own copy of memory and descriptors, and runs only `main`.
    match unsafe { raw::syscall(Sysno::clone, [0, 0]) }? {
        0 => run_copy(given, with_errors, main),
        pid => Ok(pid as i32),
    }
}

fn run_copy<const N: usize>(
    given: [OwnedFd; N],
    with_errors: bool,
    main: impl FnOnce([OwnedFd; N]),
) -> ! {
    let mut kept: Vec<RawFd> = given.iter().map(AsRawFd::as_raw_fd).collect();
    kept.extend(with_errors.then_some(2));
    kept.sort_unstable();
    // SAFETY: this never returns to code that owns the other descriptors.
    if unsafe { close_all_but(&kept) }.is_ok() {
        let _ = catch_unwind(AssertUnwindSafe(|| main(given)));
    }
    exit(0)
}

/// Runs `main` on a thread that blocks every signal, and keeps `state` for it for ever. Unlike one
/// of `std`'s the thread allocates nothing, so it adds no heap for `fork` to copy.
pub fn start_quiet_thread<T: Sync>(state: T, main: fn(&T)) -> Result<&'static T, Errno> {
    extern "C" fn start<T>(job: *mut c_void) -> *mut c_void {
        // SAFETY: the argument is the pair below, which is not freed once there is a thread.
        let (state, main) = unsafe { &*job.cast::<(T, fn(&T))>() };
        main(state);
        std::ptr::null_mut()
    }
    let job = Box::into_raw(Box::new((state, main)));
    let (_blocked, mut thread) = (BlockedSignals::all(), 0);
    // SAFETY: null asks for the default attributes. The pair is only shared, or else unused.
    unsafe {
        match libc::pthread_create(&raw mut thread, std::ptr::null(), start::<T>, job.cast()) {
            0 => Ok(&(*job).0),
            code => {
                drop(Box::from_raw(job));
                Err(Errno::from_raw_os_error(code))
            }
        }
    }
}

/// Forks a child that sends no signal when it ends, and that `waitpid(-1)` does not see. Returns its
/// id and, if `with_pidfd`, a handle on it, or `None` in the child. Handlers of `pthread_atfork` do
/// not run, so the child of a threaded program may find a lock taken for ever.
// Each page of code that the child returns through is a fault.
#[inline(always)]
pub fn quietly(with_pidfd: bool) -> Result<Option<(i32, Option<OwnedFd>)>, Errno> {
    let (mut pidfd, mut thread_id) = (-1_i32, 0_usize);
    let mut flags = if with_pidfd { libc::CLONE_PIDFD } else { 0 };
    // The C library keeps the thread's id at this address, and the child needs its own there.
    let args = [libc::PR_GET_TID_ADDRESS as usize, output(&mut thread_id)];
    // SAFETY: the kernel writes one pointer.
    if unsafe { raw::syscall(Sysno::prctl, args) }.is_ok() && cfg!(target_env = "gnu") {
        flags |= libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID;
    }
    let args = [flags as usize, 0, output(&mut pidfd), thread_id];
    // SAFETY: the child has its own copy of memory and descriptors, and the pidfd is new.
    unsafe {
        let pid = raw::syscall(Sysno::clone, args)? as i32;
        Ok((pid != 0).then(|| (pid, with_pidfd.then(|| OwnedFd::from_raw_fd(pidfd)))))
    }
}
