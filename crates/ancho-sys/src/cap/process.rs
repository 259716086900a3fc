//! Making processes, and asking about this one.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use rustix::mm::{MapFlags, ProtFlags};

use super::last_error;
use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

/// The `prctl` option that carries a request to the monitor. The kernel has no such option.
pub const REQUEST: u32 = u32::from_be_bytes(*b"anch");

/// Makes a request of the monitor. Fails with `EINVAL` if there is none.
pub fn request(operation: u64, args: [u64; 4]) -> Result<u64, Errno> {
    let [a, b, c, d] = args.map(|argument| argument as usize);
    // SAFETY: the kernel refuses the option, and the monitor takes the arguments as numbers.
    unsafe {
        raw::syscall(
            Sysno::prctl,
            [REQUEST as usize, operation as usize, a, b, c, d],
        )
    }
    .map(|value| value as u64)
}

/// Whether starting the program gave it privilege, as set-user-ID does.
pub fn is_privileged_run() -> bool {
    // SAFETY: the function only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// A variable, unless the program is privileged and must not trust its environment.
pub fn trusted_variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|_| !is_privileged_run())
}

/// The shared library that holds the code at `address`, or `None` if the program itself does.
pub fn library_of(address: usize) -> Option<PathBuf> {
    let find = |address: usize| {
        // SAFETY: the structure holds only pointers, and `dladdr` only compares the address.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(address as *const c_void, &raw mut found) != 0).then_some(found)
        }
    };
    // SAFETY: the function only reads the auxiliary vector.
    let program = find(unsafe { libc::getauxval(libc::AT_PHDR) } as usize)?;
    let found = find(address).filter(|found| found.dli_fbase != program.dli_fbase)?;
    // SAFETY: the loader keeps the name while the library is loaded.
    let name = unsafe { CStr::from_ptr(found.dli_fname) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Takes a descriptor that this program was started with. Each number can be taken once.
pub fn inherited(number: RawFd) -> Result<OwnedFd, Errno> {
    // Whatever Rust opens is close-on-exec, so one that is not has no owner yet.
    // SAFETY: neither command takes a pointer, and setting the flag records the new owner.
    unsafe {
        if raw::syscall(Sysno::fcntl, [number as usize, libc::F_GETFD as usize])? != 0 {
            return Err(Errno::BADF);
        }
        raw::syscall(Sysno::fcntl, [number as usize, libc::F_SETFD as usize, 1])?;
        Ok(OwnedFd::from_raw_fd(number))
    }
}

/// Whether this is known to be the process's only thread.
pub fn is_single_threaded() -> bool {
    // SAFETY: with this flag the call changes nothing, and succeeds only if there is no other.
    unsafe { raw::syscall(Sysno::unshare, [libc::CLONE_THREAD as usize]) }.is_ok()
}

/// Ends the process at once, without exit handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe { libc::_exit(status) }
}

/// Blocks every signal in this thread until it is dropped.
pub struct BlockedSignals(u64);

impl BlockedSignals {
    /// Blocks them.
    pub fn all() -> BlockedSignals {
        BlockedSignals(set_signal_mask(u64::MAX))
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        set_signal_mask(self.0);
    }
}

pub(super) fn set_signal_mask(mask: u64) -> u64 {
    let mut old = 0_u64;
    let args = [
        libc::SIG_SETMASK as usize,
        input(&mask),
        output(&mut old),
        8,
    ];
    // SAFETY: the kernel reads one mask and writes another.
    let _ = unsafe { raw::syscall(Sysno::rt_sigprocmask, args) };
    old
}

