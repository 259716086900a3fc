//! The limits on one process's descriptors, and the guards that enforce them.
//!
//! Most calls on a descriptor go straight to the kernel. A guard is a filter that shows the monitor
//! those that need some rights, on one number or on all. While a limit has no guard, the monitor
//! stops the process at every call.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::fd::{BorrowedFd, RawFd};

use rustix::fs::OFlags;

use super::remote::Remote;
use crate::{Errno, Limit, Rights, filter};

/// The file system of event descriptors and their like.
const ANONYMOUS_INODES: i64 = 0x0904_1934;

/// The rights whose calls are so frequent that they are never guarded on all numbers at once.
pub(super) const FREQUENT: Rights = Rights::READ
    .union(Rights::WRITE)
    .union(Rights::KQUEUE_EVENT);
/// Each filter slows the calls that it inspects. Once this many numbers are guarded, rights that
/// are not [`FREQUENT`] get one guard for all numbers.
const MANY_GUARDS: usize = 32;
/// The guards of this many numbers are sure to fit in one filter.
const GUARDS_IN_A_FILTER: usize = 16;

/// One limited descriptor.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub limit: Limit,
    /// The [`FREQUENT`] rights that the open file would honour. The others need no guard.
    pub exposure: Rights,
}

impl Entry {
    /// The entry of a descriptor with this limit, unless that is none.
    pub fn new(limit: Limit, exposure: Rights) -> Option<Entry> {
        (limit != Limit::NONE).then_some(Entry { limit, exposure })
    }

    /// The rights that it lacks, and that the kernel would not refuse by itself.
    fn withheld(&self) -> Rights {
        (self.exposure | !FREQUENT) - self.limit.rights()
    }
}

/// The [`FREQUENT`] rights that the kernel would honour on this file.
pub(crate) fn exposure(file: BorrowedFd<'_>) -> Rights {
    let (Ok(flags), Ok(system)) = (rustix::fs::fcntl_getfl(file), rustix::fs::fstatfs(file)) else {
        return FREQUENT;
    };
    let mut rights = FREQUENT;
    rights.set(Rights::READ, flags & OFlags::ACCMODE != OFlags::WRONLY);
    rights.set(Rights::WRITE, flags & OFlags::ACCMODE != OFlags::RDONLY);
    rights.set(Rights::KQUEUE_EVENT, system.f_type == ANONYMOUS_INODES);
    rights
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    entries: BTreeMap<RawFd, Entry>,
    /// The rights that are guarded on each number. A filter is never removed.
    guards: BTreeMap<RawFd, Rights>,
    /// The rights that are guarded on every number.
    guarded_everywhere: Rights,
    /// The rights that need a guard on each number, and have none.
    unguarded: BTreeMap<RawFd, Rights>,
    /// The rights whose next guard is to be on every number.
    wanted_everywhere: Rights,
    /// Whether installing a guard has failed, or could be fatal under the program's own filter.
    pub cannot_guard: bool,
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

    /// Whether the process must be stopped at every call, because no guard enforces some limit.
    pub fn needs_stepping(&self) -> bool {
        !self.unguarded.is_empty()
    }

    /// Whether some descriptor may not be polled.
    pub fn hides_events(&self) -> bool {
        let can_be_polled = |entry: &Entry| entry.limit.rights().contains(Rights::EVENT);
        !self.entries.values().all(can_be_polled)
    }

    fn guarded(&self, number: RawFd) -> Rights {
        self.guarded_everywhere | self.guards.get(&number).copied().unwrap_or_default()
    }

    /// The rights that would lack a guard if `entry` were at `number`. While guards are few, that
    /// includes those whose guard only turns an `EBADF` into `ENOTCAPABLE`.
    pub fn unguarded_at(&self, number: RawFd, entry: &Entry) -> Rights {
        let mut wanted = entry.withheld();
        if !self.cannot_guard && self.guards.len() + self.unguarded.len() < MANY_GUARDS {
            wanted |= (Rights::READ | Rights::WRITE) - entry.limit.rights();
        }
        wanted - self.guarded(number)
    }

    /// Prepares for `entry` to arrive at a number that is not yet known, while other threads run.
    /// Tells whether those must be stopped at every call meanwhile. So that this is not needed each
    /// time, its guards will be on every number.
    pub fn expect_arrival(&mut self, entry: &Entry) -> bool {
        let unguarded = entry.withheld() - self.guarded_everywhere;
        self.want_everywhere(unguarded);
        !unguarded.is_empty()
    }

    /// Puts the next guard on every number, for those of `rights` that are not [`FREQUENT`].
    pub fn want_everywhere(&mut self, rights: Rights) {
        self.wanted_everywhere |= rights - FREQUENT;
    }

    /// Whether [`Table::install_guards`] has something to do, and may try.
    pub fn wants_guards(&self) -> bool {
        let everywhere = !self.guarded_everywhere.contains(self.wanted_everywhere);
        !self.cannot_guard && (self.needs_stepping() || everywhere)
    }

    /// Records that the program has limited `number`.
    pub fn narrow(&mut self, number: RawFd, entry: Entry) {
        self.cannot_guard = false;
        self.set(number, Some(entry));
    }

    /// Records that `number` was closed, or is now another descriptor.
    pub fn set(&mut self, number: RawFd, entry: Option<Entry>) {
        self.unguarded.remove(&number);
        self.entries.remove(&number);
        let Some(entry) = entry else { return };
        let unguarded = self.unguarded_at(number, &entry);
        if !unguarded.is_empty() {
            self.unguarded.insert(number, unguarded);
        }
        self.entries.insert(number, entry);
    }

    /// Has the process install the guards that it lacks. If that fails, it goes on being stopped at
    /// every call.
    pub fn install_guards(&mut self, remote: &Remote<'_>) {
        self.cannot_guard = self.try_install_guards(remote).is_err();
    }

    fn try_install_guards(&mut self, remote: &Remote<'_>) -> Result<(), Errno> {
        let lacking: Rights = self.unguarded.values().copied().collect();
        // `poll` and `select` name their descriptors in memory, where no filter can look.
        self.want_everywhere(lacking & Rights::EVENT);
        if self.guards.len() + self.unguarded.len() > MANY_GUARDS {
            self.want_everywhere(lacking);
        }
        while self.wants_guards() {
            let everywhere = self.wanted_everywhere - self.guarded_everywhere;
            let next = self.unguarded.iter().take(GUARDS_IN_A_FILTER);
            let next: Vec<_> = next
                .map(|(number, rights)| (*number, *rights - self.wanted_everywhere))
                .collect();
            if let Some(filter) = filter::guards(everywhere, &next) {
                remote.install(&filter)?;
            }
            self.guarded_everywhere |= everywhere;
            for (number, rights) in next {
                self.unguarded.remove(&number);
                if !rights.is_empty() {
                    *self.guards.entry(number).or_default() |= rights;
                }
            }
        }
        Ok(())
    }
}
