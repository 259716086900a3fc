//! ptrace. Only the thread that traces a tracee can act on it: any other gets `ESRCH`.

use std::ffi::c_uint;

use crate::arch::AUDIT_ARCH;
pub use crate::arch::Registers;
use crate::raw::{self, input, output};
use crate::{Errno, Sysno, remote_memory};

/// A thread that this one traces, or is about to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(i32);

/// What a tracee reports to its tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It is entering or leaving a system call.
    Syscall,
    /// A filter has returned `SECCOMP_RET_TRACE` for the call that it is entering.
    Seccomp,
    /// It has made a thread or a process, which is traced too.
    Clone,
    /// It has a new image that has not yet run. It now has the number of its process.
    Exec,
    /// It is about to exit.
    Exiting,
    /// It has ended, and its number is free.
    Gone,
    /// It is new, was interrupted, or its process was sent `SIGCONT`.
    Interrupt,
    /// A signal has stopped its process.
    Group,
    /// It is about to take this signal.
    Signal(i32),
}

/// The stops that a tracer may ask for, besides those that it always gets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// [`Stop::Seccomp`]. Without it, such a call fails with `ENOSYS`.
    pub seccomp: bool,
    /// [`Stop::Exiting`].
    pub exiting: bool,
}

/// Waits for a report of any tracee of the calling thread, or for the end of any of its children.
/// It leaves the children of other threads alone. Fails with `ECHILD` when none is left.
pub fn wait() -> Result<(Tracee, Stop), Errno> {
    rustix::io::retry_on_intr(|| wait_with(0))?.ok_or(Errno::CHILD)
}

/// Like [`wait`], but returns `None` instead of waiting.
pub fn try_wait() -> Result<Option<(Tracee, Stop)>, Errno> {
    wait_with(libc::WNOHANG)
}

fn wait_with(flags: i32) -> Result<Option<(Tracee, Stop)>, Errno> {
    let mut status = 0_i32;
    let flags = (flags | libc::__WALL | libc::__WNOTHREAD) as usize;
    // SAFETY: the kernel writes one `int`.
    let thread = unsafe { raw::syscall(Sysno::wait4, [usize::MAX, output(&mut status), flags]) }?;
    Ok((thread != 0).then(|| (Tracee(thread as i32), Stop::decode(status))))
}

