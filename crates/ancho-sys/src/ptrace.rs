//! Tracing one thread. Every method must be called by the thread that seized it.

use crate::raw::{self, input, output};
use crate::{Errno, Sysno};

/// A thread that this one traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee {
    pub(crate) thread: i32,
}

/// Why a tracee stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is entering or leaving a system call.
    Syscall,
    /// A filter has selected the call that it is entering.
    Filtered,
    /// It was interrupted, or is new.
    Paused,
    /// Its process has been stopped by a signal.
    Suspended,
    /// It made a thread or a process, which is traced too.
    Cloned,
    /// It has a new image that has not yet run.
    Executed,
    /// It is about to receive this signal.
    Signal(i32),
}

/// The last argument of the `ppoll` in which a thread waits for its next tracer.
pub const PARKED: u64 = u64::from_be_bytes(*b"anchpark");

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(pub(crate) libc::user_regs_struct);

#[cfg(target_arch = "x86_64")]
impl Registers {
    /// The number and arguments of the call that the thread is entering.
    pub fn call(&self) -> (i64, [u64; 6]) {
        let r = &self.0;
        (r.orig_rax as i64, [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9])
    }

    /// Given registers from just after a system call, those that make another in its place.
    #[must_use]
    pub fn repeating_as(mut self, call: Sysno, args: [u64; 6]) -> Registers {
        const INSTRUCTION_LENGTH: u64 = 2;
        let r = &mut self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] = args;
        r.rip = r.rip.wrapping_sub(INSTRUCTION_LENGTH);
        r.rax = call.id() as u64;
        // Keeps the kernel from restarting the interrupted call as well.
        r.orig_rax = u64::MAX;
        self
    }

    /// What the last call returned.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// The same registers, with `result` as what the last call returned.
    #[must_use]
    pub fn returning(mut self, result: i64) -> Registers {
        self.0.rax = result as u64;
        self
    }

    /// Given registers from the entry to a call, those with which the kernel does not make it.
    #[must_use]
    pub fn skipping(mut self) -> Registers {
        self.0.orig_rax = u64::MAX;
        self
    }

    /// Given registers from just after a system call, those with which a thread that blocks all
    /// signals can be left untraced. It waits in a `ppoll` of nothing. Should it get past that, by
    /// a filter of its own or by new code, the trap flag kills it after one instruction.
    #[must_use]
    pub fn parked(self) -> Registers {
        const TRAP_FLAG: u64 = 0x100;
        let mut parked = self.repeating_as(Sysno::ppoll, [0, 0, 0, 0, 0, PARKED]);
        parked.0.eflags |= TRAP_FLAG;
        parked
    }

    /// Whether a thread that was given [`Registers::parked`] of `before` is still there.
    pub fn is_parked(&self, before: &Registers) -> bool {
        let place = |r: &Registers| (r.0.rsp, r.call().1);
        place(self) == place(&before.parked())
            && [before.0.rip, before.parked().0.rip].contains(&self.0.rip)
    }

    /// The lowest address of the stack that the thread may be using.
    pub fn stack_end(&self) -> u64 {
        const RED_ZONE: u64 = 128;
        self.0.rsp.wrapping_sub(RED_ZONE)
    }
}

impl Tracee {
    /// Starts to trace `thread` and asks it to stop. It dies if this thread does.
    pub fn seize(thread: i32) -> Result<Tracee, Errno> {
        Tracee::seize_with(thread, 0)
    }

    /// Like [`Tracee::seize`], and also stops it for its filter and traces all that it starts.
    pub fn follow(thread: i32) -> Result<Tracee, Errno> {
        let forks = libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
        Tracee::seize_with(thread, forks | libc::PTRACE_O_TRACESECCOMP)
    }

    fn seize_with(thread: i32, more: i32) -> Result<Tracee, Errno> {
        let options = more
            | libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_EXITKILL;
        let tracee = Tracee { thread };
        tracee.command(libc::PTRACE_SEIZE, options as usize)?;
        // This fails only if the thread has died, which `wait` reports.
        let _ = tracee.interrupt();
        Ok(tracee)
    }

    /// Asks the thread to stop, or to stop again before it next runs code of its own.
    pub fn interrupt(&self) -> Result<(), Errno> {
        self.command(libc::PTRACE_INTERRUPT, 0)
    }

    /// The thread's number, which changes if it executes a program and was not the first.
    pub fn thread(&self) -> i32 {
        self.thread
    }

    /// Waits for the next stop. `ESRCH` means that the thread is gone.
    pub fn wait(&mut self) -> Result<Stop, Errno> {
        self.wait_for(self.thread)
    }

    /// Like [`Tracee::wait`], across an `execve`. This thread must have no other tracee or child.
    pub fn wait_across_exec(&mut self) -> Result<Stop, Errno> {
        self.wait_for(-1)
    }

    /// Waits until any tracee of this thread stops, or until it has none. It must have no child.
    pub fn next_stop() -> Option<(Tracee, Stop)> {
        loop {
            let mut tracee = Tracee { thread: -1 };
            match tracee.wait() {
                Ok(stop) => return Some((tracee, stop)),
                Err(_) if tracee.thread == -1 => return None,
                Err(_) => {}
            }
        }
    }

