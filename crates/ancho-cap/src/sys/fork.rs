//! Making processes and threads that the program does not notice.

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ancho_sys::process::exit;
use ancho_sys::signal::{SignalSet, reset_dispositions};
use rustix::mm::{MapFlags, ProtFlags};

use super::{Errno, Sysno, child, errno, output, syscall};

/// Blocks every signal in this thread until it is dropped.
struct BlockedSignals(SignalSet);

impl BlockedSignals {
    fn all() -> BlockedSignals {
        BlockedSignals(SignalSet::ALL.block())
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        self.0.set_mask();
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
            unsafe { syscall(Sysno::close_range, [first, end - 1]) }?;
        }
        first = end + 1;
    }
    Ok(())
}

type Work<'a> = &'a mut dyn FnMut();

/// Runs `work` in a child that shares this memory, and waits until that exits or calls `execve`.
/// The child blocks every signal, and has no exit signal. Returns its id.
///
/// # Safety
///
/// `work` has this thread's local storage. It must not allocate, take a lock or panic, except in a
/// process that it forks.
pub unsafe fn vfork(mut work: Work<'_>) -> Result<i32, Errno> {
    // A process that `work` forks goes on using the stack.
    const STACK: usize = 8 << 20;
    extern "C" fn run(work: *mut c_void) -> c_int {
        // SAFETY: the pointer is to the `Work` below, whose thread waits meanwhile.
        unsafe { (*work.cast::<Work<'_>>())() };
        127
    }
    let _blocked = BlockedSignals::all();
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let kind = MapFlags::PRIVATE | MapFlags::STACK | MapFlags::NORESERVE;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK;
    // SAFETY: the stack is a new mapping, which the child has left when `clone` returns.
    unsafe {
        let stack = rustix::mm::mmap_anonymous(std::ptr::null_mut(), STACK, access, kind)?;
        let pid = checked(libc::clone(
            run,
            stack.byte_add(STACK),
            flags,
            (&raw mut work).cast(),
        ));
        let _ = rustix::mm::munmap(stack, STACK);
        pid
    }
}

/// Runs `work` in a copy of this process that blocks every signal, and returns the copy's id. The
/// C library leaves the allocator usable there, whatever other threads were doing.
///
/// # Safety
///
/// `work` must not use what another thread may have been changing.
pub unsafe fn fork(work: Work<'_>) -> Result<i32, Errno> {
    let _blocked = BlockedSignals::all();
    // SAFETY: the copy runs only `work`, which the caller vouches for.
    let pid = checked(unsafe { libc::fork() })?;
    if pid == 0 {
        let _ = catch_unwind(AssertUnwindSafe(work));
        exit(127);
    }
    Ok(pid)
}

fn checked(pid: i32) -> Result<i32, Errno> {
    if pid < 0 {
        return Err(errno(std::io::Error::last_os_error()));
    }
    Ok(pid)
}

/// Whose child a helper process is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Parent {
    /// It is an orphan, and this process sees no `SIGCHLD`.
    #[default]
    Init,
    /// It is a child of this process's parent.
    Shared,
}

/// Runs `main` in a copy of this process that holds only the descriptors `kept`, and returns the
/// copy's id. The copy has its own session, blocks every signal, and has no signal handler.
///
/// # Safety
///
/// `main` must use no other descriptor that is open now, and nothing that another thread may have
/// been changing. With [`Parent::Shared`] there must be no other thread.
pub unsafe fn helper(
    parent: Parent,
    mut kept: Vec<RawFd>,
    main: impl FnOnce(),
) -> Result<i32, Errno> {
    kept.sort_unstable();
    let mut main = Some(main);
    let mut run = || {
        let _ = reset_dispositions(SignalSet::default());
        let _ = rustix::process::setsid();
        // SAFETY: this never returns to code that owns the other descriptors.
        if let (Ok(()), Some(main)) = (unsafe { close_all_but(&kept) }, main.take()) {
            let _ = catch_unwind(AssertUnwindSafe(main));
        }
        exit(0)
    };
    if parent == Parent::Shared {
        let _blocked = BlockedSignals::all();
        // SAFETY: there is no other thread, and the copy runs only `main`.
        return match unsafe { syscall(Sysno::clone, [libc::CLONE_PARENT as usize]) }? {
            0 => run(),
            pid => Ok(pid as i32),
        };
    }
    let mut result = Err(Errno::CHILD);
    // SAFETY: the first child only forks, as this thread could have done.
    child::reap(unsafe { vfork(&mut || result = fork(&mut || _ = run())) }?)?;
    result
}

/// Runs `main` on a thread that blocks every signal, and keeps `state` for it for ever. Unlike one
/// of `std`'s the thread allocates nothing, so it never holds a lock of the allocator.
pub fn start_thread<T: Sync>(state: T, main: fn(&T)) -> Result<&'static T, Errno> {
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

/// Forks a child that has no exit signal, and that `waitpid(-1)` does not see. Returns its id and
/// a pidfd of it, or `None` in the child.
///
/// # Safety
///
/// Handlers of `pthread_atfork` do not run. If another thread may be running, the child must call
/// only async-signal-safe functions.
pub unsafe fn fork_without_signal() -> Result<Option<(i32, OwnedFd)>, Errno> {
    let (mut pidfd, mut thread_id) = (-1_i32, 0_usize);
    let mut flags = libc::CLONE_PIDFD;
    // The C library keeps the thread's id at this address, and the child needs its own there.
    let args = [libc::PR_GET_TID_ADDRESS as usize, output(&mut thread_id)];
    // SAFETY: the kernel writes one pointer.
    if unsafe { syscall(Sysno::prctl, args) }.is_ok() && cfg!(target_env = "gnu") {
        flags |= libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID;
    }
    // x86-64 takes that address fourth and arm64 fifth. The other place is for `CLONE_SETTLS`.
    let args = [flags as usize, 0, output(&mut pidfd), thread_id, thread_id];
    // SAFETY: the child has its own copy of memory and descriptors, and the pidfd is new.
    unsafe {
        match syscall(Sysno::clone, args)? {
            0 => Ok(None),
            pid => Ok(Some((pid as i32, OwnedFd::from_raw_fd(pidfd)))),
        }
    }
}
