//! Seccomp filters: rules, their compiler, and installation.

mod compile;

use std::os::fd::{FromRawFd, OwnedFd};

use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// What the kernel does with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Makes the call.
    Allow,
    /// Fails with this error.
    Refuse(Errno),
    /// Returns zero without making the call.
    Skip,
    /// Asks the filter's listener.
    Notify,
    /// Stops for the tracer, or fails with `ENOSYS` if there is none.
    Trace,
    /// Kills the process.
    Kill,
}

impl Action {
    fn code(self) -> u32 {
        match self {
            Action::Allow => libc::SECCOMP_RET_ALLOW,
            Action::Refuse(errno) => libc::SECCOMP_RET_ERRNO | errno.raw_os_error() as u32,
            Action::Skip => libc::SECCOMP_RET_ERRNO,
            Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
            Action::Trace => libc::SECCOMP_RET_TRACE,
            Action::Kill => libc::SECCOMP_RET_KILL_PROCESS,
        }
    }
}

/// A test of one argument: `argument & mask` is, or is not, `value`.
///
/// The kernel ignores the upper half of an `int` argument, so a test of one must too. Every
/// constructor but [`Condition::wide`] and [`Condition::not_null`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition {
    index: usize,
    mask: u64,
    value: u64,
    equal: bool,
}

impl Condition {
    /// All 64 bits of the argument, under `mask`, are `value`.
    pub const fn wide(index: usize, mask: u64, value: u64) -> Condition {
        assert!(index < 6 && value & !mask == 0);
        Condition {
            index,
            mask,
            value,
            equal: true,
        }
    }

    /// The argument's bits under `mask` are `value`.
    pub const fn masked(index: usize, mask: u32, value: u32) -> Condition {
        Condition::wide(index, mask as u64, value as u64)
    }

    /// The argument is `value`.
    pub const fn is(index: usize, value: u32) -> Condition {
        Condition::masked(index, u32::MAX, value)
    }

    /// The argument has at least one of `bits`.
    pub const fn has_any(index: usize, bits: u32) -> Condition {
        Condition::masked(index, bits, 0).negated()
    }

    /// The argument is a pointer other than null.
    pub const fn not_null(index: usize) -> Condition {
        Condition::wide(index, u64::MAX, 0).negated()
    }

    /// The opposite test.
    #[must_use]
    pub const fn negated(mut self) -> Condition {
        self.equal = !self.equal;
        self
    }

    /// Whether the test passes for these arguments.
    pub fn holds(&self, args: &[u64; 6]) -> bool {
        (args[self.index] & self.mask == self.value) == self.equal
    }
}

/// One case of one call. Of the rules for a call, the first whose conditions all hold decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule<'a> {
    /// The call.
    pub call: Sysno,
    /// What its arguments must satisfy.
    pub conditions: &'a [Condition],
    /// What happens then.
    pub action: Action,
}

/// A compiled filter.
#[derive(Clone, Debug)]
pub struct Filter {
    program: Vec<libc::sock_filter>,
}

/// Which threads a filter is installed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threads {
    /// The calling thread.
    Calling,
    /// Every thread of the process.
    All,
}

impl Filter {
    /// Compiles `rules` into a binary tree over the call's number. A call that no rule decides
    /// gets `default`. A call of another architecture, or of x32, gets `ENOSYS`.
    pub fn compile(rules: &[Rule<'_>], default: Action) -> Filter {
        let program = compile::compile(rules, default);
        Filter { program }
    }

    /// The filter with these instructions, each as the fields of a `sock_filter`.
    pub fn from_instructions(instructions: &[(u16, u8, u8, u32)]) -> Filter {
        let instruction = |&(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k };
        let program = instructions.iter().map(instruction).collect();
        Filter { program }
    }

    /// The filter's instructions.
    pub fn instructions(&self) -> &[libc::sock_filter] {
        &self.program
    }

    /// Installs the filter, setting `no_new_privs` first. Does not allocate.
    pub fn install(&self, threads: Threads) -> Result<(), Errno> {
        self.install_with(threads, 0).map(drop)
    }

    /// Installs the filter and returns its listener. Once the listener has received a call, only
    /// a fatal signal interrupts it. Does not allocate.
    pub fn install_with_listener(&self, threads: Threads) -> Result<OwnedFd, Errno> {
        let flags =
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let listener = self.install_with(threads, flags)?;
        // SAFETY: with `NEW_LISTENER` the result is a new descriptor, which nothing else owns.
        Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
    }

    fn install_with(&self, threads: Threads, mut flags: libc::c_ulong) -> Result<usize, Errno> {
        rustix::thread::set_no_new_privs(true)?;
        if threads == Threads::All {
            flags |= libc::SECCOMP_FILTER_FLAG_TSYNC | libc::SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
        }
        let (mode, header) = (libc::SECCOMP_SET_MODE_FILTER as usize, self.header()?);
        // SAFETY: the kernel copies `header` and the instructions that it counts.
        unsafe { raw::syscall(Sysno::seccomp, [mode, flags as usize, input(&header)]) }
    }

    /// A `struct sock_fprog` that points into this filter.
    pub(crate) fn header(&self) -> Result<libc::sock_fprog, Errno> {
        Ok(libc::sock_fprog {
            len: u16::try_from(self.program.len()).map_err(|_| Errno::TOOBIG)?,
            filter: self.program.as_ptr().cast_mut(),
        })
    }
}
