//! What a monitor of many threads needs of ptrace, beyond [`crate::ptrace`].

use crate::ptrace::{self, Options};
pub use crate::ptrace::{Registers, Tracee};
use crate::{Errno, Sysno, raw};

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT;

/// Why a thread reported to its tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A filter asked about a call.
    Filter,
    /// It is entering or leaving a call.
    Syscall,
    /// It made a thread or a process.
    Birth,
    /// It replaced its program.
    Exec,
    /// It is about to exit.
    Exiting,
    /// It is gone.
    Gone,
    /// It is new, or was interrupted.
    Interrupt,
    /// Job control stopped it.
    Group,
    /// It is about to take this signal.
    Signal(i32),
}

impl Tracee {
    /// Attaches to the thread and all that it will start. One that is not `alone` in its process
    /// reports [`Stop::Exiting`].
    pub fn monitor(self, alone: bool) -> Result<(), Errno> {
        self.seize(Options {
            seccomp: true,
            exiting: !alone,
        })
    }

    /// Makes it report [`Stop::Exiting`]. A first thread is not [`Stop::Gone`] until the last is.
    pub fn report_exit(self) -> Result<(), Errno> {
        let args = [
            libc::PTRACE_SETOPTIONS as usize,
            self.thread() as usize,
            0,
            OPTIONS as usize,
        ];
        // SAFETY: no pointer is passed.
        unsafe { raw::syscall(Sysno::ptrace, args) }.map(drop)
    }

    /// The thread that a [`Stop::Birth`] reports.
    pub fn clone_made(self) -> Result<Tracee, Errno> {
        self.event_thread()
    }

    /// Whether it is a thread of the process `pid`.
    pub fn belongs_to(self, pid: i32) -> bool {
        // SAFETY: signal zero is not sent.
        unsafe {
            raw::syscall(Sysno::tgkill, [pid as usize, self.thread() as usize, 0])
                != Err(Errno::SRCH)
        }
    }
}

/// Tells Yama which process may trace this one, or none if zero. Fails with `EINVAL` where Yama is
/// absent. It leaves `errno` alone, whichever backend `rustix` has.
pub fn admit(tracer: i32) -> Result<(), Errno> {
    let args = [libc::PR_SET_PTRACER as usize, tracer as usize];
    // SAFETY: no pointer is passed.
    unsafe { raw::syscall(Sysno::prctl, args) }.map(drop)
}

/// The next report of any tracee, without waiting. Fails with `ECHILD` when none is left.
pub fn next_stop() -> Result<Option<(Tracee, Stop)>, Errno> {
    let rename = |stop| match stop {
        ptrace::Stop::Syscall => Stop::Syscall,
        ptrace::Stop::Seccomp => Stop::Filter,
        ptrace::Stop::Clone => Stop::Birth,
        ptrace::Stop::Exec => Stop::Exec,
        ptrace::Stop::Exiting => Stop::Exiting,
        ptrace::Stop::Gone => Stop::Gone,
        ptrace::Stop::Interrupt => Stop::Interrupt,
        ptrace::Stop::Group => Stop::Group,
        ptrace::Stop::Signal(signal) => Stop::Signal(signal),
    };
    Ok(ptrace::try_wait()?.map(|(tracee, stop)| (tracee, rename(stop))))
}
