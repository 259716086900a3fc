//! A busy caller's working directory, kept open so that it need not be looked for at every call.
//!
//! A file beneath it is the one that the caller would find, but the name that is kept with it may
//! be out of date. So it is kept only where Landlock lets the agent read no file that the policy
//! withholds, and serves only for reading.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::process::Pid;

use super::Root;
use crate::call::Call;
use crate::{Needs, Setup, lock, recent};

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
                && !table.is_traced(),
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

pub(super) struct Directory {
    pub(super) fd: OwnedFd,
    pub(super) name: PathBuf,
    /// Whether everything beneath it may be read, so that no path need be decided.
    pub(super) is_all_readable: bool,
}

impl Call<'_> {
    /// Acts on the caller's working directory, if it can be kept.
    pub(super) fn with_working_directory<T>(
        &self,
        act: impl FnOnce(&Directory) -> Option<T>,
    ) -> Option<T> {
        self.agent.moves.are_followed.then_some(())?;
        recent::with_here(|here| {
            let moves = self.agent.moves.count.load(SeqCst);
            here.take_if(|here| here.moves != moves || here.found.elapsed() > LIFETIME);
            let here = here.get_or_insert_with(|| Here {
                found: Instant::now(),
                directory: self.working_directory(moves),
                moves,
            });
            act(here.directory.as_ref()?)
        })
    }

    /// The caller's working directory, unless it may be changing or is not the host's own.
    fn working_directory(&self, moves: u64) -> Option<Directory> {
        if self.agent.moves.settled() != Some(moves) {
            return None;
        }
        let held = self.held(libc::AT_FDCWD).ok()?;
        let is_plain = held.is_in_proc() == Ok(false)
            && held.rights.contains(Rights::LOOKUP)
            && self.agent.tree_at(&held.path) == Some(Root::Host);
        is_plain.then(|| Directory {
            is_all_readable: self.agent.place(&held.path).holds_beneath(Rights::READ),
            fd: held.fd,
            name: held.path,
        })
    }
}
