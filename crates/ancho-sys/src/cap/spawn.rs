//! Starts a program from a descriptor, with only the descriptors that are listed.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use super::process;
use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// What runs in the child just before the program, given the child's descriptors. It shares the
/// parent's memory, so it must leave nothing there that describes the child, and no descriptor.
pub type Hook<'a> = &'a mut dyn FnMut(&[BorrowedFd<'_>]) -> Result<(), Errno>;

/// A program to start.
pub struct Spawn<'a> {
    /// The executable.
    pub program: BorrowedFd<'a>,
    /// Its arguments, the first being its name.
    pub arguments: &'a [CString],
    /// Its whole environment.
    pub environment: &'a [CString],
    /// Its descriptors 0, 1, 2 and so on.
    pub descriptors: &'a [BorrowedFd<'a>],
}

impl Spawn<'_> {
    /// Starts it, and returns its id once the program has replaced the child.
    pub fn start(&self, hook: Hook<'_>) -> Result<i32, Errno> {
        let (arguments, environment) = (
            raw::pointers(self.arguments),
            raw::pointers(self.environment),
        );
        let sources = self.descriptors.iter().chain([&self.program]);
        let mut sources: Vec<RawFd> = sources.map(AsRawFd::as_raw_fd).collect();
        let kept: Vec<RawFd> = (0..sources.len() as RawFd).collect();
        let mut result = Ok(());
        let mut child = || {
            // SAFETY: this runs only in the child, which ends in `exec` or `exit`.
            result = unsafe {
                arrange(&mut sources, self.descriptors.len())
                    .and_then(|()| process::close_all_but(&kept))
                    .and_then(|()| self.execute(&arguments, &environment, hook))
            };
            127
        };
        // SAFETY: the child makes raw calls, and calls the hook as this thread could have done.
        let pid = unsafe { process::in_borrowed_memory(&mut child) }?;
        result.map(|()| pid).inspect_err(|_| _ = process::reap(pid))
    }

    /// # Safety
    ///
    /// The descriptors must have been arranged, and both lists must end with a null pointer.
    unsafe fn execute(
        &self,
        arguments: &[usize],
        environment: &[usize],
        hook: Hook<'_>,
    ) -> Result<(), Errno> {
        let count = self.descriptors.len();
        process::default_signal_actions();
        // SAFETY: these numbers are open until the `exec`.
        let borrow = |number| unsafe { BorrowedFd::borrow_raw(number as RawFd) };
        hook(&(0..count).map(borrow).collect::<Vec<_>>())?;
        process::set_signal_mask(0);
        let args = [
            count,
            input(c""),
            input(arguments),
            input(environment),
            libc::AT_EMPTY_PATH as usize,
        ];
        // SAFETY: the caller vouches for the lists.
        unsafe { raw::syscall(Sysno::execveat, args) }.map(drop)
    }
}

/// Moves each source to the number that is its index. Only the first `inherited` survive `exec`.
///
/// # Safety
///
/// No owner of a descriptor may use it afterwards.
unsafe fn arrange(sources: &mut [RawFd], inherited: usize) -> Result<(), Errno> {
    let count = sources.len();
    for source in sources
        .iter_mut()
        .filter(|source| (**source as usize) < count)
    {
        let args = [*source as usize, libc::F_DUPFD_CLOEXEC as usize, count];
        // SAFETY: the command takes a number.
        *source = unsafe { raw::syscall(Sysno::fcntl, args) }? as RawFd;
    }
    for (number, source) in sources.iter_mut().enumerate() {
        let flags = if number < inherited {
            0
        } else {
            libc::O_CLOEXEC as usize
        };
        // SAFETY: the caller has given up whatever had this number.
        *source = unsafe { raw::syscall(Sysno::dup3, [*source as usize, number, flags]) }? as RawFd;
    }
    Ok(())
}
