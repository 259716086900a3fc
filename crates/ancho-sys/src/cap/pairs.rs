//! Pairs of descriptors kept in an epoll set, which takes no lock and no memory of this process.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::Errno;

/// What makes a pair ready to be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watch {
    /// The first descriptor is readable.
    FirstReadable,
    /// The second has an error. A hang-up does not count.
    SecondFailed,
}

/// Owns pairs of descriptors until they are ready. One thread at a time may take them.
#[derive(Debug)]
pub struct Pairs(OwnedFd);

const SECOND: u64 = 1 << 63;

impl Pairs {
    /// An empty set.
    pub fn new() -> Result<Pairs, Errno> {
        epoll::create(CreateFlags::CLOEXEC).map(Pairs)
    }

    /// Adds a pair, or gives it back.
    pub fn add(&self, pair: [OwnedFd; 2], watch: Watch) -> Result<(), (Errno, [OwnedFd; 2])> {
        let numbers = (pair[1].as_raw_fd() as u64) << 32 | pair[0].as_raw_fd() as u64;
        let added = match watch {
            Watch::FirstReadable => epoll::add(
                &self.0,
                &pair[0],
                EventData::new_u64(numbers),
                EventFlags::IN,
            ),
            Watch::SecondFailed => epoll::add(
                &self.0,
                &pair[1],
                EventData::new_u64(numbers | SECOND),
                EventFlags::ET,
            ),
        };
        match added {
            Ok(()) => std::mem::forget(pair),
            Err(errno) => return Err((errno, pair)),
        }
        Ok(())
    }

    /// Waits for a pair to be ready, and takes it out.
    pub fn take(&self) -> Result<(Watch, [OwnedFd; 2]), Errno> {
        loop {
            let mut space = [MaybeUninit::uninit()];
            let event = match epoll::wait(&self.0, &mut space, None) {
                Ok(([event], _)) => *event,
                Ok(_) | Err(Errno::INTR) => continue,
                Err(errno) => return Err(errno),
            };
            let (data, flags) = (event.data.u64(), event.flags);
            let watch = if data & SECOND == 0 {
                Watch::FirstReadable
            } else {
                Watch::SecondFailed
            };
            if watch == Watch::SecondFailed && !flags.contains(EventFlags::ERR) {
                continue;
            }
            // SAFETY: `add` gave up both descriptors, and deleting the event below makes this the
            // only time that they are taken.
            let pair = [data as u32, ((data & !SECOND) >> 32) as u32]
                .map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) });
            if let Err(errno) =
                epoll::delete(&self.0, &pair[usize::from(watch == Watch::SecondFailed)])
            {
                // The program has closed them behind the set's back, and may be reusing the numbers.
                std::mem::forget(pair);
                return Err(errno);
            }
            return Ok((watch, pair));
        }
    }
}
