//! Gets a copy of one of a caller's descriptors.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use rustix::fs::OFlags;
use rustix::process::PidfdGetfdFlags;

use super::Caller;
use super::procfs::Procfs;
use super::remote::Pause;
use super::table::{self, FREQUENT};
use crate::sys::file;
use crate::{Errno, Rights};

/// The device and inode of a descriptor, and the flags that say what it may do.
type Identity = (u64, u64, OFlags);

fn identify(procfs: &Procfs, thread: &str, number: RawFd) -> Result<Identity, Errno> {
    let stat = procfs.stat(&format!("{thread}/fd/{number}"))?;
    let fdinfo = procfs.read(&format!("{thread}/fdinfo/{number}"))?;
    let flags = fdinfo.lines().find_map(|line| line.strip_prefix("flags:"));
    let flags = u32::from_str_radix(flags.ok_or(Errno::IO)?.trim(), 8).map_err(|_| Errno::IO)?;
    let flags = OFlags::from_bits_retain(flags) & (OFlags::ACCMODE | OFlags::APPEND | OFlags::PATH);
    Ok((stat.st_dev, stat.st_ino, flags))
}

impl Caller<'_> {
    /// The caller's open file with this number, by `pidfd_getfd` or from an earlier copy.
    fn take(&self, number: RawFd) -> Result<OwnedFd, Errno> {
        if number < 0 {
            return Err(Errno::BADF);
        }
        if let Some(file) = self.process.kept_copies.get(&number) {
            return rustix::io::dup(file);
        }
        let pidfd = file::open_pidfd(self.thread, self.pid)?;
        rustix::process::pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())
    }

    /// The caller's open file with this number.
    pub fn copy(&self, number: RawFd) -> Result<OwnedFd, Errno> {
        match self.take(number) {
            Err(Errno::PERM | Errno::NOSYS) => {}
            result => return result,
        }
        // Where `/proc` can tell whether the right file came, the other threads may go on running.
        if self.threaded
            && let Ok(expected) = identify(&self.resources.procfs, &self.thread.to_string(), number)
        {
            let file = self.remote.fetch(number, Pause::InCalls)?;
            if self.can_stand_for(number, expected, &file)? {
                return Ok(file);
            }
        }
        self.remote.fetch(number, Pause::All)
    }

    /// Keeps a copy of the descriptor until it is closed, unless one can be taken at any time.
    pub fn keep_copy(&mut self, number: RawFd) -> Result<(), Errno> {
        if self.take(number).is_err() {
            let file = self.copy(number)?;
            self.process.kept_copies.insert(number, file.into());
        }
        Ok(())
    }

    /// Whether `file` is the caller's descriptor `number`, or one whose limit is no stricter.
    fn can_stand_for(
        &self,
        number: RawFd,
        expected: Identity,
        file: &OwnedFd,
    ) -> Result<bool, Errno> {
        let (procfs, table) = (&self.resources.procfs, &self.process.table);
        if identify(procfs, "self", file.as_raw_fd())? != expected {
            return Ok(false);
        }
        // Event descriptors all share an inode, and so do the masters of all terminals.
        let stat = rustix::fs::fstat(file)?;
        if stat.st_mode & libc::S_IFMT != 0 && stat.st_rdev != rustix::fs::makedev(5, 2) {
            return Ok(true);
        }
        let (limit, thread) = (table.limit(number), self.thread.to_string());
        let is_rival = |other: &RawFd| {
            table.limit(*other).intersection(limit) != *limit
                && identify(procfs, &thread, *other) == Ok(expected)
        };
        Ok(!table.numbers(0..=i32::MAX).iter().any(is_rival))
    }

    /// The file of a descriptor or of `AT_FDCWD`, for looking at or beneath. It may be `O_PATH`.
    pub fn reference(&self, number: RawFd) -> Result<OwnedFd, Errno> {
        let open = |name: &str| {
            self.resources
                .procfs
                .open(&format!("{}/{name}", self.thread), OFlags::PATH)
        };
        if number == libc::AT_FDCWD {
            return open("cwd");
        }
        match self.take(number) {
            Err(Errno::PERM | Errno::NOSYS) => {}
            result => return result,
        }
        open(&format!("fd/{number}")).or_else(|_| self.remote.fetch(number, Pause::All))
    }

    /// The [`FREQUENT`] rights that the kernel would honour on a descriptor, or may.
    pub fn exposure(&self, number: RawFd) -> Rights {
        match self.process.table.get(number) {
            Some(entry) => entry.exposure,
            None => self
                .take(number)
                .map_or(FREQUENT, |file| table::exposure(file.as_fd())),
        }
    }
}
