//! Runs a program from a descriptor, with only the descriptors that are listed.

use std::ffi::CString;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use ancho_sys::signal::SignalSet;

use super::{Errno, Sysno, fork, input, syscall};

/// What a child needs to run a program. Once it is made, no method allocates.
pub struct Exec<'a> {
    arguments: Vec<usize>,
    environment: Vec<usize>,
    /// The present numbers of the program's descriptors, the program, and the private descriptors.
    numbers: Vec<RawFd>,
    /// How many of those the program gets.
    inherited: usize,
    borrowed: std::marker::PhantomData<(&'a CString, BorrowedFd<'a>)>,
}

impl<'a> Exec<'a> {
    /// The program gets `descriptors` as 0, 1, 2 and so on. The `private` ones stay open until then.
    pub fn new(
        program: BorrowedFd<'a>,
        arguments: &'a [CString],
        environment: &'a [CString],
        descriptors: &[BorrowedFd<'a>],
        private: &[BorrowedFd<'a>],
    ) -> Exec<'a> {
        let pointers = |strings: &[CString]| {
            let addresses = strings.iter().map(|string| input(string.as_c_str()));
            addresses.chain([0]).collect()
        };
        let all = [descriptors, &[program], private].concat();
        Exec {
            arguments: pointers(arguments),
            environment: pointers(environment),
            numbers: all.iter().map(AsRawFd::as_raw_fd).collect(),
            inherited: descriptors.len(),
            borrowed: std::marker::PhantomData,
        }
    }

    /// The descriptor that the program gets as `number`.
    pub fn descriptor(&self, number: usize) -> BorrowedFd<'_> {
        // SAFETY: each number is that of a borrowed descriptor, or of a copy that is never closed.
        unsafe { BorrowedFd::borrow_raw(self.numbers[number]) }
    }

    /// The private descriptor with this index.
    pub fn private(&self, index: usize) -> BorrowedFd<'_> {
        self.descriptor(self.inherited + 1 + index)
    }

    /// Moves each descriptor to its number, and closes all others.
    ///
    /// # Safety
    ///
    /// Afterwards the process must use no descriptor that it had, except through `self`.
    pub unsafe fn arrange(&mut self) -> Result<(), Errno> {
        let count = self.numbers.len();
        for number in &mut self.numbers {
            if (*number as usize) < count {
                let args = [*number as usize, libc::F_DUPFD_CLOEXEC as usize, count];
                // SAFETY: the command takes a number.
                *number = unsafe { syscall(Sysno::fcntl, args) }? as RawFd;
            }
        }
        for (target, number) in self.numbers.iter_mut().enumerate() {
            let flags = if target < self.inherited {
                0
            } else {
                libc::O_CLOEXEC
            };
            let args = [*number as usize, target, flags as usize];
            // SAFETY: the caller has given up whatever had this number.
            *number = unsafe { syscall(Sysno::dup3, args) }? as RawFd;
        }
        // SAFETY: the caller has given up the others.
        unsafe { fork::close_all_but(&self.numbers) }
    }

    /// Unblocks every signal and calls `execveat`, which returns only with an error.
    pub fn execute(&self) -> Result<(), Errno> {
        SignalSet::default().set_mask();
        let args = [
            self.numbers[self.inherited] as usize,
            input(c""),
            input(&self.arguments[..]),
            input(&self.environment[..]),
            libc::AT_EMPTY_PATH as usize,
        ];
        // SAFETY: both lists point to borrowed strings, and end with a null pointer.
        unsafe { syscall(Sysno::execveat, args) }.map(drop)
    }
}
