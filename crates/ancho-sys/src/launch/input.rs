//! Moving a file that the program only reads onto a read-only mount. Raw calls only.
//!
//! On the host's mount its descriptor could change the file's mode and times, so every call that
//! changes those, of whatever file, would have to be trapped.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use rustix::fs::{Mode, OFlags};
use rustix::path::DecInt;

use super::Plan;
use super::mount::{Attributes, attach, copy_tree};
use crate::{Errno, Sysno, raw};

/// Mounts [`Plan::sealed_input`] on itself, read-only, and opens it in place of descriptor 0. It is
/// an error if that was another file. The view must be built, but not entered.
pub(super) fn seal(plan: &Plan) -> Result<(), Errno> {
    let Some(path) = &plan.sealed_input else {
        return Ok(());
    };
    let mut descriptors = plan.descriptors.iter();
    let (_, input) = descriptors.find(|it| it.0 == 0).ok_or(Errno::BADF)?;
    let file = copy_tree(path, Attributes::MOUNT_ATTR_RDONLY)?;
    if identity(file.as_fd())? != identity(input.as_fd())? {
        return Err(Errno::STALE);
    }
    // Closing a mount that is attached nowhere would cost an RCU grace period.
    attach(file.as_fd(), path)?;
    let (flags, mode) = (OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let links = rustix::fs::open(c"/proc/self/fd", flags | OFlags::PATH, mode)?;
    let sealed = rustix::fs::openat(links, DecInt::from_fd(&file), flags, mode)?;
    let args = [sealed.as_raw_fd(), input.as_raw_fd(), libc::O_CLOEXEC];
    // SAFETY: the number stays open and stays the plan's, and the program has yet to copy it.
    unsafe { raw::syscall(Sysno::dup3, args.map(|it| it as usize)) }.map(drop)
}

fn identity(file: BorrowedFd<'_>) -> Result<(u64, u64), Errno> {
    rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino))
}
