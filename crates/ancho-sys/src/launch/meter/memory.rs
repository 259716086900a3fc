//! The memory that a sandbox holds: what the kernel could not take back without swapping. Pages of
//! files that are on a disk do not count. Raw calls only.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::fs::AtFlags;

use super::census::Member;
use super::folder::{ENTRY_SIZE, Tally};
use super::{Meter, clock, procfs};
use crate::{Sysno, raw};

const MOST_FILES: usize = 4096;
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
    /// The inodes of the files without a name that the latest total has counted.
    unnamed: Vec<u64>,
    folder: Tally,
    may_count_twice: bool,
    /// The most that one process has mapped of files.
    most_mapped: u64,
}

impl Ledger {
    /// Allocates.
    pub(super) fn new() -> Ledger {
        Ledger {
            unnamed: Vec::with_capacity(MOST_FILES),
            folder: Tally::default(),
            may_count_twice: false,
            most_mapped: 0,
        }
    }

    /// Whether an exact total could be lower than the latest rough one.
    pub(super) fn may_count_twice(&self) -> bool {
        self.may_count_twice
    }

    pub(super) fn total<'a>(
        &mut self,
        meter: &Meter,
        members: impl Iterator<Item = &'a Member> + Clone,
        precision: Precision,
    ) -> u64 {
        let proc = meter.proc.as_fd();
        let folder = meter.bounds.folder.as_deref();
        let speakers = members
            .clone()
            .filter_map(|member| Some((member, procfs::task(proc, member.speaker).ok()?)));
        self.unnamed.clear();
        self.may_count_twice = members.clone().nth(1).is_some();
        let mut total = self.named_files(meter);
        for (_, task) in speakers.clone() {
            total += self.unnamed_files(task.as_fd(), folder);
        }
        for (member, task) in speakers {
            let rough = self.resident(task.as_fd());
            total += match precision {
                Precision::Rough => rough,
                Precision::Exact if borrows_memory(proc, member) => 0,
                // It may have exited since, and then holds nothing.
                Precision::Exact => match self.share(task.as_fd(), folder) {
                    Some(share) => share,
                    None => self.resident(task.as_fd()),
                },
            };
        }
        total
    }

    /// The kernel's own record of the largest process that has ended, for a peak that fell between
    /// two samples. It is never below the size of the host, in whose memory the program began.
    pub(super) fn missed_peak(&self, saw_a_process: bool) -> u64 {
        const SMALL_HOST: u64 = 16 << 20;
        let (_, largest) = clock::used_by(libc::RUSAGE_CHILDREN);
        let (_, host) = clock::used_by(libc::RUSAGE_SELF);
        match largest > host || !saw_a_process && host < SMALL_HOST {
            true => largest.saturating_sub(self.most_mapped),
            false => 0,
        }
    }

    fn named_files(&mut self, meter: &Meter) -> u64 {
        let mounted = meter.bounds.file_systems.iter();
        let mounted = mounted.filter_map(|path| rustix::fs::statvfs(path.as_c_str()).ok());
        let mounted = mounted.map(|space| {
            space.f_blocks.saturating_sub(space.f_bfree) * space.f_frsize
                + space.f_files.saturating_sub(space.f_ffree) * ENTRY_SIZE
        });
        let in_folder = meter.folder.as_ref().map(|at| self.folder.size(at.as_fd()));
        mounted.chain(in_folder).sum()
    }

    /// The files without a name that `task` holds open, and that have not been counted yet.
    fn unnamed_files(&mut self, task: BorrowedFd<'_>, folder: Option<&CStr>) -> u64 {
        let Ok(descriptors) = procfs::directory(task, c"fd") else {
            return 0;
        };
        let (mut total, mut target) = (0, [0; 512]);
        procfs::each_numbered(descriptors.as_fd(), |_, name| {
            // The link is read first, since `stat` can hang on a remote file system.
            if let Ok(length) = rustix::fs::readlinkat_raw(&descriptors, name, &mut target)
                && is_private(&target[..length], folder)
                && let Ok(stat) = rustix::fs::statat(&descriptors, name, AtFlags::empty())
                && stat.st_nlink == 0
                && !self.unnamed.contains(&stat.st_ino)
            {
                total += stat.st_blocks as u64 * 512;
                if self.unnamed.len() < MOST_FILES {
                    self.unnamed.push(stat.st_ino);
                }
            }
        });
        total
    }

    fn resident(&mut self, task: BorrowedFd<'_>) -> u64 {
        let keys = ["RssAnon:", "RssShmem:", "VmSwap:", "VmPTE:", "RssFile:"];
        let [private, shared, swapped, tables, mapped] =
            procfs::fields(task, c"status", keys).unwrap_or_default();
        self.may_count_twice |= shared > 0;
        self.most_mapped = self.most_mapped.max(mapped * KIB);
        (private + shared + swapped + tables) * KIB
    }

    /// The process's share of each page that it maps, but for those of files that are counted.
    fn share(&self, task: BorrowedFd<'_>, folder: Option<&CStr>) -> Option<u64> {
        let keys = ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"];
        let [private, swapped, shared] = procfs::fields(task, c"smaps_rollup", keys).ok()?;
        let [tables] = procfs::fields(task, c"status", ["VmPTE:"]).ok()?;
        let (mut total, mut counts) = (private + swapped + tables, false);
        if shared > 0 {
            let visit = |line: &[u8]| {
                let mut words = procfs::words(line);
                match words.next() {
                    Some(b"Pss:") if counts => total += words.find_map(procfs::number).unwrap_or(0),
                    Some([.., b':']) => {}
                    _ => counts = self.is_only_mapped(line, folder),
                }
            };
            procfs::each_piece(task, c"smaps", b'\n', visit).ok()?;
        }
        Some(total * KIB)
    }

    /// Whether a line of `maps` is of shared memory that no name or descriptor leads to.
    fn is_only_mapped(&self, line: &[u8], folder: Option<&CStr>) -> bool {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let is_shared = fields.nth(1).is_some_and(|access| access.ends_with(b"s"));
        let inode = fields.nth(2).and_then(procfs::number).unwrap_or(0);
        let name = fields.next().unwrap_or_default().trim_ascii_start();
        let is_anonymous = name.starts_with(b"/dev/zero") || name.starts_with(b"[anon_shmem:");
        let is_unnamed = is_private(name, folder) && name.ends_with(b" (deleted)");
        is_shared && (is_anonymous || is_unnamed && !self.unnamed.contains(&inode))
    }
}

