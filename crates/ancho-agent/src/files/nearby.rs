//! Opening a regular file beneath the caller's working directory, for reading, in one call.
//!
//! A walk must ask the kernel for the directory's name, and then what kind of file it has found.
//! Here the worker keeps the directory itself open, so it finds the file that the caller would. The
//! name that it keeps may be out of date, so this is done only where Landlock lets the agent read
//! no file that the policy withholds.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ancho_policy::Rights;
use ancho_sys::{Errno, file};
use rustix::fs::{OFlags, ResolveFlags};
use rustix::process::Pid;

use super::{Root, Target};
use crate::call::Call;
use crate::{Needs, Result, Setup, lock, recent};

/// How long a directory is kept. A thread's number cannot pass to another in this time.
const LIFETIME: Duration = Duration::from_millis(10);

/// The calls by which a thread may come to have another working directory.
///
/// Threads and processes can share one, and the kernel makes such a call some time after the
/// agent has answered. So none is kept until the thread that made it calls again, or has gone.
#[derive(Debug)]
pub(crate) struct Moves {
    /// Whether every such call is seen, and a directory may be kept at all.
    are_followed: bool,
    count: AtomicU64,
    unfinished: Mutex<Vec<i32>>,
    any_unfinished: AtomicBool,
}

impl Moves {
    pub(crate) fn new(setup: &Setup) -> Moves {
        let table = &setup.table;
        Moves {
            are_followed: setup.reads_only_granted
                && table.needs().contains(Needs::LOOK)
                && !table.is_traced()
                && !table.has_rules()
                && setup.watch.is_none(),
            count: AtomicU64::new(0),
            unfinished: Mutex::default(),
            any_unfinished: AtomicBool::new(false),
        }
    }

    /// Says that `thread` is about to change its directory, or its image and so its number.
    pub(crate) fn begin(&self, thread: i32) {
        if self.are_followed {
            self.revise(|threads| {
                threads.retain(exists);
                threads.push(thread);
            });
            self.count.fetch_add(1, SeqCst);
        }
    }

    /// Says that `thread` makes a new call, and so has finished its last.
    pub(crate) fn finish(&self, thread: i32) {
        if self.any_unfinished.load(SeqCst) {
            self.revise(|threads| threads.retain(|other| *other != thread));
        }
    }

    /// How many there have been, if all have finished.
    fn settled(&self) -> Option<u64> {
        let count = self.count.load(SeqCst);
        self.revise(|threads| threads.retain(exists));
        (!self.any_unfinished.load(SeqCst)).then_some(count)
    }

    fn revise(&self, change: impl FnOnce(&mut Vec<i32>)) {
        let mut threads = lock(&self.unfinished);
        change(&mut threads);
        self.any_unfinished.store(!threads.is_empty(), SeqCst);
    }
}

fn exists(thread: &i32) -> bool {
    rustix::process::getpriority_process(Pid::from_raw(*thread)) != Err(Errno::SRCH)
}

/// What a worker has found out about the working directory of the thread that it serves.
pub(crate) struct Here {
    /// `None` spares looking again at one that cannot be kept.
    directory: Option<Directory>,
    moves: u64,
    found: Instant,
}

struct Directory {
    fd: OwnedFd,
    name: PathBuf,
    /// Whether everything beneath it may be read, so that no path need be decided.
    is_all_readable: bool,
}

impl Call<'_> {
    /// Opens `target` with `flags`, which only read. `None` leaves it to a walk.
    pub(crate) fn open_nearby(&self, target: &Target, flags: OFlags) -> Option<Result<OwnedFd>> {
        let path = target.path.strip_prefix(b"./").unwrap_or(&target.path);
        let mut names = path.split(|byte| *byte == b'/');
        if !self.agent.moves.are_followed
            || target.start != libc::AT_FDCWD
            || !target.resolve.is_empty()
            || flags.contains(OFlags::DIRECTORY)
            || names.any(|name| matches!(name, b"" | b"." | b".."))
        {
            return None;
        }
        recent::with_here(|here| {
            let moves = self.agent.moves.count.load(SeqCst);
            here.take_if(|here| here.moves != moves || here.found.elapsed() > LIFETIME);
            let here = here.get_or_insert_with(|| Here {
                found: Instant::now(),
                directory: self.working_directory(moves),
                moves,
            });
            let directory = here.directory.as_ref()?;
            let is_readable = directory.is_all_readable || {
                let whole = directory.name.join(OsStr::from_bytes(path));
                self.tree_with(&whole) == Some(Root::Host)
                    && self.agent.place(&whole).rights().contains(Rights::READ)
            };
            // Another mount could be a `/proc`, which the agent may read for its own sake.
            let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
            let open = || file::open_regular(directory.fd.as_fd(), path, flags, resolve);
            match is_readable.then(open)? {
                opened @ (Ok(_) | Err(Errno::NOENT)) => Some(opened),
                Err(_) => None,
            }
        })
    }

    /// The caller's working directory, unless it may be changing or is not the host's own.
    fn working_directory(&self, moves: u64) -> Option<Directory> {
        if !file::can_open_regular() || self.agent.moves.settled() != Some(moves) {
            return None;
        }
        let held = self.held(libc::AT_FDCWD).ok()?;
        let is_plain = held.is_in_proc() == Ok(false)
            && held.rights.contains(Rights::LOOKUP)
            && self.tree_with(&held.path) == Some(Root::Host);
        is_plain.then(|| Directory {
            is_all_readable: self.agent.place(&held.path).holds_beneath(Rights::READ),
            fd: held.fd,
            name: held.path,
        })
    }
}
