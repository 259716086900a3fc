//! The registers of x86-64, as ptrace shows them.

use crate::ptrace::Tracee;
use crate::{Errno, Sysno};

/// How seccomp and ptrace name this architecture.
pub const AUDIT_ARCH: u32 = linux_raw_sys::ptrace::AUDIT_ARCH_X86_64;

/// `newfstatat`, which [`Sysno`] names differently for each processor.
pub const NEWFSTATAT: Sysno = Sysno::newfstatat;
const SYSCALL_INSTRUCTION_LENGTH: u64 = 2;
/// The bytes below the stack pointer that a function may use.
const RED_ZONE: u64 = 128;
/// The number in `orig_rax` while the thread is in no call. The kernel then restarts none.
const NO_CALL: u64 = u64::MAX;

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(pub(crate) libc::user_regs_struct);

impl Default for Registers {
    fn default() -> Registers {
        // SAFETY: the structure holds only integers.
        Registers(unsafe { std::mem::zeroed() })
    }
}

impl Tracee {
    /// Reads the registers.
    pub fn registers(self) -> Result<Registers, Errno> {
        let mut registers = Registers::default();
        // SAFETY: the structure holds only integers.
        unsafe { self.read_set(libc::NT_PRSTATUS, &mut registers.0) }?;
        Ok(registers)
    }

    /// Writes the registers.
    pub fn set_registers(self, registers: &Registers) -> Result<(), Errno> {
        self.write_set(libc::NT_PRSTATUS, &registers.0)
    }
}

impl Registers {
    /// The number and arguments of the call that the thread is entering or leaving.
    pub fn call(&self) -> (i64, [u64; 6]) {
        (self.0.orig_rax as i64, self.args())
    }

    /// That call, if there is one and it is known.
    pub fn known_call(&self) -> Option<Sysno> {
        Sysno::new(self.0.orig_rax as u32 as usize)
    }

    /// At a stop for a signal, the call whose result the thread is about to get. There is none once
    /// the kernel has set up a handler or a restart, which both move the instruction pointer away
    /// from the return address in `rcx`.
    pub fn returning_call(&self) -> Option<Sysno> {
        self.known_call().filter(|_| self.0.rip == self.0.rcx)
    }

    /// The call's arguments.
    pub fn args(&self) -> [u64; 6] {
        let r = &self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]
    }

    /// What the last call returned.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// The address of the next instruction.
    pub fn instruction(&self) -> u64 {
        self.0.rip
    }

    /// The lowest address of the stack that the thread may be using.
    pub fn stack_end(&self) -> u64 {
        self.0.rsp.wrapping_sub(RED_ZONE)
    }

    /// The same registers, with these instruction and stack pointers.
    #[must_use]
    pub fn jumping(mut self, instruction: u64, stack: u64) -> Registers {
        (self.0.rip, self.0.rsp) = (instruction, stack);
        self
    }

    /// The same registers, with `result` as what the last call returned.
    #[must_use]
    pub fn returning(mut self, result: i64) -> Registers {
        self.0.rax = result as u64;
        self
    }

    /// Given registers from the entry to a call, those that make `call` in its place.
    #[must_use]
    pub fn calling(mut self, call: Sysno, args: [u64; 6]) -> Registers {
        let r = &mut self.0;
        r.orig_rax = call.id() as u64;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9] = args;
        self
    }

    /// Given registers from the entry to a call, those with which the kernel does not make it.
    #[must_use]
    pub fn skipping(mut self) -> Registers {
        self.0.orig_rax = NO_CALL;
        self
    }

    /// Given registers from just after a call, those that run its instruction again as `call`.
    #[must_use]
    pub fn repeating_as(self, call: Sysno, args: [u64; 6]) -> Registers {
        let mut repeating = self.calling(call, args).skipping();
        repeating.0.rip = self.0.rip.wrapping_sub(SYSCALL_INSTRUCTION_LENGTH);
        repeating.0.rax = call.id() as u64;
        repeating
    }
}
