//! Forking, and the little that a forked process needs and `rustix` lacks.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::process::Pid;

use crate::{Errno, Sysno, raw};

/// `clone` without a new stack. Returns the child's number in the parent, and `None` in the child.
/// `flags` holds the namespaces, what is shared, and the signal that the child's end raises.
///
/// # Safety
///
/// `flags` must not share memory. No `atfork` handler runs, so if another thread could hold a lock,
/// the child may neither allocate nor lock. The child must end with [`exit`] or `execve`. With
/// `CLONE_FILES`, neither process may close a descriptor that the other still uses.
pub unsafe fn fork(flags: i32) -> Result<Option<Pid>, Errno> {
    // SAFETY: all arguments but the flags are null, so their order on each processor does not
    // matter. The caller vouches for the rest.
    let child = unsafe { raw::syscall(Sysno::clone, [flags as usize]) }?;
    Ok(Pid::from_raw(child as i32))
}

/// Ends this process at once, without destructors or `atexit` handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: the call passes no memory, and does not return.
    unsafe { libc::_exit(status) }
}

/// Closes every descriptor but `kept`.
///
/// # Safety
///
/// Nothing may use or drop any other descriptor that the process held.
pub unsafe fn close_all_but(kept: BorrowedFd<'_>) -> Result<(), Errno> {
    let kept = kept.as_raw_fd() as usize;
    // SAFETY: the calls pass no memory, and the caller vouches for the descriptors.
    unsafe {
        if kept > 0 {
            raw::syscall(Sysno::close_range, [0, kept - 1])?;
        }
        raw::syscall(Sysno::close_range, [kept + 1, u32::MAX as usize]).map(drop)
    }
}

/// Whether this program gained privilege as it was executed, and so must not trust its caller.
pub fn is_privileged_image() -> bool {
    // SAFETY: the function only reads the auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}