    fn wait_for(&mut self, which: i32) -> Result<Stop, Errno> {
        let mut status = 0;
        let flags = (libc::__WALL | libc::__WNOTHREAD) as usize;
        // SAFETY: the kernel writes one `int`.
        let wait =
            || unsafe { raw::syscall(Sysno::wait4, [which as usize, output(&mut status), flags]) };
        self.thread = rustix::io::retry_on_intr(wait).map_err(|_| Errno::SRCH)? as i32;
        if !libc::WIFSTOPPED(status) {
            return Err(Errno::SRCH);
        }
        Ok(match (status >> 16, libc::WSTOPSIG(status)) {
            (libc::PTRACE_EVENT_FORK..=libc::PTRACE_EVENT_CLONE, _) => Stop::Cloned,
            (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Filtered,
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            (0, signal) => Stop::Signal(signal),
            (_, libc::SIGTRAP) => Stop::Paused,
            _ => Stop::Suspended,
        })
    }

    /// The thread that a [`Stop::Cloned`] reports.
    pub fn clone_made(&self) -> Result<Tracee, Errno> {
        let mut thread = 0u64;
        // SAFETY: the request writes one `unsigned long`.
        unsafe { self.request(libc::PTRACE_GETEVENTMSG, 0, output(&mut thread)) }?;
        Ok(Tracee {
            thread: thread as i32,
        })
    }

    /// At a [`Stop::Syscall`], whether the thread is entering a call of this architecture.
    pub fn is_entering(&self) -> Result<bool, Errno> {
        // The start of `struct ptrace_syscall_info`: the kind of stop, and the architecture.
        let mut words = [0u32; 2];
        let request = libc::PTRACE_GET_SYSCALL_INFO;
        // SAFETY: the request writes no more than the size given.
        unsafe { self.request(request, size_of_val(&words), output(&mut words)) }?;
        Ok(words[0].to_ne_bytes()[0] == libc::PTRACE_SYSCALL_INFO_ENTRY
            && words[1] == crate::seccomp::ARCHITECTURE)
    }

    /// Reads the registers.
    pub fn registers(&self) -> Result<Registers, Errno> {
        // SAFETY: the structure holds only integers.
        let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
        let mut vector = [output(&mut registers), size_of_val(&registers)];
        // SAFETY: `vector` is an `iovec` over `registers`, and the kernel writes only those two.
        unsafe {
            self.request(
                libc::PTRACE_GETREGSET,
                libc::NT_PRSTATUS as usize,
                output(&mut vector),
            )
        }?;
        Ok(Registers(registers))
    }

    /// Writes the registers.
    pub fn set_registers(&self, registers: &Registers) -> Result<(), Errno> {
        let mut vector = [input(&registers.0), size_of_val(&registers.0)];
        // SAFETY: `vector` is an `iovec` over `registers`, which the kernel only reads.
        unsafe {
            self.request(
                libc::PTRACE_SETREGSET,
                libc::NT_PRSTATUS as usize,
                output(&mut vector),
            )
        }
    }

    /// Sets the mask of blocked signals and returns the one before.
    pub fn swap_signal_mask(&self, mask: u64) -> Result<u64, Errno> {
        let mut before = 0u64;
        // SAFETY: each request uses one signal set of the size given.
        unsafe {
            self.request(
                libc::PTRACE_GETSIGMASK,
                size_of::<u64>(),
                output(&mut before),
            )?;
            self.request(libc::PTRACE_SETSIGMASK, size_of::<u64>(), input(&mask))?;
        }
        Ok(before)
    }

    /// Runs to the next entry to or exit from a call, delivering `signal` unless it is zero.
    pub fn run_to_syscall(&self, signal: i32) -> Result<(), Errno> {
        self.command(libc::PTRACE_SYSCALL, signal as usize)
    }

    /// Runs to the next event, delivering `signal` unless it is zero.
    pub fn run(&self, signal: i32) -> Result<(), Errno> {
        self.command(libc::PTRACE_CONT, signal as usize)
    }

    /// After a [`Stop::Suspended`], leaves the thread stopped until its process is continued.
    pub fn listen(&self) -> Result<(), Errno> {
        self.command(libc::PTRACE_LISTEN, 0)
    }

    /// Lets the stopped thread go. One that was killed meanwhile is handed back to its parent.
    pub fn detach(mut self) {
        while self.command(libc::PTRACE_DETACH, 0).is_err() && self.wait().is_ok() {}
    }

    /// Kills the thread's process. A tracee's number is not reused until it has been waited for.
    pub fn kill(&self) {
        // SAFETY: the calls pass no memory. The first fails unless this thread is the tracer.
        unsafe {
            if self.interrupt().is_ok() {
                let _ = raw::syscall(Sysno::tkill, [self.thread as usize, libc::SIGKILL as usize]);
            }
        }
    }

    pub(crate) fn command(&self, request: libc::c_uint, value: usize) -> Result<(), Errno> {
        // SAFETY: callers pass only requests whose data is a number.
        unsafe { self.request(request, 0, value) }
    }

    /// # Safety
    ///
    /// `address` and `data` must be what `request` expects.
    pub(crate) unsafe fn request(
        &self,
        request: libc::c_uint,
        address: usize,
        data: usize,
    ) -> Result<(), Errno> {
        // SAFETY: the caller vouches for the arguments.
        unsafe {
            raw::syscall(
                Sysno::ptrace,
                [request as usize, self.thread as usize, address, data],
            )
        }
        .map(drop)
    }
}