/// Forgets the handlers, and the ignored signals, of the program that this process was copied from.
pub(super) fn default_signal_actions() {
    let default = [0_usize; 4];
    for signal in 1..=64 {
        // SAFETY: a zeroed `struct sigaction` is the default action.
        let _ = unsafe { raw::syscall(Sysno::rt_sigaction, [signal, input(&default), 0, 8]) };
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

/// Runs `work` in a child that shares this memory, on a stack of its own, while this thread waits.
///
/// # Safety
///
/// `work` runs with this thread's local storage, and must leave shared state as a call would.
pub(super) unsafe fn in_borrowed_memory(mut work: &mut dyn FnMut() -> i32) -> Result<i32, Errno> {
    const STACK: usize = 8 << 20;
    extern "C" fn start(work: *mut c_void) -> c_int {
        // SAFETY: the pointer is to `work` below, whose thread is suspended.
        unsafe { (*work.cast::<&mut dyn FnMut() -> i32>())() }
    }
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let kind = MapFlags::PRIVATE | MapFlags::STACK | MapFlags::NORESERVE;
    let _blocked = BlockedSignals::all();
    // SAFETY: the mapping is new, and the child has left it when `clone` returns.
    unsafe {
        let stack = rustix::mm::mmap_anonymous(std::ptr::null_mut(), STACK, access, kind)?;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK;
        let pid = libc::clone(start, stack.byte_add(STACK), flags, (&raw mut work).cast());
        let result = if pid < 0 { Err(last_error()) } else { Ok(pid) };
        let _ = rustix::mm::munmap(stack, STACK);
        result
    }
}

/// Waits for the child `pid`, whatever its exit signal, and gives its wait status.
pub fn reap(pid: i32) -> Result<i32, Errno> {
    let mut status = 0_i32;
    let args = [pid as usize, output(&mut status), libc::__WALL as usize];
    // SAFETY: the kernel writes one int.
    rustix::io::retry_on_intr(|| unsafe { raw::syscall(Sysno::wait4, args) })?;
    Ok(status)
}

/// Runs `main` in a copy of this process that is nobody's child here, and returns its id.
///
/// The copy blocks every signal, and should call [`leave_session`]. It holds only the descriptors in
/// `given`, and standard error if `with_errors`: `main` must use no other that was open before.
pub fn detach(
    given: Vec<OwnedFd>,
    with_errors: bool,
    main: impl FnOnce(Vec<OwnedFd>),
) -> Result<i32, Errno> {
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
    // SAFETY: the go-between only forks, as this thread could have done.
    reap(unsafe { in_borrowed_memory(&mut go_between) }?)?;
    result
}

/// The same with one process less, where no other thread uses this memory. The copy is a child,
/// which sends no signal when it ends, and which only a wait with `__WALL` sees.
pub fn detach_as_child(
    given: Vec<OwnedFd>,
    with_errors: bool,
    main: impl FnOnce(Vec<OwnedFd>),
) -> Result<i32, Errno> {
    let _blocked = BlockedSignals::all();
    // SAFETY: the child has its own copy of memory and descriptors, and runs only `main`.
    match unsafe { raw::syscall(Sysno::clone, [0, 0]) }? {
        0 => run_copy(given, with_errors, main),
        pid => Ok(pid as i32),
    }
}

fn run_copy(given: Vec<OwnedFd>, with_errors: bool, main: impl FnOnce(Vec<OwnedFd>)) -> ! {
    let mut kept: Vec<RawFd> = given.iter().map(AsRawFd::as_raw_fd).collect();
    kept.extend(with_errors.then_some(2));
    kept.sort_unstable();
    // SAFETY: this never returns to code that owns the other descriptors.
    if unsafe { close_all_but(&kept) }.is_ok() {
        let _ = catch_unwind(AssertUnwindSafe(|| main(given)));
    }
    exit(0)
}

/// Parts a detached process from the terminal and the signal handlers of its origin.
pub fn leave_session() {
    default_signal_actions();
    let _ = rustix::process::setsid();
}

/// Runs `main` on a thread that blocks every signal. Unlike one of `std`'s it allocates nothing,
/// so it adds no heap for `fork` to copy.
pub fn start_quiet_thread(main: fn()) -> Result<(), Errno> {
    extern "C" fn start(main: *mut c_void) -> *mut c_void {
        // SAFETY: the argument is the function that was passed below.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(main)() };
        std::ptr::null_mut()
    }
    let (_blocked, mut thread) = (BlockedSignals::all(), 0);
    // SAFETY: null asks for the default attributes.
    match unsafe { libc::pthread_create(&raw mut thread, std::ptr::null(), start, main as _) } {
        0 => Ok(()),
        code => Err(Errno::from_raw_os_error(code)),
    }
}

/// Forks a child that sends no signal when it ends, and that `waitpid(-1)` does not see. Returns
/// its id and a pidfd, or `None` in the child. Handlers of `pthread_atfork` do not run, so the
/// child of a threaded program may find a lock taken for ever.
pub fn fork_quietly() -> Result<Option<(i32, OwnedFd)>, Errno> {
    let (mut pidfd, mut thread_id) = (-1_i32, 0_usize);
    let mut flags = libc::CLONE_PIDFD;
    // The C library keeps the thread's id at this address, and the child needs its own there.
    // SAFETY: the kernel writes one pointer.
    let found = unsafe {
        raw::syscall(
            Sysno::prctl,
            [libc::PR_GET_TID_ADDRESS as usize, output(&mut thread_id)],
        )
    };
    if found.is_ok() && cfg!(target_env = "gnu") {
        flags |= libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID;
    }
    // SAFETY: the child has its own copy of memory and descriptors, and the pidfd is new.
    unsafe {
        let pid = raw::syscall(
            Sysno::clone,
            [flags as usize, 0, output(&mut pidfd), thread_id],
        )?;
        Ok((pid != 0).then(|| (pid as i32, OwnedFd::from_raw_fd(pidfd))))
    }
}

/// The size of `struct rusage`.
pub const USAGE_SIZE: usize = size_of::<libc::rusage>();

/// A wait status and a `struct rusage`.
pub type Outcome = (i32, [u8; USAGE_SIZE]);

/// Reaps the child behind `pidfd`, if it has ended.
pub fn bury(pidfd: BorrowedFd<'_>) -> Result<(), Errno> {
    wait(libc::P_PIDFD, pidfd.as_raw_fd(), libc::WNOHANG).map(drop)
}

/// Reaps the child `pid` and tells how it ended. Unless `blocking`, that is `None` while it runs.
pub fn outcome_of_child(pid: i32, blocking: bool) -> Result<Option<Outcome>, Errno> {
    wait(libc::P_PID, pid, if blocking { 0 } else { libc::WNOHANG })
}

fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> Result<Option<Outcome>, Errno> {
    let (mut information, mut usage) = ([0_i32; 32], [0_u8; USAGE_SIZE]);
    let flags = flags | libc::WEXITED | libc::__WALL;
    let args = [
        kind as usize,
        id as usize,
        output(&mut information),
        flags as usize,
        output(&mut usage),
    ];
    // SAFETY: the buffers have the sizes of `siginfo_t` and `struct rusage`.
    unsafe { raw::syscall(Sysno::waitid, args) }?;
    let (code, value) = (information[2], information[6]);
    let status = match code {
        libc::CLD_EXITED => value << 8,
        libc::CLD_DUMPED => value | 0x80,
        _ => value,
    };
    Ok((code != 0).then_some((status, usage)))
}

/// Sends any signal, or with zero none, to the one process `pid`.
pub fn signal(pid: i32, signal: i32) -> Result<(), Errno> {
    if pid <= 0 {
        return Err(Errno::SRCH);
    }
    // SAFETY: no pointer is passed.
    unsafe { raw::syscall(Sysno::kill, [pid as usize, signal as usize]) }.map(drop)
}

/// Runs a function before `main`, or when its library is loaded.
#[macro_export]
macro_rules! at_start {
    ($function:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".init_array")]
            static START: extern "C" fn() = {
                extern "C" fn start() {
                    $function
                }
                start
            };
        };
    };
}
