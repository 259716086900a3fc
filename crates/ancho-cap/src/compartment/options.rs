//! What a host gives a compartment.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::LONGEST;
use crate::Rights;
use crate::sys::process;

/// Whether compartments should be isolated, which they are unless `ANCHO_COMPARTMENTS=in-process`
/// asks for one process to debug. A set-user-ID program ignores the variable.
pub fn is_isolation_enabled() -> bool {
    process::trusted_variable("ANCHO_COMPARTMENTS").is_none_or(|value| value != "in-process")
}

/// What a compartment is given.
#[derive(Clone, Debug)]
pub struct Options<'a> {
    pub(super) descriptors: Vec<(String, BorrowedFd<'a>, Rights)>,
    pub(super) libraries: Vec<BorrowedFd<'a>>,
    pub(super) timeout: Option<Duration>,
    pub(super) longest: usize,
    pub(super) memory: Option<u64>,
    pub(super) in_process: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Options::new()
    }
}

impl<'a> Options<'a> {
    /// No descriptors, no limit on time or memory, and answers of up to [`LONGEST`] bytes.
    pub fn new() -> Options<'a> {
        Options {
            descriptors: Vec::new(),
            libraries: Vec::new(),
            timeout: None,
            longest: LONGEST,
            memory: None,
            in_process: !is_isolation_enabled(),
        }
    }

    /// Hands over a descriptor with at most `rights`. The host's own keeps the rights that it has.
    /// The names `stdin`, `stdout` and `stderr` make it that stream.
    #[must_use]
    pub fn descriptor(mut self, name: &str, fd: BorrowedFd<'a>, rights: Rights) -> Options<'a> {
        self.descriptors.retain(|(other, ..)| other != name);
        self.descriptors.push((name.to_owned(), fd, rights));
        self
    }

    /// Lets a program load libraries from this directory, besides the system's.
    #[must_use]
    pub fn libraries(mut self, directory: BorrowedFd<'a>) -> Options<'a> {
        self.libraries.push(directory);
        self
    }

    /// Destroys the compartment if a call takes longer than this.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Options<'a> {
        self.timeout = Some(timeout);
        self
    }

    /// Destroys the compartment if an answer has more bytes than this.
    #[must_use]
    pub fn longest_answer(mut self, bytes: usize) -> Options<'a> {
        self.longest = bytes;
        self
    }

    /// Limits the compartment's address space to this many bytes, its code and stacks included. So
    /// that it cannot get more, it cannot start a process or call `memfd_create`.
    #[must_use]
    pub fn memory(mut self, bytes: u64) -> Options<'a> {
        self.memory = Some(bytes);
        self
    }

    /// Runs a function on a thread of the host, unconfined, so that a debugger can follow it.
    #[must_use]
    pub fn in_process(mut self, in_process: bool) -> Options<'a> {
        self.in_process = in_process;
        self
    }
}
