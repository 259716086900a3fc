//! The POSIX message queues of one sandbox.
//!
//! A queue loses its name on the host as soon as it is made, so it ends with its last descriptor.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, OnceLock};

use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};

use crate::{Result, checked, lock};

/// A quarter of the queues that a host allows by default, which all of its users share.
const MOST_QUEUES: usize = 64;
const LONGEST_NAME: usize = 255;

type Job = Box<dyn FnOnce() + Send>;

/// The POSIX message queues of one sandbox.
#[derive(Debug, Default)]
pub struct Queues {
    /// By the sandbox's name for each.
    named: Mutex<BTreeMap<Vec<u8>, OwnedFd>>,
    opener: OnceLock<Sender<Job>>,
}

impl Queues {
    /// The work of a thread that opens the queues from now on, and ends when this is dropped.
    /// Landlock lets no confined thread open one, unless their file system is mounted somewhere.
    pub fn opener(&self) -> impl FnOnce() + Send + use<> {
        let (sender, jobs) = mpsc::channel::<Job>();
        self.opener.get_or_init(|| sender);
        move || {
            for job in jobs {
                if ancho_sys::privilege::drop_capabilities().is_err() {
                    return;
                }
                job();
            }
        }
    }

    /// `mq_open`, with the name as the kernel takes it: without its slash. `sizes` are the most
    /// messages and the longest one.
    pub fn open(&self, name: &[u8], flags: OFlags, sizes: Option<[u64; 2]>) -> Result<OwnedFd> {
        check_name(name)?;
        if flags.contains(OFlags::ACCMODE) {
            return Err(Errno::INVAL);
        }
        let mut named = lock(&self.named);
        match named.get(name) {
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST),
            Some(_) => {}
            None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT),
            None if named.len() >= MOST_QUEUES => return Err(Errno::NOSPC),
            None => _ = named.insert(name.to_owned(), self.run(move || create(sizes))?),
        }
        // Each open has an access mode and an `O_NONBLOCK` of its own.
        let link = format!("/proc/thread-self/fd/{}", named[name].as_raw_fd());
        let flags = flags & (OFlags::ACCMODE | OFlags::NONBLOCK) | OFlags::CLOEXEC;
        self.run(move || rustix::fs::open(link, flags, Mode::empty()))
    }

    /// `mq_unlink`.
    pub fn unlink(&self, name: &[u8]) -> Result<()> {
        check_name(name)?;
        lock(&self.named).remove(name).map(drop).ok_or(Errno::NOENT)
    }

    fn run(&self, open: impl FnOnce() -> Result<OwnedFd> + Send + 'static) -> Result<OwnedFd> {
        let Some(opener) = self.opener.get() else {
            return open();
        };
        let (sender, result) = mpsc::channel();
        let job = Box::new(move || _ = sender.send(open()));
        opener.send(job).or(Err(Errno::ACCESS))?;
        result.recv().unwrap_or(Err(Errno::ACCESS))
    }
}

fn check_name(name: &[u8]) -> Result<()> {
    match name {
        b"" => Err(Errno::NOENT),
        b"." | b".." => Err(Errno::ACCESS),
        _ if name.contains(&b'/') => Err(Errno::ACCESS),
        _ if name.len() > LONGEST_NAME => Err(Errno::NAMETOOLONG),
        _ => Ok(()),
    }
}

/// Makes a queue that has no name.
fn create(sizes: Option<[u64; 2]>) -> Result<OwnedFd> {
    let name = format!("/ancho-{:016x}", RandomState::new().hash_one(0));
    let name = CString::new(name).or(Err(Errno::INVAL))?;
    // SAFETY: the structure holds only integers.
    let mut attributes: libc::mq_attr = unsafe { std::mem::zeroed() };
    let mut given = std::ptr::null();
    if let Some(sizes) = sizes {
        [attributes.mq_maxmsg, attributes.mq_msgsize] = sizes.map(|size| size as i64);
        given = &raw const attributes;
    }
    let flags = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC;
    // SAFETY: the call reads `name`, and `attributes` unless `given` is null.
    let opened = checked(unsafe { libc::mq_open(name.as_ptr(), flags, 0, given) });
    // Landlock refuses the open only after the queue has been made.
    // SAFETY: the call only reads `name`.
    unsafe { libc::mq_unlink(name.as_ptr()) };
    // SAFETY: the kernel returned the descriptor just now and nothing else owns it.
    let queue = unsafe { OwnedFd::from_raw_fd(opened?) };
    rustix::fs::fchmod(&queue, Mode::RUSR | Mode::WUSR)?;
    Ok(queue)
}