impl Stop {
    fn decode(status: i32) -> Stop {
        if !libc::WIFSTOPPED(status) {
            return Stop::Gone;
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            (0, signal) => Stop::Signal(signal),
            (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Seccomp,
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
            (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
            _ => Stop::Clone,
        }
    }
}

impl Tracee {
    /// The thread with this number.
    pub fn numbered(thread: i32) -> Tracee {
        Tracee(thread)
    }

    /// The thread's number.
    pub fn thread(self) -> i32 {
        self.0
    }

    /// Traces the thread and all that it starts, without stopping it. The kernel kills them when
    /// the calling thread ends.
    pub fn seize(self, options: Options) -> Result<(), Errno> {
        let mut flags = libc::PTRACE_O_EXITKILL
            | libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACEEXEC;
        if options.seccomp {
            flags |= libc::PTRACE_O_TRACESECCOMP;
        }
        if options.exiting {
            flags |= libc::PTRACE_O_TRACEEXIT;
        }
        self.command(libc::PTRACE_SEIZE, flags)
    }

    /// Whether this process traces the thread, or is its parent, and has not been told of its end.
    pub fn is_traced(self) -> bool {
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        let args = [libc::P_PID as usize, self.0 as usize, 0, flags as usize];
        // SAFETY: the call passes no memory.
        unsafe { raw::syscall(Sysno::waitid, args) }.is_ok()
    }

    /// Asks the thread to stop, or to stop again before it next runs code of its own.
    pub fn interrupt(self) -> Result<(), Errno> {
        self.command(libc::PTRACE_INTERRUPT, 0)
    }

    /// Lets it run, with `signal` unless that is zero. With `to_syscall` it stops again when it
    /// next enters or leaves a call.
    pub fn resume(self, to_syscall: bool, signal: i32) -> Result<(), Errno> {
        if to_syscall {
            self.command(libc::PTRACE_SYSCALL, signal)
        } else {
            self.command(libc::PTRACE_CONT, signal)
        }
    }

    /// After a [`Stop::Group`], leaves the thread stopped until its process is continued.
    pub fn listen(self) -> Result<(), Errno> {
        self.command(libc::PTRACE_LISTEN, 0)
    }

    /// Stops tracing the stopped thread, which takes `signal` unless that is zero.
    pub fn detach(self, signal: i32) -> Result<(), Errno> {
        self.command(libc::PTRACE_DETACH, signal)
    }

    /// Kills the thread's process.
    pub fn kill(self) {
        // This succeeds only for a tracee, whose number is not reused until it has been waited for.
        if self.interrupt().is_ok() {
            // SAFETY: the call passes no memory.
            let _ =
                unsafe { raw::syscall(Sysno::tkill, [self.0 as usize, libc::SIGKILL as usize]) };
        }
    }

    /// At a [`Stop::Clone`], the new thread. At a [`Stop::Exec`], this one by its former number.
    pub fn event_thread(self) -> Result<Tracee, Errno> {
        let mut thread = 0_usize;
        // SAFETY: the request writes one `unsigned long`.
        unsafe { self.request(libc::PTRACE_GETEVENTMSG, 0, output(&mut thread)) }?;
        Ok(Tracee(thread as i32))
    }

    /// At a [`Stop::Syscall`], whether the thread is entering a call of this architecture.
    pub fn is_entering_call(self) -> Result<bool, Errno> {
        Ok(self.syscall_info()? == (libc::PTRACE_SYSCALL_INFO_ENTRY, AUDIT_ARCH))
    }

    /// At a [`Stop::Syscall`], whether the thread is leaving a call.
    pub fn is_leaving_call(self) -> Result<bool, Errno> {
        Ok(self.syscall_info()?.0 == libc::PTRACE_SYSCALL_INFO_EXIT)
    }

    /// The start of `struct ptrace_syscall_info`: the kind of stop, and the architecture.
    fn syscall_info(self) -> Result<(u8, u32), Errno> {
        let mut words = [0_u32; 2];
        let request = libc::PTRACE_GET_SYSCALL_INFO;
        // SAFETY: the request writes no more than the size given.
        unsafe { self.request(request, size_of_val(&words), output(&mut words)) }?;
        Ok((words[0].to_ne_bytes()[0], words[1]))
    }

    /// Reads one of the thread's sets of registers, such as `NT_PRSTATUS`.
    ///
    /// # Safety
    ///
    /// Any bytes must be a valid `T`.
    pub(crate) unsafe fn read_set<T>(self, set: i32, value: &mut T) -> Result<(), Errno> {
        let mut vector = [output(value), size_of::<T>()];
        // SAFETY: `vector` is an `iovec` over `value`, and the kernel writes only those two.
        unsafe { self.request(libc::PTRACE_GETREGSET, set as usize, output(&mut vector)) }
    }

    pub(crate) fn write_set<T>(self, set: i32, value: &T) -> Result<(), Errno> {
        let mut vector = [input(value), size_of::<T>()];
        // SAFETY: `vector` is an `iovec` over `value`, which the kernel only reads.
        unsafe { self.request(libc::PTRACE_SETREGSET, set as usize, output(&mut vector)) }
    }

    /// Sets the mask of blocked signals and returns the one before.
    pub fn swap_signal_mask(self, mask: u64) -> Result<u64, Errno> {
        let (mut before, size) = (0_u64, size_of::<u64>());
        // SAFETY: each request uses one signal set of the size given.
        unsafe {
            self.request(libc::PTRACE_GETSIGMASK, size, output(&mut before))?;
            self.request(libc::PTRACE_SETSIGMASK, size, input(&mask))?;
        }
        Ok(before)
    }

    /// Writes `bytes` at `address` in the stopped thread's memory. It needs no `/proc`.
    pub fn write_memory(self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.event_thread()?;
        let local = [input(bytes), bytes.len()];
        // SAFETY: the kernel only reads `bytes`. The request above has shown that the calling
        // thread is the tracer, so the number names another process until this thread next waits.
        unsafe { remote_memory::transfer(Sysno::process_vm_writev, self.0, local, address) }
    }

    pub(crate) fn command(self, request: c_uint, value: i32) -> Result<(), Errno> {
        // SAFETY: callers pass only requests whose data is a number.
        unsafe { self.request(request, 0, value as usize) }
    }

    /// # Safety
    ///
    /// `address` and `data` must be what `request` expects.
    unsafe fn request(self, request: c_uint, address: usize, data: usize) -> Result<(), Errno> {
        let args = [request as usize, self.0 as usize, address, data];
        // SAFETY: the caller vouches for the arguments.
        unsafe { raw::syscall(Sysno::ptrace, args) }.map(drop)
    }
}
