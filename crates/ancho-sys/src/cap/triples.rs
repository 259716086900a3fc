//! Triples of descriptors kept in an epoll set, which takes no lock and no memory of this process.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::Errno;

/// Three descriptors, of which the first or the second is watched.
pub type Triple = [OwnedFd; 3];

/// Owns triples until they are taken. One thread at a time may take them.
#[derive(Debug)]
pub struct Triples(OwnedFd);

/// An event's data holds three numbers of this many bits, and which descriptor is watched.
const BITS: usize = 21;

impl Triples {
    /// An empty set.
    pub fn new() -> Result<Triples, Errno> {
        epoll::create(CreateFlags::CLOEXEC).map(Triples)
    }

    /// Adds a triple, to be offered whenever its first descriptor, or else its `second`, wakes its
    /// readers. On failure it is given back.
    pub fn add(&self, triple: Triple, second: bool) -> Result<(), (Errno, Triple)> {
        let numbers = triple.each_ref().map(|fd| fd.as_raw_fd() as u64);
        if numbers.iter().any(|number| number >> BITS != 0) {
            return Err((Errno::MFILE, triple));
        }
        let data = numbers
            .iter()
            .rfold(u64::from(second), |data, number| data << BITS | number);
        match epoll::add(
            &self.0,
            &triple[usize::from(second)],
            EventData::new_u64(data),
            EventFlags::IN | EventFlags::ET,
        ) {
            Ok(()) => std::mem::forget(triple),
            Err(errno) => return Err((errno, triple)),
        }
        Ok(())
    }

    /// Waits for a triple that is offered and `wanted`, and takes it out. Both get it with whether
    /// its second descriptor was the one watched.
    pub fn take(&self, wanted: impl Fn(&Triple, bool) -> bool) -> Result<(Triple, bool), Errno> {
        loop {
            let mut space = [MaybeUninit::uninit()];
            let data = match epoll::wait(&self.0, &mut space, None) {
                Ok(([event], _)) => { event.data }.u64(),
                Ok(_) | Err(Errno::INTR) => continue,
                Err(errno) => return Err(errno),
            };
            let number = |index: usize| (data >> (BITS * index) & ((1 << BITS) - 1)) as RawFd;
            // SAFETY: `add` gave up these descriptors, and they get an owner only once their event
            // has been deleted.
            let triple = ManuallyDrop::new(
                [0, 1, 2].map(|index| unsafe { OwnedFd::from_raw_fd(number(index)) }),
            );
            let second = data >> (3 * BITS) != 0;
            // Deleting fails if the program has closed them, and may be reusing the numbers.
            if wanted(&triple, second)
                && epoll::delete(&self.0, &triple[usize::from(second)]).is_ok()
            {
                return Ok((ManuallyDrop::into_inner(triple), second));
            }
        }
    }
}
