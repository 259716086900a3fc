//! The memory that a sandbox holds: what the kernel could not take back without swapping. Pages of
//! files that are on a disk do not count.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};

use ancho_sys::{Errno, Sysno};
use rustix::fs::AtFlags;

use super::census::Member;
use super::folder::{ENTRY_SIZE, Folder};
use super::proc;
use crate::usage;

const KIB: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Precision {
    /// Quick, and never too low: a shared page counts for each process that maps it.
    Rough,
    /// Each page counts once. The kernel has to walk the page tables.
    Exact,
}

#[derive(Debug)]
pub(super) struct Ledger {
    file_systems: Vec<OsString>,
    folder: Option<Folder>,
    /// The inodes of the files without a name that the latest total has counted.
    unnamed: BTreeSet<u64>,
    may_count_twice: bool,
    saw_a_process: bool,
    /// The most that one process has mapped of files.
    most_mapped: u64,
}

impl Ledger {
    pub(super) fn new(
        file_systems: Vec<OsString>,
        folder: Option<OsString>,
    ) -> Result<Self, Errno> {
        Ok(Ledger {
            file_systems,
            folder: folder.as_deref().map(Folder::open).transpose()?,
            unnamed: BTreeSet::new(),
            may_count_twice: false,
            saw_a_process: false,
            most_mapped: 0,
        })
    }

    /// Whether an exact total could be lower than the latest rough one.
    pub(super) fn may_count_twice(&self) -> bool {
        self.may_count_twice
    }

    pub(super) fn total(
        &mut self,
        proc: BorrowedFd<'_>,
        members: &[Member],
        precision: Precision,
    ) -> u64 {
        let tasks = members
            .iter()
            .filter_map(|member| Some((member, proc::task(proc, member.live_thread)?)));
        self.unnamed.clear();
        self.may_count_twice = members.len() > 1;
        self.saw_a_process |= !members.is_empty();
        let mut total = self.named_files();
        for (_, task) in tasks.clone() {
            total += self.unnamed_files(task.as_fd());
        }
        for (member, task) in tasks {
            let task = task.as_fd();
            let rough = self.resident(task);
            total += match precision {
                Precision::Rough => rough,
                Precision::Exact if borrows_memory(proc, member) => 0,
                // It may have exited since, and then holds nothing.
                Precision::Exact => self.share(task).unwrap_or_else(|| self.resident(task)),
            };
        }
        total
    }

    /// The kernel's own record of the largest process that has ended, for a peak that fell between
    /// two samples. It counts the program from its fork, so a figure within the keeper's own size is
    /// used only for want of any other.
    pub(super) fn missed_peak(&self, proc: BorrowedFd<'_>) -> u64 {
        let (_, largest) = usage::of_reaped_children();
        let status = proc::read(proc, "self/status").unwrap_or_default();
        let keeper = proc::value(&status, "VmHWM:").unwrap_or(0) * KIB;
        if largest <= keeper && self.saw_a_process {
            return 0;
        }
        largest.saturating_sub(self.most_mapped)
    }

    fn named_files(&mut self) -> u64 {
        let mut total = self.folder.as_mut().map_or(0, Folder::size);
        for space in self.file_systems.iter().flat_map(rustix::fs::statvfs) {
            total += space.f_blocks.saturating_sub(space.f_bfree) * space.f_frsize;
            total += space.f_files.saturating_sub(space.f_ffree) * ENTRY_SIZE;
        }
        total
    }

    /// The files without a name that `task` holds open, and that have not been counted yet.
    fn unnamed_files(&mut self, task: BorrowedFd<'_>) -> u64 {
        let mut total = 0;
        for number in proc::numbered(task, "fd") {
            let link = format!("fd/{number}");
            // The link is read first, since `stat` can hang on a remote file system.
            if let Ok(target) = rustix::fs::readlinkat(task, &link, Vec::new())
                && self.is_private(&target.to_string_lossy())
                && let Ok(stat) = rustix::fs::statat(task, &link, AtFlags::empty())
                && stat.st_nlink == 0
                && self.unnamed.insert(stat.st_ino)
            {
                total += stat.st_blocks as u64 * 512;
            }
        }
        total
    }

