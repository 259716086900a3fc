//! The file systems that each run must find empty. Raw calls only.
//!
//! Unmounting one waits for an RCU grace period, so one that a run has left untouched stays.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use rustix::fs::{Mode, OFlags, RawDir};

use super::keeper::unmount;
use super::{Frame, Step};
use crate::Errno;

const MOST: usize = 4;

/// All that a run can leave in a file system without a change of metadata.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct State {
    entries: usize,
    /// Blocks and inodes. A file without a name takes them too.
    free: [u64; 2],
    /// When the root was last written and changed.
    times: [(i64, u64); 2],
}

impl State {
    fn of(path: &CStr) -> Result<State, Errno> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let root = rustix::fs::open(path, flags, Mode::empty())?;
        let (stat, space) = (rustix::fs::fstat(&root)?, rustix::fs::fstatvfs(&root)?);
        let mut buffer = [MaybeUninit::uninit(); 512];
        let (mut listing, mut entries) = (RawDir::new(&root, &mut buffer), 0);
        // An empty one has at most `.`, `..` and `ptmx`.
        while entries <= 3 && listing.next().transpose()?.is_some() {
            entries += 1;
        }
        Ok(State {
            entries,
            free: [space.f_bfree, space.f_ffree],
            times: [
                (stat.st_mtime, stat.st_mtime_nsec),
                (stat.st_ctime, stat.st_ctime_nsec),
            ],
        })
    }
}

/// The mounts of [`Frame::private`].
pub(super) struct Private<'a> {
    frame: &'a Frame,
    /// Each as it was when it was new.
    new: [Option<State>; MOST],
}

impl Private<'_> {
    pub(super) fn mount(frame: &Frame) -> Result<Private<'_>, Errno> {
        let mut private = Private {
            frame,
            new: [None; MOST],
        };
        (frame.private.len() <= MOST)
            .then_some(())
            .ok_or(Errno::RANGE)?;
        private.renew().map(|()| private)
    }

    /// Mounts each that is not as good as new. No program runs meanwhile.
    pub(super) fn renew(&mut self) -> Result<(), Errno> {
        for (step, new) in self.frame.private.iter().zip(&mut self.new) {
            let Step::Create { target, .. } = step else {
                return Err(Errno::INVAL);
            };
            if let Some(new) = *new {
                if self.frame.traps_metadata && State::of(target) == Ok(new) {
                    continue;
                }
                unmount(target)?;
            }
            step.take(Some(&self.frame.spare_ruleset))?;
            *new = Some(State::of(target)?);
        }
        Ok(())
    }
}
