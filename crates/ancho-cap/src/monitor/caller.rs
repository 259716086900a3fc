//! What a handler knows of the call that it decides.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::CString;
use std::ops::Range;
use std::os::fd::{OwnedFd, RawFd};
use std::rc::Rc;

use ancho_sys::Sysno;
use ancho_sys::notify::Listener;
use ancho_sys::ptrace::Tracee;

use super::identity::{self, Assumed};
use super::loader::Libraries;
use super::mappings::Unexecutable;
use super::procfs::Procfs;
use super::remote::{CopySocket, Remote};
use super::stops::Stops;
use super::table::Table;
use super::verdict::Verdict;
use crate::{Errno, Limit, Rights};

/// What the monitor itself holds.
pub(crate) struct Resources {
    /// The seccomp listener, through which descriptors are added to a process.
    pub listener: Option<Listener>,
    pub stops: Stops,
    pub procfs: Procfs,
    pub libraries: Libraries,
    /// Where refusals are printed.
    pub trace: Option<OwnedFd>,
}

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
    /// The monitor's socket, if the process has asked to keep one.
    pub kept_socket: Option<Rc<CopySocket>>,
    /// Copies of descriptors that it may no longer be able to send. Each goes before its number is
    /// closed.
    pub kept_copies: BTreeMap<RawFd, Rc<OwnedFd>>,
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
    /// Whether the next filter that it installs is that of capability mode.
    pub is_entering: bool,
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
    pub resources: &'a Resources,
    pub remote: Remote<'a>,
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
        self.limit(index).require(rights)
    }

    /// Lets the kernel make the call, if the descriptor in each of these arguments has the rights.
    pub fn allow(&self, needs: &[(usize, Rights)]) -> Result<Verdict, Errno> {
        for (index, rights) in needs {
            self.require(*index, *rights)?;
        }
        Ok(Verdict::Proceed)
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        if length > 0 {
            self.remote.read(address, &mut bytes)?;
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
        self.remote.write(address, bytes)
    }

    /// The string that an argument points to.
    pub fn string(&self, index: usize) -> Result<CString, Errno> {
        CString::new(self.remote.read_path(self.args[index])?).map_err(|_| Errno::INVAL)
    }

    /// Gives the monitor the caller's ids, capabilities and umask until the result is dropped.
    pub fn impersonate(&self) -> Result<Option<Assumed>, Errno> {
        if !self.process.changed_identity {
            return Ok(None);
        }
        identity::assume(&self.resources.procfs, self.thread).map(Some)
    }
}
