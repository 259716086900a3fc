//! The registers of arm64, as ptrace shows them.
//!
//! `x0` is both a call's first argument and its result. ptrace does not show the kernel's copy of
//! the argument, so registers that are read after a call no longer have it.

use crate::ptrace::Tracee;
use crate::{Errno, Sysno};

/// How seccomp and ptrace name this architecture.
pub const AUDIT_ARCH: u32 = linux_raw_sys::ptrace::AUDIT_ARCH_AARCH64;
/// `newfstatat`, which [`Sysno`] names differently for each processor.
pub const NEWFSTATAT: Sysno = Sysno::fstatat;
/// The register set that holds the number of the call that the kernel is making.
const NT_ARM_SYSTEM_CALL: i32 = 0x404;
/// That number while the thread is in no call. The kernel then restarts none.
const NO_CALL: i32 = -1;
// The places of the stack pointer and the program counter, after `x0` to `x30`.
const SP: usize = 31;
const PC: usize = 32;

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers {
    /// A `struct user_pt_regs`.
    general: [u64; 34],
    in_call: i32,
    first_argument: u64,
}

impl Default for Registers {
    fn default() -> Registers {
        Registers {
            general: [0; 34],
            in_call: NO_CALL,
            first_argument: 0,
        }
    }
}

impl Tracee {
    /// Reads the registers.
    pub fn registers(self) -> Result<Registers, Errno> {
        let mut registers = Registers::default();
        // SAFETY: both values are integers, for which any bytes are valid.
        unsafe {
            self.read_set(libc::NT_PRSTATUS, &mut registers.general)?;
            self.read_set(NT_ARM_SYSTEM_CALL, &mut registers.in_call)?;
        }
        registers.first_argument = registers.general[0];
        Ok(registers)
    }

    /// Lets it run, with `signal`, until it enters a call. The kernel does not make that call, and
    /// shows it to no filter: one of the program's own could kill it for a call numbered -1.
    pub fn resume_without_call(self, signal: i32) -> Result<(), Errno> {
        const PTRACE_SYSEMU: u32 = 31;
        self.command(PTRACE_SYSEMU, signal)
    }

    /// Writes the registers, but for `x7`. At a stop in a call, that shows a flag of the kernel's.
    pub fn set_registers(self, registers: &Registers) -> Result<(), Errno> {
        let mut general = registers.general;
        general[7] = self.registers()?.general[7];
        self.write_set(libc::NT_PRSTATUS, &general)?;
        self.write_set(NT_ARM_SYSTEM_CALL, &registers.in_call)
    }
}

impl Registers {
    /// The number and arguments of the call that the thread is entering or leaving.
    pub fn call(&self) -> (i64, [u64; 6]) {
        (self.general[8] as i64, self.args())
    }

    /// That call, if it is known.
    pub fn known_call(&self) -> Option<Sysno> {
        Sysno::new(self.general[8] as u32 as usize)
    }

    /// The call's arguments.
    pub fn args(&self) -> [u64; 6] {
        let x = &self.general;
        [self.first_argument, x[1], x[2], x[3], x[4], x[5]]
    }

    /// What the last call returned.
    pub fn result(&self) -> i64 {
        self.general[0] as i64
    }

    /// The address of the next instruction.
    pub fn instruction(&self) -> u64 {
        self.general[PC]
    }

    /// The lowest address of the stack that the thread may be using.
    pub fn stack_end(&self) -> u64 {
        self.general[SP]
    }

    /// The same registers, with these instruction and stack pointers.
    #[must_use]
    pub fn jumping(mut self, instruction: u64, stack: u64) -> Registers {
        (self.general[PC], self.general[SP]) = (instruction, stack);
        self
    }

    /// The same registers, with `result` as what the last call returned.
    #[must_use]
    pub fn returning(mut self, result: i64) -> Registers {
        self.general[0] = result as u64;
        self
    }

    /// Given registers from the entry to a call, those that make `call` in its place.
    #[must_use]
    pub fn calling(mut self, call: Sysno, args: [u64; 6]) -> Registers {
        self.general[..6].copy_from_slice(&args);
        self.general[8] = call.id() as u64;
        (self.in_call, self.first_argument) = (call.id(), args[0]);
        self
    }

    /// Given registers from the entry to a call, those with which the kernel does not make it.
    #[must_use]
    pub fn skipping(mut self) -> Registers {
        self.in_call = NO_CALL;
        self
    }

    /// Given registers from just after a call, those that run its instruction again as `call`.
    #[must_use]
    pub fn repeating_as(self, call: Sysno, args: [u64; 6]) -> Registers {
        let mut repeating = self.calling(call, args).skipping();
        repeating.general[PC] = self.instruction().wrapping_sub(4);
        repeating
    }
}