/// Whether a path is that of a memory file, or lies in `folder`.
fn is_private(path: &[u8], folder: Option<&CStr>) -> bool {
    path.starts_with(b"/memfd:") || folder.is_some_and(|folder| path.starts_with(folder.to_bytes()))
}

/// Whether `member` still runs in its parent's memory, as after `vfork`.
fn borrows_memory(proc: BorrowedFd<'_>, member: &Member) -> bool {
    const MEMORY: usize = 1;
    // Leaders that have exited have no memory, and so would seem to share it.
    if member.speaker != member.pid || member.has_executed {
        return false;
    }
    let Ok(creator) = procfs::task(proc, member.creator) else {
        return false;
    };
    let [own_number] = procfs::fields(creator.as_fd(), c"status", ["NSpid:"]).unwrap_or_default();
    let args = [
        own_number as usize,
        member.own_pid.as_raw_pid() as usize,
        MEMORY,
    ];
    // SAFETY: the call passes no memory.
    match unsafe { raw::syscall(Sysno::kcmp, args) } {
        Ok(order) => order == 0,
        Err(_) => waits_for(creator.as_fd(), member),
    }
}

/// Where `kcmp` is refused: whether `member` is the newest child of a thread that is in `vfork`.
fn waits_for(creator: BorrowedFd<'_>, member: &Member) -> bool {
    const LENDS: u64 = (libc::CLONE_VM | libc::CLONE_VFORK) as u64;
    let (mut is_in_vfork, mut newest) = (false, None);
    let _ = procfs::each_piece(creator, c"syscall", b'\n', |line| {
        let mut words = procfs::words(line);
        let call = words.next().and_then(procfs::number).and_then(Sysno::new);
        let flags = words
            .next()
            .and_then(|word| str::from_utf8(word.get(2..)?).ok());
        let flags = flags.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        is_in_vfork = call.is_some_and(|call| call.name() == "vfork")
            || call == Some(Sysno::clone)
                && flags.unwrap_or(0) & (LENDS | libc::CLONE_PARENT as u64) == LENDS;
    });
    let thread = procfs::directory(creator, c"task")
        .and_then(|threads| procfs::task(threads.as_fd(), member.creator));
    let _ = thread.and_then(|thread| {
        procfs::each_piece(thread.as_fd(), c"children", b' ', |child| {
            newest = procfs::number(child);
        })
    });
    is_in_vfork && newest == Some(member.pid)
}
