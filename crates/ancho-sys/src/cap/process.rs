//! Asking about this process.

use std::ffi::{CStr, OsStr, c_void};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::{Errno, Sysno, raw};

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

/// Whether `pidfd_getfd` gets past this process's filters, as it does not in a default container.
pub fn may_take_descriptors() -> bool {
    // SAFETY: the call fails, for no descriptor has this number.
    unsafe { raw::syscall(Sysno::pidfd_getfd, [usize::MAX, 0, 0]) == Err(Errno::BADF) }
}

/// Ends the process at once, without exit handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe { libc::_exit(status) }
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
