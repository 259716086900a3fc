//! The processes of one sandbox, as `/proc` shows them.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::str::FromStr;

use ancho_sys::Errno;
use rustix::fs::Mode;
use rustix::process::{Pid, PidfdFlags, Signal};

use crate::Result;

/// With `hidepid`, a stranger's line of parents can break off every time.
const MOST_RESTARTS: u32 = 64;

/// The processes of one sandbox: the descendants of its keeper.
#[derive(Clone, Copy, Debug)]
pub struct Family {
    keeper: i32,
}

impl Family {
    /// The descendants of `keeper`, which adopts their orphans.
    pub fn of(keeper: Pid) -> Family {
        Family {
            keeper: keeper.as_raw_pid(),
        }
    }

    /// Whether `task`, a process or a thread, is in the sandbox.
    pub fn contains(&self, task: i32) -> bool {
        let parent = |task| Status::of(task).ok()?.number::<i32>("PPid");
        let (mut ancestor, mut restarts) = (task, 0..MOST_RESTARTS);
        // An ancestor that died on the way up has left `task` a new line of parents.
        while let Some(next) =
            parent(ancestor).or_else(|| restarts.next().and_then(|_| parent(task)))
        {
            if next == self.keeper || next <= 1 {
                return next == self.keeper;
            }
            ancestor = next;
        }
        false
    }

    /// The sandbox's processes, parents first.
    pub fn members(&self) -> Vec<i32> {
        let mut found = Family::children(self.keeper);
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(Family::children(parent));
            next += 1;
        }
        found
    }

    /// A pidfd of `process`, if that is in the sandbox.
    pub(crate) fn pidfd(&self, process: i32) -> Option<OwnedFd> {
        let pidfd = rustix::process::pidfd_open(Pid::from_raw(process)?, PidfdFlags::empty());
        pidfd.ok().filter(|_| self.contains(process))
    }

    /// Kills the keeper's children. The keeper kills the rest once the program has ended.
    pub(crate) fn kill(&self) {
        for child in Family::children(self.keeper) {
            if let Some(pidfd) = self.pidfd(child) {
                let _ = rustix::process::pidfd_send_signal(pidfd, Signal::KILL);
            }
        }
    }

    /// The children of every thread of `process`.
    pub fn children(process: i32) -> Vec<i32> {
        let threads = std::fs::read_dir(format!("/proc/{process}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let lists = threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
        let lists: String = lists.collect();
        lists
            .split_whitespace()
            .filter_map(|child| child.parse().ok())
            .collect()
    }
}

/// The text of `/proc/TASK/status`.
#[derive(Debug)]
pub struct Status(String);

impl Status {
    /// Reads the status of a process or thread.
    pub fn of(task: i32) -> Result<Status> {
        let mut text = Vec::with_capacity(4096);
        std::fs::File::open(format!("/proc/{task}/status"))
            .and_then(|file| file.take(u64::MAX).read_to_end(&mut text))
            .map_err(|_| Errno::SRCH)?;
        Ok(Status(String::from_utf8_lossy(&text).into_owned()))
    }

    /// Reads the status of the calling thread.
    pub(crate) fn own() -> Result<Status> {
        Status::of(rustix::thread::gettid().as_raw_pid())
    }

    /// The task's number in its own PID namespace.
    pub(crate) fn inner_number(&self) -> Option<i32> {
        self.words("NSpid").next_back()?.parse().ok()
    }

    pub(crate) fn umask(&self) -> Result<Mode> {
        Ok(Mode::from_raw_mode(self.bits("Umask", 8)? as u32))
    }

    /// The words of a field. The kernel escapes line breaks in the one field that a task sets.
    pub fn words(&self, name: &str) -> std::str::SplitWhitespace<'_> {
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }

    /// The first word of a field, in decimal.
    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.words(name).next()?.parse().ok()
    }

    /// The first word of a field, in another base.
    pub(crate) fn bits(&self, name: &str, radix: u32) -> Result<u64> {
        let word = self.words(name).next().unwrap_or_default();
        u64::from_str_radix(word, radix).map_err(|_| Errno::SRCH)
    }
}
