//! Starts a program from a descriptor, with only the descriptors that are listed.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use super::stack::Stack;
use super::{child, fork};
use crate::raw::{self, input};
use crate::signal::SignalSet;
use crate::{Errno, Sysno};

/// What runs in the child just before the program, given the child's private descriptors. It shares
/// the parent's memory and local storage, so it makes raw calls only: no allocation and no lock.
pub type Hook<'a> = &'a (dyn Fn(&[BorrowedFd<'_>]) -> Result<(), Errno> + Sync);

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
    /// Descriptors for the hook, which the program does not get.
    pub private: &'a [BorrowedFd<'a>],
}

impl Spawn<'_> {
    /// Starts it, and returns its id once the program has replaced the child. If there is
    /// something to do `meanwhile`, which must share no state with the hook, this thread does it.
    pub fn start(&self, hook: Hook<'_>, meanwhile: Option<impl FnOnce()>) -> Result<i32, Errno> {
        let (arguments, environment) = (
            raw::pointers(self.arguments),
            raw::pointers(self.environment),
        );
        let sources = self
            .descriptors
            .iter()
            .chain([&self.program])
            .chain(self.private);
        let mut sources: Vec<RawFd> = sources.map(AsRawFd::as_raw_fd).collect();
        let kept: Vec<RawFd> = (0..sources.len() as RawFd).collect();
        // SAFETY: only the hook uses these, and by then they are open.
        let borrow = |number: &RawFd| unsafe { BorrowedFd::borrow_raw(*number) };
        let private: Vec<_> = kept[self.descriptors.len() + 1..]
            .iter()
            .map(borrow)
            .collect();
        let mut result = Ok(());
        let mut child = || {
            // SAFETY: this runs only in the child, which ends in `exec` or `exit`.
            result = unsafe {
                arrange(&mut sources, self.descriptors.len())
                    .and_then(|()| fork::close_all_but(&kept))
                    .map(|()| fork::default_actions(fork::ALL_SIGNALS))
                    .and_then(|()| hook(&private))
                    .and_then(|()| self.execute(&arguments, &environment))
            };
            127
        };
        let stack = Stack::new()?;
        // SAFETY: nothing else uses the stack, and the child makes raw calls only.
        let pid = unsafe {
            match meanwhile {
                Some(meanwhile) => {
                    fork::beside_in_borrowed_memory(stack.end(), &mut child, meanwhile)
                }
                None => fork::in_borrowed_memory(stack.end(), &mut child),
            }
        }?;
        result.map(|()| pid).inspect_err(|_| _ = child::reap(pid))
    }

    /// # Safety
    ///
    /// The descriptors must have been arranged, and both lists must end with a null pointer.
    unsafe fn execute(&self, arguments: &[usize], environment: &[usize]) -> Result<(), Errno> {
        SignalSet::default().set_mask();
        let args = [
            self.descriptors.len(),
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
