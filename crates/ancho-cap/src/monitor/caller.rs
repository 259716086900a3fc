//! What a handler knows of the call that it decides.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::ffi::CString;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use ancho_sys::cap::tracer::Tracee;
use ancho_sys::{Sysno, memory};
use rustix::fs::{Mode, OFlags};

use super::borrowing::{self, Loan, MUST_BORROW};
use super::host::Host;
use super::identity::{self, Assumed};
use super::lane::Stage;
use super::mappings::Unexecutable;
use super::table::{self, Table};
use crate::calls::GUARDABLE;
use crate::filter::lane::Lane;
use crate::{ENOTCAPABLE, Errno, Limit, Rights};

/// What a process passes to its children.
#[derive(Clone, Default)]
pub(crate) struct Process {
    pub table: Table,
    pub sandboxed: bool,
    /// The compartment that it is, or descends from.
    pub compartment: Option<i32>,
    /// Whether its ids, capabilities or umask may differ from the monitor's.
    pub changed_identity: bool,
    /// Where the dynamic loader is, in a program started in capability mode.
    pub loader: Option<Range<u64>>,
    pub unexecutable: Unexecutable,
    /// The lane that its filter has, and whether that is open.
    pub lane: Option<Lane>,
    pub stage: Stage,
}

/// Which of a process's threads is changing it, and which wait for that to end.
#[derive(Default)]
pub(crate) struct Turns {
    pub threads: Vec<Tracee>,
    pub holder: Option<Tracee>,
    pub queue: VecDeque<Tracee>,
    /// Whether the holder's change will make stepping necessary.
    pub stepping: bool,
}

/// What handlers remember of a thread between its calls.
#[derive(Default)]
pub(crate) struct Notes {
    /// The list that its next request limits ioctls to.
    pub ioctls: Vec<u32>,
    /// Its newest child with a pidfd of it, and how many more descriptors may be made to signal it.
    pub newborn: Option<(i32, OwnedFd, u8)>,
    /// The device and inode of the file that it may execute.
    pub program: Option<(u64, u64)>,
    /// Whether the kernel may hold a `poll` for it to restart.
    pub polled: bool,
    /// The descriptor that it is about to lend.
    pub loan: Option<Loan>,
    /// The descriptors that it has lent for the call that it is making.
    pub borrowed: Vec<(RawFd, OwnedFd)>,
    /// The call that the listener has sent it back to make again.
    pub repeated: Option<(Sysno, [u64; 6])>,
}

pub(crate) struct Caller<'a> {
    pub call: Sysno,
    pub args: [u64; 6],
    pub instruction: u64,
    pub thread: i32,
    pub pid: i32,
    pub threaded: bool,
    pub process: &'a mut Process,
    /// Every process that is monitored. The caller's own entry has only its turns.
    pub others: &'a HashMap<i32, (Process, Turns)>,
    pub notes: &'a mut Notes,
    pub host: &'a Host,
    /// The descriptor that the handler could not go on without.
    pub wanted: Cell<RawFd>,
}

impl Caller<'_> {
    /// An argument of type `int`, whose upper half the kernel ignores.
    pub fn int(&self, index: usize) -> i32 {
        self.args[index] as i32
    }

    /// The limit of the descriptor in an argument.
    pub fn limit(&self, index: usize) -> &Limit {
        self.process.table.limit(self.int(index))
    }

    pub fn is_limited(&self, index: usize) -> bool {
        self.process.table.get(self.int(index)).is_some()
    }

    /// Fails unless the descriptor in an argument has `rights`.
    pub fn require(&self, index: usize, rights: Rights) -> Result<(), Errno> {
        self.limit(index)
            .rights()
            .contains(rights)
            .then_some(())
            .ok_or(ENOTCAPABLE)
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        if length > 0 {
            memory::read(self.thread, address, &mut bytes)?;
        }
        Ok(bytes)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Result<[u64; N], Errno> {
        let bytes = self.read(address, 8 * N)?;
        Ok(std::array::from_fn(|index| {
            u64::from_ne_bytes(bytes.as_chunks().0[index])
        }))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        memory::write(self.thread, address, bytes)
    }

    /// The string that an argument points to.
    pub fn string(&self, index: usize) -> Result<CString, Errno> {
        let bytes = memory::read_string(self.thread, self.args[index], libc::PATH_MAX as usize)?;
        CString::new(bytes).map_err(|_| Errno::INVAL)
    }

    /// The caller's open file with this number. A handler must have no effect before it asks, for
    /// the call may have to start again.
    pub fn copy(&self, number: RawFd) -> Result<OwnedFd, Errno> {
        match self.take(number) {
            Err(Errno::PERM | Errno::NOSYS) if self.host.listener.is_some() => {}
            result => return result,
        }
        self.reference(number.max(-1)).map_err(|errno| {
            if errno == Errno::BADF {
                errno
            } else {
                Errno::PERM
            }
        })?;
        match self.notes.borrowed.iter().find(|(lent, _)| *lent == number) {
            Some((_, file))
                if borrowing::is_same(
                    self.host,
                    self.thread,
                    &self.process.table,
                    number,
                    file,
                )? =>
            {
                rustix::io::dup(file)
            }
            Some(_) => Err(Errno::ACCESS),
            None => {
                self.wanted.set(number);
                Err(MUST_BORROW)
            }
        }
    }

    /// The same, where `pidfd_getfd` is allowed.
    pub fn take(&self, number: RawFd) -> Result<OwnedFd, Errno> {
        self.host.take(self.thread, self.pid, number)
    }

    /// The same file, for looking at or beneath. This works where `pidfd_getfd` is refused too.
    pub fn reference(&self, number: RawFd) -> Result<OwnedFd, Errno> {
        let path = if number == libc::AT_FDCWD {
            format!("{}/cwd", self.thread)
        } else {
            match self.take(number) {
                Err(Errno::PERM | Errno::NOSYS) => format!("{}/fd/{number}", self.thread),
                result => return result,
            }
        };
        let opened = rustix::fs::openat(self.host.proc()?, path, OFlags::PATH, Mode::empty());
        opened.map_err(|errno| {
            if errno == Errno::NOENT {
                Errno::BADF
            } else {
                errno
            }
        })
    }

    pub fn exposure(&self, number: RawFd) -> Rights {
        match self.process.table.get(number) {
            Some(entry) => entry.exposure,
            None => self
                .take(number)
                .map_or(GUARDABLE, |file| table::exposure(file.as_fd())),
        }
    }

    /// Gives the monitor the caller's ids, capabilities and umask until the result is dropped.
    pub fn impersonate(&self) -> Result<Option<Assumed>, Errno> {
        self.process
            .changed_identity
            .then(|| identity::assume(self.host, self.thread))
            .transpose()
    }
}