    fn resident(&mut self, task: BorrowedFd<'_>) -> u64 {
        let status = proc::read(task, "status").unwrap_or_default();
        let bytes = |key| proc::value(&status, key).unwrap_or(0) * KIB;
        let shared = bytes("RssShmem:");
        self.may_count_twice |= shared > 0;
        self.most_mapped = self.most_mapped.max(bytes("RssFile:"));
        bytes("RssAnon:") + shared + bytes("VmSwap:") + bytes("VmPTE:")
    }

    /// The process's share of each page that it maps, but for those of files that are counted.
    fn share(&self, task: BorrowedFd<'_>) -> Option<u64> {
        let (rollup, status) = (
            proc::read(task, "smaps_rollup")?,
            proc::read(task, "status")?,
        );
        let of = |text, key| proc::value(text, key).unwrap_or(0);
        let mut total = of(&rollup, "Pss_Anon:") + of(&rollup, "SwapPss:") + of(&status, "VmPTE:");
        if of(&rollup, "Pss_Shmem:") > 0 {
            let mut counts = false;
            // `procfs-core` rejects some names of files, and the sandbox chooses those.
            for line in proc::read(task, "smaps")?.lines() {
                match line.split(' ').next() {
                    Some("Pss:") if counts => total += proc::value(line, "Pss:").unwrap_or(0),
                    Some(key) if key.ends_with(':') => {}
                    _ => counts = self.is_only_mapped(line),
                }
            }
        }
        Some(total * KIB)
    }

    /// Whether a line of `maps` is of shared memory that no name or descriptor leads to.
    fn is_only_mapped(&self, line: &str) -> bool {
        let mut fields = line.splitn(6, ' ');
        let is_shared = fields.nth(1).is_some_and(|access| access.ends_with('s'));
        let inode = fields.nth(2).and_then(|it| it.parse().ok()).unwrap_or(0);
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        let is_anonymous = name.starts_with("/dev/zero") || name.starts_with("[anon_shmem:");
        let is_unnamed = self.is_private(name) && name.ends_with(" (deleted)");
        is_shared && (is_anonymous || is_unnamed && !self.unnamed.contains(&inode))
    }

    /// Whether a path is that of a memory file, or lies in the private folder.
    fn is_private(&self, path: &str) -> bool {
        let is_within = |folder: &Folder| path.starts_with(&folder.path);
        path.starts_with("/memfd:") || self.folder.as_ref().is_some_and(is_within)
    }
}

/// Whether `member` still runs in its parent's memory, as after `vfork`.
fn borrows_memory(proc: BorrowedFd<'_>, member: &Member) -> bool {
    // Leaders that have exited have no memory, and so would seem to share it.
    if member.live_thread != member.pid || member.has_executed {
        return false;
    }
    let Some(creator) = proc::task(proc, member.creator) else {
        return false;
    };
    let number = proc::innermost_number(&creator);
    let answer = number.and_then(|number| usage::share_memory(number, member.own_pid));
    answer.unwrap_or_else(|| waits_for(creator.as_fd(), member))
}

/// Where `kcmp` is refused: whether `member` is the newest child of a thread that is in `vfork`.
fn waits_for(creator: BorrowedFd<'_>, member: &Member) -> bool {
    const LENDS: u64 = (libc::CLONE_VM | libc::CLONE_VFORK) as u64;
    let line = proc::read(creator, "syscall").unwrap_or_default();
    let mut words = line.split_ascii_whitespace();
    let call = words.next().and_then(|word| Sysno::new(word.parse().ok()?));
    let flags = words.next().and_then(|word| word.strip_prefix("0x"));
    let flags = flags.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let is_in_vfork = call.is_some_and(|call| call.name() == "vfork")
        || call == Some(Sysno::clone)
            && flags.unwrap_or(0) & (LENDS | libc::CLONE_PARENT as u64) == LENDS;
    is_in_vfork && proc::children(creator, member.creator).last() == Some(&member.pid)
}
