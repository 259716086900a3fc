//! Asking about this process.

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ancho_sys::process::is_privileged_image;

use super::{Errno, Sysno, syscall};

/// The `prctl` option that carries a request to the monitor. The kernel has no such option.
pub const REQUEST: u32 = u32::from_be_bytes(*b"anch");

/// Makes a request of the monitor. Fails with `EINVAL` if there is none.
pub fn request(operation: u64, args: [u64; 4]) -> Result<u64, Errno> {
    let [a, b, c, d] = args.map(|argument| argument as usize);
    let args = [REQUEST as usize, operation as usize, a, b, c, d];
    // SAFETY: the kernel refuses the option, and the monitor takes the arguments as numbers.
    unsafe { syscall(Sysno::prctl, args) }.map(|value| value as u64)
}

/// A variable, unless the program is privileged and must not trust its environment.
pub fn trusted_variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|_| !is_privileged_image())
}

fn dladdr(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: the structure holds only pointers, and `dladdr` only compares the address.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address as *const c_void, &raw mut found) != 0).then_some(found)
    }
}

/// The shared library that holds the code at `address`, or `None` if the program itself does.
pub fn library_of(address: usize) -> Option<PathBuf> {
    // SAFETY: the function only reads the auxiliary vector.
    let program = dladdr(unsafe { libc::getauxval(libc::AT_PHDR) } as usize)?;
    let found = dladdr(address).filter(|found| found.dli_fbase != program.dli_fbase)?;
    // SAFETY: the loader keeps the name while the library is loaded.
    let name = unsafe { CStr::from_ptr(found.dli_fname) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// Whether this is known to be the process's only thread.
pub fn is_single_threaded() -> bool {
    // SAFETY: with this flag the call changes nothing, and succeeds only if there is no other.
    unsafe { syscall(Sysno::unshare, [libc::CLONE_THREAD as usize]) }.is_ok()
}

/// Whether the C library has started no thread. It knows nothing of one made by a raw `clone`.
pub fn has_started_no_thread() -> bool {
    // SAFETY: the name is a string. The symbol, if the library has it, is a `char` that only a
    // process's one thread changes.
    unsafe {
        let flag = libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr());
        !flag.is_null() && flag.cast::<u8>().read() != 0
    }
}
