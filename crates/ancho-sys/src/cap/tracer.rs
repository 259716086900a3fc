//! The part of ptrace that a monitor of seccomp's `Trace` action uses.

use std::os::fd::OwnedFd;

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC;

/// A traced thread, by its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub i32);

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

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    /// The call being made, if it is a known one.
    pub fn call(&self) -> Option<Sysno> {
        Sysno::new(self.0.orig_rax as u32 as usize)
    }

    /// The call's arguments.
    pub fn args(&self) -> [u64; 6] {
        let r = &self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]
    }

    /// The call's result, negative for an error.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// The stack pointer.
    pub fn stack(&self) -> u64 {
        self.0.rsp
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

    /// The same registers with this result, which may be one of the kernel's restart codes.
    #[must_use]
    pub fn returning(mut self, result: i64) -> Registers {
        self.0.rax = result as u64;
        self
    }

    /// The same registers, making no call.
    #[must_use]
    pub fn skipping(mut self) -> Registers {
        self.0.orig_rax = u64::MAX;
        self
    }
}

impl Tracee {
    /// Attaches to the thread and all that it will start. They die if the tracer does. One that is
    /// not `alone` in its process reports [`Stop::Exiting`].
    pub fn seize(self, alone: bool) -> Result<(), Errno> {
        let exits = if alone { 0 } else { libc::PTRACE_O_TRACEEXIT };
        self.command(libc::PTRACE_SEIZE as usize, (OPTIONS | exits) as usize)
    }

    /// Makes it report [`Stop::Exiting`]. A first thread is not [`Stop::Gone`] until the last is.
    pub fn report_exit(self) -> Result<(), Errno> {
        let options = OPTIONS | libc::PTRACE_O_TRACEEXIT;
        self.command(libc::PTRACE_SETOPTIONS as usize, options as usize)
    }

    /// Lets it run with `signal`, or none if zero, and if `stepping` only to a call's next edge.
    pub fn resume(self, stepping: bool, signal: i32) -> Result<(), Errno> {
        let request = if stepping {
            libc::PTRACE_SYSCALL
        } else {
            libc::PTRACE_CONT
        };
        self.command(request as usize, signal as usize)
    }

    /// Leaves it stopped until job control continues it.
    pub fn listen(self) -> Result<(), Errno> {
        self.command(libc::PTRACE_LISTEN as usize, 0)
    }

    /// Makes it stop soon.
    pub fn interrupt(self) -> Result<(), Errno> {
        self.command(libc::PTRACE_INTERRUPT as usize, 0)
    }

    /// Its registers.
    pub fn registers(self) -> Result<Registers, Errno> {
        // SAFETY: the structure holds only integers.
        let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes one such structure.
        unsafe { self.request(libc::PTRACE_GETREGS as usize, 0, output(&mut registers)) }?;
        Ok(Registers(registers))
    }

    /// Replaces its registers.
    pub fn set_registers(self, registers: &Registers) -> Result<(), Errno> {
        // SAFETY: the request reads one such structure.
        unsafe { self.request(libc::PTRACE_SETREGS as usize, 0, input(&registers.0)) }
    }

    /// Whether a [`Stop::Syscall`] is the call's end.
    pub fn is_leaving_call(self) -> Result<bool, Errno> {
        const GET_SYSCALL_INFO: usize = 0x420e;
        const EXIT: u8 = 2;
        let mut operation = 0_u8;
        // SAFETY: the request writes no more than the one byte that it is offered.
        unsafe { self.request(GET_SYSCALL_INFO, 1, output(&mut operation)) }?;
        Ok(operation == EXIT)
    }

    /// The new thread of a [`Stop::Birth`], or the former id at a [`Stop::Exec`].
    pub fn other_thread(self) -> Result<Tracee, Errno> {
        let mut message = 0_u64;
        // SAFETY: the request writes one long.
        unsafe { self.request(libc::PTRACE_GETEVENTMSG as usize, 0, output(&mut message)) }?;
        Ok(Tracee(message as i32))
    }

    /// Replaces its mask of blocked signals, and returns the old one.
    pub fn swap_signal_mask(self, mask: u64) -> Result<u64, Errno> {
        const GET_SIGMASK: usize = 0x420a;
        const SET_SIGMASK: usize = 0x420b;
        let mut old = 0_u64;
        // SAFETY: each request moves the eight bytes that it is offered.
        unsafe {
            self.request(GET_SIGMASK, 8, output(&mut old))?;
            self.request(SET_SIGMASK, 8, input(&mask))?;
        }
        Ok(old)
    }

    /// Whether it is traced by this process, and its death has not been collected.
    pub fn is_traced(self) -> bool {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        let args = [libc::P_PID as usize, self.0 as usize, 0, flags as usize];
        // SAFETY: no pointer is passed.
        unsafe { raw::syscall(Sysno::waitid, args) }.is_ok()
    }

    /// Whether it is a thread of the process `pid`.
    pub fn belongs_to(self, pid: i32) -> bool {
        // SAFETY: signal zero is not sent.
        unsafe {
            raw::syscall(Sysno::tgkill, [pid as usize, self.0 as usize, 0]) != Err(Errno::SRCH)
        }
    }

    /// Kills its process.
    pub fn kill(self) {
        // SAFETY: the signal goes to another process.
        let _ = unsafe { raw::syscall(Sysno::tkill, [self.0 as usize, libc::SIGKILL as usize]) };
    }

    fn command(self, request: usize, value: usize) -> Result<(), Errno> {
        // SAFETY: every caller passes a request whose data is a number.
        unsafe { self.request(request, 0, value) }
    }

    /// # Safety
    ///
    /// `address` and `data` must be what `request` expects.
    unsafe fn request(self, request: usize, address: usize, data: usize) -> Result<(), Errno> {
        // SAFETY: the caller vouches for the arguments.
        unsafe { raw::syscall(Sysno::ptrace, [request, self.0 as usize, address, data]) }.map(drop)
    }
}

/// The next report of any tracee, without waiting. Fails with `ECHILD` when none is left.
pub fn next_stop() -> Result<Option<(Tracee, Stop)>, Errno> {
    let mut status = 0_i32;
    let flags = (libc::__WALL | libc::WNOHANG) as usize;
    // SAFETY: the kernel writes one int.
    let thread = unsafe { raw::syscall(Sysno::wait4, [usize::MAX, output(&mut status), flags]) }?;
    Ok((thread != 0).then(|| (Tracee(thread as i32), decode(status))))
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

/// A descriptor that turns readable when a tracee reports. `SIGCHLD` must be blocked.
pub fn reports() -> Result<OwnedFd, Errno> {
    let mask = 1_u64 << (libc::SIGCHLD - 1);
    let flags = (libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) as usize;
    // SAFETY: the kernel reads the mask and returns a new descriptor.
    unsafe { raw::descriptor(Sysno::signalfd4, [usize::MAX, input(&mask), 8, flags]) }
}
