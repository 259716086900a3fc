//! What a monitor of many threads needs of ptrace, beyond [`crate::ptrace`].

pub use crate::ptrace::{Registers, Tracee};
use crate::raw::{self, output};
use crate::{Errno, Sysno};

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC;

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

impl Registers {
    /// The call being made, if it is a known one.
    pub fn known_call(&self) -> Option<Sysno> {
        Sysno::new(self.0.orig_rax as u32 as usize)
    }

    /// The call's arguments.
    pub fn args(&self) -> [u64; 6] {
        self.call().1
    }

    /// The address of the next instruction.
    pub fn instruction(&self) -> u64 {
        self.0.rip
    }

    /// The same registers, making another call.
    #[must_use]
    pub fn calling(mut self, call: Sysno, args: [u64; 6]) -> Registers {
        let r = &mut self.0;
        r.orig_rax = call.id() as u64;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] = args;
        self
    }
}

impl Tracee {
    /// The thread with this id, which need not be traced yet.
    pub fn numbered(thread: i32) -> Tracee {
        Tracee { thread }
    }

    /// Attaches to the thread and all that it will start. They die if the tracer does. One that is
    /// not `alone` in its process reports [`Stop::Exiting`].
    pub fn monitor(self, alone: bool) -> Result<(), Errno> {
        let exits = if alone { 0 } else { libc::PTRACE_O_TRACEEXIT };
        self.command(libc::PTRACE_SEIZE, (OPTIONS | exits) as usize)
    }

    /// Makes it report [`Stop::Exiting`]. A first thread is not [`Stop::Gone`] until the last is.
    pub fn report_exit(self) -> Result<(), Errno> {
        let options = OPTIONS | libc::PTRACE_O_TRACEEXIT;
        self.command(libc::PTRACE_SETOPTIONS, options as usize)
    }

    /// Lets it run with `signal`, or none if zero, and if `stepping` only to a call's next edge.
    pub fn resume(self, stepping: bool, signal: i32) -> Result<(), Errno> {
        if stepping {
            self.run_to_syscall(signal)
        } else {
            self.run(signal)
        }
    }

    /// Whether a [`Stop::Syscall`] is the call's end.
    pub fn is_leaving_call(self) -> Result<bool, Errno> {
        let mut operation = 0_u8;
        // SAFETY: the request writes no more than the one byte that it is offered.
        unsafe { self.request(libc::PTRACE_GET_SYSCALL_INFO, 1, output(&mut operation)) }?;
        Ok(operation == libc::PTRACE_SYSCALL_INFO_EXIT)
    }

    /// Whether it is traced by this process, and its death has not been collected.
    pub fn is_traced(self) -> bool {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        let args = [
            libc::P_PID as usize,
            self.thread as usize,
            0,
            flags as usize,
        ];
        // SAFETY: no pointer is passed.
        unsafe { raw::syscall(Sysno::waitid, args) }.is_ok()
    }

    /// Whether it is a thread of the process `pid`.
    pub fn belongs_to(self, pid: i32) -> bool {
        // SAFETY: signal zero is not sent.
        unsafe {
            raw::syscall(Sysno::tgkill, [pid as usize, self.thread as usize, 0]) != Err(Errno::SRCH)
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
    let mut status = 0_i32;
    let flags = (libc::__WALL | libc::WNOHANG) as usize;
    // SAFETY: the kernel writes one int.
    let thread = unsafe { raw::syscall(Sysno::wait4, [usize::MAX, output(&mut status), flags]) }?;
    Ok((thread != 0).then(|| (Tracee::numbered(thread as i32), decode(status))))
}

fn decode(status: i32) -> Stop {
    if !libc::WIFSTOPPED(status) {
        return Stop::Gone;
    }
    let signal = libc::WSTOPSIG(status);
    match status >> 16 {
        0 if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        0 => Stop::Signal(signal),
        libc::PTRACE_EVENT_SECCOMP => Stop::Filter,
        libc::PTRACE_EVENT_EXEC => Stop::Exec,
        libc::PTRACE_EVENT_EXIT => Stop::Exiting,
        libc::PTRACE_EVENT_STOP if signal == libc::SIGTRAP => Stop::Interrupt,
        libc::PTRACE_EVENT_STOP => Stop::Group,
        _ => Stop::Birth,
    }
}
