//! The limits on one process's descriptors.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::fd::{BorrowedFd, RawFd};

use rustix::fs::OFlags;

use crate::calls::GUARDABLE;
use crate::{Limit, Rights};

/// The file system of event descriptors and their like.
const ANONYMOUS_INODES: i64 = 0x0904_1934;

/// One limited descriptor.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub limit: Limit,
    /// The guardable rights that the open file would honour.
    pub exposure: Rights,
    /// Those of them that the limit withholds, and no guard on this number enforces.
    pub unguarded: Rights,
}

impl Entry {
    /// The entry of a descriptor that arrives at a new number. Whatever guards that number is said
    /// to have, the program that said so may have lied.
    pub fn arriving(limit: Limit, exposure: Rights) -> Option<Entry> {
        let unguarded = exposure - limit.rights();
        (limit != Limit::NONE).then_some(Entry {
            limit,
            exposure,
            unguarded,
        })
    }

    pub fn copied(&self) -> Option<Entry> {
        Entry::arriving(self.limit.clone(), self.exposure)
    }
}

/// The guardable rights that the kernel would honour on this file.
pub(crate) fn exposure(file: BorrowedFd<'_>) -> Rights {
    let (Ok(flags), Ok(system)) = (rustix::fs::fcntl_getfl(file), rustix::fs::fstatfs(file)) else {
        return GUARDABLE;
    };
    let mut rights = GUARDABLE;
    rights.set(Rights::READ, flags & OFlags::ACCMODE != OFlags::WRONLY);
    rights.set(Rights::WRITE, flags & OFlags::ACCMODE != OFlags::RDONLY);
    rights.set(Rights::KQUEUE_EVENT, system.f_type == ANONYMOUS_INODES);
    rights
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    entries: BTreeMap<RawFd, Entry>,
    unguarded: usize,
    without_events: usize,
}

impl Table {
    pub fn get(&self, number: RawFd) -> Option<&Entry> {
        self.entries.get(&number)
    }

    pub fn limit(&self, number: RawFd) -> &Limit {
        static NONE: Limit = Limit::NONE;
        self.get(number).map_or(&NONE, |entry| &entry.limit)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn numbers(&self, range: RangeInclusive<RawFd>) -> Vec<RawFd> {
        self.entries
            .range(range)
            .map(|(number, _)| *number)
            .collect()
    }

    /// Whether the process must be stopped at every call, because no filter enforces some limit.
    pub fn needs_stepping(&self) -> bool {
        self.unguarded > 0
    }

    /// Whether some descriptor may not be polled.
    pub fn hides_events(&self) -> bool {
        self.without_events > 0
    }

    pub fn set(&mut self, number: RawFd, entry: Option<Entry>) {
        let counts = |entry: &Entry| {
            let without_events = !entry.limit.rights().contains(Rights::EVENT);
            (
                usize::from(!entry.unguarded.is_empty()),
                usize::from(without_events),
            )
        };
        let added = entry.as_ref().map_or((0, 0), counts);
        let old = match entry {
            Some(entry) => self.entries.insert(number, entry),
            None => self.entries.remove(&number),
        };
        let removed = old.as_ref().map_or((0, 0), counts);
        self.unguarded = self.unguarded + added.0 - removed.0;
        self.without_events = self.without_events + added.1 - removed.1;
    }
}
