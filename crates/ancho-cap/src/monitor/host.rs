//! What the monitor itself holds.

use std::cell::{OnceCell, RefCell};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::string::FromUtf8Error;

use ancho_sys::cap::file;
use ancho_sys::notify::Listener;
use rustix::fs::{Mode, OFlags};
use rustix::path::DecInt;
use rustix::process::PidfdGetfdFlags;

use super::loader::Libraries;
use crate::Errno;

pub(crate) struct Host {
    pub listener: Option<Listener>,
    proc: Option<OwnedFd>,
    /// `/proc/self/fd`, once it is needed.
    own: OnceCell<OwnedFd>,
    pub libraries: Libraries,
    /// Whether refusals are printed.
    pub reporting: bool,
    /// The thread and process whose descriptor was taken last, and a pidfd of that thread.
    handle: RefCell<Option<((i32, i32), OwnedFd)>>,
}

/// `/proc`, unless it belongs to another namespace of processes and would name the wrong ones.
pub(super) fn open_proc() -> Option<OwnedFd> {
    let folder = rustix::fs::open("/proc", OFlags::PATH | OFlags::DIRECTORY, Mode::empty()).ok()?;
    let own = rustix::fs::readlinkat(&folder, "self", []).ok()?;
    (own.to_str() == Ok(&std::process::id().to_string()) && is_in_proc(&folder)).then_some(folder)
}

pub(super) fn is_in_proc(file: impl AsFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

impl Host {
    /// Until [`Host::get_ready`], it has neither `/proc` nor a search path.
    pub fn new(listener: Option<OwnedFd>, reporting: bool) -> Host {
        Host {
            listener: listener.map(Listener::from),
            proc: None,
            own: OnceCell::new(),
            libraries: Libraries::default(),
            reporting,
            handle: RefCell::default(),
        }
    }

    pub fn get_ready(&mut self) {
        if self.proc.is_some() {
            return;
        }
        let _ = rustix::thread::set_name(c"ancho-monitor");
        self.libraries = Libraries::new();
        let _ = rustix::process::chdir("/");
        self.proc = open_proc();
    }

    pub fn proc(&self) -> Result<BorrowedFd<'_>, Errno> {
        self.proc.as_ref().map(AsFd::as_fd).ok_or(Errno::ACCESS)
    }

    /// The text of a file beneath `/proc`.
    pub fn read(&self, path: &str) -> Result<String, Errno> {
        let file = rustix::fs::openat(self.proc()?, path, OFlags::RDONLY, Mode::empty())?;
        let mut bytes = Vec::with_capacity(4096);
        // Through `take`, which does not ask for a size that `/proc` would not know.
        std::fs::File::from(file)
            .take(u64::MAX)
            .read_to_end(&mut bytes)
            .map_err(|_| Errno::IO)?;
        let lossy = |error: FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into_owned();
        Ok(String::from_utf8(bytes).unwrap_or_else(lossy))
    }

    /// The path beneath `/proc` that leads to one of the monitor's own descriptors.
    pub fn link_to(file: impl AsFd) -> String {
        format!("self/fd/{}", file.as_fd().as_raw_fd())
    }

    /// The same as a directory and a name, which is quicker to follow again and again.
    pub fn link_in(&self, file: impl AsFd) -> Result<(BorrowedFd<'_>, DecInt), Errno> {
        let own = match self.own.get() {
            Some(own) => own,
            None => {
                let own = rustix::fs::openat(self.proc()?, "self/fd", OFlags::PATH, Mode::empty())?;
                self.own.get_or_init(|| own)
            }
        };
        Ok((own.as_fd(), DecInt::from_fd(file)))
    }

    /// A copy of a thread's descriptor, where `pidfd_getfd` is allowed.
    pub fn take(&self, thread: i32, pid: i32, number: RawFd) -> Result<OwnedFd, Errno> {
        if number < 0 {
            return Err(Errno::BADF);
        }
        let take = |(_, handle): &(_, OwnedFd)| {
            rustix::process::pidfd_getfd(handle, number, PidfdGetfdFlags::empty())
        };
        let mut last = self.handle.borrow_mut();
        match last
            .as_ref()
            .filter(|(ids, _)| *ids == (thread, pid))
            .map(take)
        {
            // A handle that finds nobody is of an earlier thread with this id.
            None | Some(Err(Errno::SRCH)) => {
                take(last.insert(((thread, pid), file::thread_handle(thread, pid)?)))
            }
            Some(result) => result,
        }
    }
}
