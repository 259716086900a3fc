//! A busy caller's working directory, kept open so that it need not be looked for at every call.
//!
//! A file beneath it is the one that the caller would find, but the name that is kept with it may
//! be out of date. So it is kept only where Landlock lets the agent read no file that the policy
//! withholds, and serves only for reading. The directories above it are kept likewise.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ancho_policy::Rights;
use ancho_sys::Errno;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::process::Pid;

use super::{Identity, Object, Root};
use crate::call::Call;
use crate::{Needs, Setup, lock, recent};

/// How long a directory is used. A thread's number cannot pass to another in this time.
const LIFETIME: Duration = Duration::from_millis(10);

/// The longest way up for which a directory is kept.
const CLIMB: &str = "../../../../../../";
const LEVEL: usize = "../".len();

/// The one directory that is kept, and the calls that may put it out of date.
///
/// Threads and processes can share a working directory, and the kernel changes it some time after
/// the agent has answered. So none is kept until the thread that asked calls again, or has gone.
#[derive(Debug)]
pub(crate) struct Here {
    /// Whether every such call is seen, and a directory may be kept at all.
    is_possible: bool,
    state: Mutex<State>,
    /// Whether any thread is moving, which spares most calls the lock.
    is_unsettled: AtomicBool,
}

#[derive(Debug, Default)]
struct State {
    kept: Option<Arc<Finding>>,
    is_tended: bool,
    /// How many moves have begun.
    moves: u64,
    /// The threads whose move may not have ended.
    moving: Vec<i32>,
}

#[derive(Debug)]
struct Finding {
    thread: i32,
    made: Instant,
    /// `None` spares looking again at one that is of no use.
    directory: Option<Directory>,
    /// Its parent, and so on, each once it has been wanted.
    above: [OnceLock<Option<Directory>>; CLIMB.len() / LEVEL],
}

impl Finding {
    fn is_old(&self) -> bool {
        self.made.elapsed() > LIFETIME
    }
}

#[derive(Debug)]
pub(super) struct Directory {
    pub(super) fd: OwnedFd,
    pub(super) name: PathBuf,
    identity: Identity,
    /// Whether everything beneath it may be read, so that no path need be decided.
    pub(super) is_all_readable: bool,
}

impl Here {
    pub(crate) fn new(setup: &Setup) -> Here {
        let table = &setup.table;
        Here {
            is_possible: setup.reads_only_granted
                && table.needs().contains(Needs::LOOK)
                && !table.is_traced(),
            state: Mutex::default(),
            is_unsettled: AtomicBool::new(false),
        }
    }

    /// Says that `thread` is about to change its directory, or its image and so its number.
    pub(crate) fn begin_move(&self, thread: i32) {
        if self.is_possible {
            self.revise(|state| {
                state.kept = None;
                state.moves += 1;
                state.moving.retain(exists);
                state.moving.push(thread);
            });
        }
    }

    /// Says that `thread` makes a new call, and so has finished its last.
    pub(crate) fn end_move(&self, thread: i32) {
        if self.is_unsettled.load(SeqCst) {
            self.revise(|state| state.moving.retain(|other| *other != thread));
        }
    }

    /// The directory that is kept, unless its time is up.
    fn current(&self) -> Option<Arc<Finding>> {
        let kept = &mut lock(&self.state).kept;
        kept.take_if(|finding| finding.is_old());
        kept.clone()
    }

    /// Closes the directory if its time is up, since it keeps its mount busy. Unless the caller
    /// `will_return` soon to do so again, none is kept until it does.
    pub(crate) fn tend(&self, will_return: bool) {
        let mut state = lock(&self.state);
        state.is_tended = will_return;
        state
            .kept
            .take_if(|finding| !will_return || finding.is_old());
    }

    /// Keeps what `find` gives for `thread`, unless a move may have come between.
    fn keep(&self, thread: i32, find: impl FnOnce() -> Option<Directory>) -> Option<Arc<Finding>> {
        let settled = self.revise(|state| {
            state.moving.retain(exists);
            (state.is_tended && state.moving.is_empty()).then_some(state.moves)
        })?;
        let finding = Arc::new(Finding {
            thread,
            made: Instant::now(),
            directory: find(),
            above: Default::default(),
        });
        let mut state = lock(&self.state);
        (state.is_tended && state.moves == settled).then(|| state.kept.insert(finding).clone())
    }

    fn revise<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state);
        self.is_unsettled.store(!state.moving.is_empty(), SeqCst);
        result
    }
}

fn exists(thread: &i32) -> bool {
    rustix::process::getpriority_process(Pid::from_raw(*thread)) != Err(Errno::SRCH)
}

impl Call<'_> {
    /// Acts on the directory so many `levels` above the caller's own, if it can be kept.
    pub(super) fn with_working_directory<T>(
        &self,
        levels: usize,
        act: impl FnOnce(&Directory) -> Option<T>,
    ) -> Option<T> {
        let here = &self.agent.here;
        (here.is_possible && recent::is_busy()).then_some(())?;
        let find = || self.plain_directory(self.held(libc::AT_FDCWD).ok()?);
        let finding = here.current().or_else(|| here.keep(self.thread, find))?;
        (finding.thread == self.thread).then_some(())?;
        match levels {
            0 => act(finding.directory.as_ref()?),
            _ => act(self.above(&finding, levels)?),
        }
    }

    /// Where so many `..` lead now, if that is where they led at first. The kernel is never handed
    /// a name after them, since a rename could have it look for that in a hidden directory.
    fn above<'a>(&self, finding: &'a Finding, levels: usize) -> Option<&'a Directory> {
        let (start, climb) = (finding.directory.as_ref()?, CLIMB.get(..levels * LEVEL)?);
        let find = || {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let fd = rustix::fs::openat(&start.fd, climb, flags, Mode::empty()).ok()?;
            self.plain_directory(self.identify(fd).ok()?)
        };
        let kept = finding.above[levels - 1].get_or_init(find).as_ref()?;
        let present = rustix::fs::statat(&start.fd, climb, AtFlags::empty()).ok()?;
        (Identity::from(&present) == kept.identity).then_some(kept)
    }

    /// The directory `held`, if it is the host's own, at the same path.
    fn plain_directory(&self, held: Object) -> Option<Directory> {
        let is_plain = held.is_in_proc() == Ok(false)
            && held.rights.contains(Rights::LOOKUP)
            && self.agent.tree_at(&held.path) == Some(Root::Host);
        is_plain.then(|| Directory {
            is_all_readable: self.agent.place(&held.path).holds_beneath(Rights::READ),
            identity: held.identity(),
            fd: held.fd,
            name: held.path,
        })
    }
}
