//! Mapping a file. Linux lets `mprotect` widen a mapping as far as the open file allows, and knows
//! nothing of the descriptor's rights.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use ancho_sys::Sysno;
use procfs_core::process::MemoryMaps;

use super::descriptors::when;
use super::procfs::Procfs;
use super::verdict::Change;
use super::{Caller, Verdict, execution};
use crate::{ENOTCAPABLE, Errno, Rights};

/// The inode numbers of the files that were mapped without [`Rights::MMAP_X`], or `None` for one
/// that could not be seen. A child may share memory, so it shares this until it runs a program.
///
/// Devices are left out, because stacked file systems show one to `stat` and another in `maps`.
#[derive(Clone, Default)]
pub(crate) struct Unexecutable(Rc<RefCell<BTreeSet<Option<u64>>>>);

impl Unexecutable {
    /// Fails if the thread has such a file anywhere in `range`.
    pub fn check(&self, procfs: &Procfs, thread: i32, range: &Range<u64>) -> Result<(), Errno> {
        let inodes = self.0.borrow();
        let maps = procfs.parse::<MemoryMaps>(&format!("{thread}/maps"));
        for map in maps.map_err(|_| ENOTCAPABLE)? {
            let overlaps = map.address.0 < range.end && range.start < map.address.1;
            let is_file = map.inode != 0 || map.dev != (0, 0);
            if overlaps && is_file && (inodes.contains(&Some(map.inode)) || inodes.contains(&None))
            {
                return Err(ENOTCAPABLE);
            }
        }
        Ok(())
    }
}

pub(crate) fn map(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let (protection, flags) = (caller.int(2), caller.int(3));
    if flags & libc::MAP_ANONYMOUS != 0 {
        return Ok(Verdict::Proceed);
    }
    let shared = flags & libc::MAP_SHARED != 0;
    // Any mapping can be made readable afterwards.
    let mut needed = Rights::MMAP_R;
    needed |= when(shared && protection & libc::PROT_WRITE != 0, Rights::MMAP_W);
    needed |= when(protection & libc::PROT_EXEC != 0, Rights::MMAP_X);
    caller.require(4, needed)?;
    if caller.require(4, Rights::MMAP_X).is_err() {
        let stat = caller.reference(caller.int(4)).and_then(rustix::fs::fstat);
        let inode = stat.ok().map(|stat| stat.st_ino);
        caller.process.unexecutable.0.borrow_mut().insert(inode);
    }
    if shared
        && caller.require(4, Rights::MMAP_W).is_err()
        && caller.exposure(caller.int(4)).contains(Rights::WRITE)
    {
        // `mprotect` could make it writable. A private mapping follows the file until it is written.
        let mut args = caller.args;
        args[3] = (flags & !libc::MAP_TYPE | libc::MAP_PRIVATE) as u64;
        return Ok(Verdict::Rewrite(Sysno::mmap, args));
    }
    Ok(Verdict::Proceed)
}

/// The filters show only the calls that ask for execution.
pub(crate) fn protect(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if caller.int(2) & libc::PROT_EXEC == 0 || caller.process.unexecutable.0.borrow().is_empty() {
        // No other thread may map the first such file there meanwhile.
        return execution::alone(caller);
    }
    let [start, length, ..] = caller.args;
    Ok(Verdict::Change(Change::Protect(
        start..start.saturating_add(length),
    )))
}
