//! Starts a program from a descriptor, with only the descriptors that are listed.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::pipe::{PipeFlags, pipe_with};

use super::last_error;
use super::process::{self, BlockedSignals};
use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// What runs in the child just before the program, given the child's descriptors.
pub type Hook<'a> = &'a dyn Fn(&[BorrowedFd<'_>]) -> Result<(), Errno>;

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
    /// With a hook the child is a full fork. Without one it is cheaper.
    pub hook: Option<Hook<'a>>,
}

impl Spawn<'_> {
    /// Starts it, and returns its id once the program has replaced the child.
    pub fn start(&self) -> Result<i32, Errno> {
        let pointers = |strings: &[CString]| -> Vec<usize> {
            strings
                .iter()
                .map(|string| input(string.as_c_str()))
                .chain([0])
                .collect()
        };
        let (arguments, environment) = (pointers(self.arguments), pointers(self.environment));
        let (failure, report) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let sources = self
            .descriptors
            .iter()
            .chain([&self.program])
            .map(AsRawFd::as_raw_fd);
        let mut sources: Vec<RawFd> = sources.chain([report.as_raw_fd()]).collect();
        let count = self.descriptors.len();
        let kept: Vec<RawFd> = (0..sources.len() as RawFd).collect();
        let mut child = || {
            // SAFETY: this runs only in the child, which ends in `exec` or `exit`.
            unsafe {
                let error = arrange(&mut sources, count)
                    .and_then(|()| process::close_all_but(&kept))
                    .and_then(|()| self.execute(&arguments, &environment));
                let code = error.err().unwrap_or(Errno::IO).raw_os_error();
                let _ = raw::syscall(Sysno::write, [sources[count + 1] as usize, input(&code), 4]);
            }
            127
        };
        let pid = if self.hook.is_some() {
            fork(&mut child)?
        } else {
            // SAFETY: without a hook the child makes raw calls only.
            unsafe { process::in_borrowed_memory(&mut child) }?
        };
        drop(report);
        self.confirm(pid, &failure)
    }

    fn confirm(&self, pid: i32, failure: &OwnedFd) -> Result<i32, Errno> {
        if self.hook.is_some() {
            rustix::fs::fcntl_setfl(failure, rustix::fs::OFlags::empty())?;
        }
        let mut code = [0; 4];
        if rustix::io::retry_on_intr(|| rustix::io::read(failure, &mut code)) != Ok(4) {
            return Ok(pid);
        }
        let _ = process::reap(pid);
        Err(Errno::from_raw_os_error(i32::from_ne_bytes(code)))
    }

    /// # Safety
    ///
    /// The descriptors must have been arranged, and both lists must end with a null pointer.
    unsafe fn execute(&self, arguments: &[usize], environment: &[usize]) -> Result<(), Errno> {
        let count = self.descriptors.len();
        process::default_signal_actions();
        if let Some(hook) = self.hook {
            // SAFETY: these numbers are open until the `exec`.
            let borrow = |number| unsafe { BorrowedFd::borrow_raw(number as RawFd) };
            hook(&(0..count).map(borrow).collect::<Vec<_>>())?;
        }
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

fn fork(child: &mut dyn FnMut() -> i32) -> Result<i32, Errno> {
    let _blocked = BlockedSignals::all();
    // SAFETY: the child has its own memory, and does not return.
    match unsafe { libc::fork() } {
        0 => process::exit(child()),
        ..0 => Err(last_error()),
        pid => Ok(pid),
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
