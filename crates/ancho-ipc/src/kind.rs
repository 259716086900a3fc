//! The three kinds of System V object, and the calls on each.

#![allow(unsafe_code)]

use crate::{Result, checked};

/// Only the owner's permissions are ever set, so no other user can reach a sandbox's objects.
const OWNER: i32 = 0o700;
/// The kernel's `struct sem` fills a cache line.
const BYTES_OF_SEMAPHORE: u64 = 64;
/// A full queue of the default size: 16,384 empty messages, each with its header.
const BYTES_OF_QUEUE: u64 = 1 << 20;

/// A kind of System V object. Each has identifiers and keys of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A segment of shared memory.
    Segment,
    /// A set of semaphores.
    Semaphores,
    /// A message queue.
    Messages,
}

/// The argument of `IPC_STAT` and `IPC_SET`. Each kind's starts with a `struct ipc_perm`.
#[repr(C)]
union Status {
    permissions: libc::ipc_perm,
    segment: libc::shmid_ds,
    semaphores: libc::semid_ds,
    messages: libc::msqid_ds,
    bytes: [u8; 128],
}

impl Kind {
    pub(crate) const ALL: [Kind; 3] = [Kind::Segment, Kind::Semaphores, Kind::Messages];

    /// Makes an object that has no key. `size` is in bytes or semaphores, and a queue has none.
    pub(crate) fn create(self, size: u64, flags: i32) -> Result<i32> {
        let (key, flags) = (libc::IPC_PRIVATE, flags & (!0o777 | OWNER));
        // SAFETY: none of these calls passes memory.
        checked(unsafe {
            match self {
                Kind::Segment => libc::shmget(key, size as usize, flags),
                Kind::Semaphores => libc::semget(key, size as i32, flags),
                Kind::Messages => libc::msgget(key, flags),
            }
        })
    }

    /// The most memory that an object of this size holds.
    pub(crate) fn bytes(self, size: u64) -> u64 {
        match self {
            Kind::Segment => size,
            Kind::Semaphores => size.saturating_mul(BYTES_OF_SEMAPHORE),
            Kind::Messages => BYTES_OF_QUEUE,
        }
    }

    /// `IPC_RMID`. It neither allocates nor locks.
    pub(crate) fn remove(self, id: i32) -> Result<()> {
        self.control(id, libc::IPC_RMID, &mut Status { bytes: [0; 128] })
    }

    /// `IPC_SET`, from the structure that `read` copies. The object stays its creator's alone.
    pub(crate) fn set(self, id: i32, read: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let size = match self {
            Kind::Segment => size_of::<libc::shmid_ds>(),
            Kind::Semaphores => size_of::<libc::semid_ds>(),
            Kind::Messages => size_of::<libc::msqid_ds>(),
        };
        let mut bytes = [0; 128];
        read(&mut bytes[..size])?;
        let mut status = Status { bytes };
        // SAFETY: the structure holds only integers, and `bytes` has filled it.
        let permissions = unsafe { &mut status.permissions };
        permissions.uid = rustix::process::geteuid().as_raw();
        permissions.mode &= 0o700;
        self.control(id, libc::IPC_SET, &mut status)
    }

    fn control(self, id: i32, command: i32, status: &mut Status) -> Result<()> {
        let status = std::ptr::from_mut(status);
        // SAFETY: callers pass only commands that use one structure of this kind, or none.
        let result = unsafe {
            match self {
                Kind::Segment => libc::shmctl(id, command, status.cast()),
                Kind::Semaphores => libc::semctl(id, 0, command, status),
                Kind::Messages => libc::msgctl(id, command, status.cast()),
            }
        };
        checked(result).map(drop)
    }
}

/// Whether a segment has this identifier, and this process made it.
pub(crate) fn is_own_segment(id: i32) -> bool {
    let mut status = Status { bytes: [0; 128] };
    let found = Kind::Segment.control(id, libc::IPC_STAT, &mut status);
    // SAFETY: the structure holds only integers, and `bytes` has filled it.
    let creator = unsafe { status.segment.shm_cpid };
    found.is_ok() && creator == rustix::process::getpid().as_raw_pid()
}
