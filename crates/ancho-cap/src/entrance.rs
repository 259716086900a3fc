//! Capability mode and the limits on some descriptors, prepared so that one filter installs it all.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};

use ancho_sys::seccomp::Filter;

use crate::filter::lane::Lane;
use crate::filter::{self, Guard};
use crate::monitor::{self, Entry, Table};
use crate::request::Request;
use crate::{Errno, Rights};

/// Each guard slows the calls that it inspects, so beyond this many only those that enforce
/// something are installed, and not those that turn an `EBADF` into `ENOTCAPABLE`.
const COURTESY_GUARDS: usize = 32;
/// As many guards as are sure to fit in one filter.
pub(crate) const MOST_GUARDS: usize = 128;

/// What is worth guarding on a descriptor with `rights` however it was opened, beside `guards` others.
pub(crate) fn courtesy(rights: Rights, guards: usize) -> Rights {
    match guards {
        ..COURTESY_GUARDS => (Rights::READ | Rights::WRITE) - rights,
        _ => Rights::empty(),
    }
}

struct Limited {
    number: RawFd,
    rights: Rights,
    exposure: Rights,
    guarded: Rights,
}

#[derive(Default)]
pub(crate) struct Entrance(Vec<Limited>);

impl Entrance {
    /// Leaves `rights` to the file, which will have this number.
    pub fn limit(&mut self, number: RawFd, file: BorrowedFd<'_>, rights: Rights) {
        if rights.is_all() {
            return;
        }
        let exposure = monitor::exposure(file);
        let guarded = match self.guards().count() {
            MOST_GUARDS.. => Rights::empty(),
            guards => (exposure - rights) | courtesy(rights, guards),
        };
        self.0.push(Limited {
            number,
            rights,
            exposure,
            guarded,
        });
    }

    /// The rights that the filter guards on each number.
    pub fn guards(&self) -> impl Iterator<Item = (RawFd, Rights)> {
        let all = self
            .0
            .iter()
            .map(|limited| (limited.number, limited.guarded));
        all.filter(|(_, guarded)| !guarded.is_empty())
    }

    pub fn filter(&self, lane: Option<&Lane>, reporting: bool) -> Filter {
        let guards = self
            .guards()
            .map(|(number, rights)| Guard::new(number, rights));
        filter::mode::filter(&guards.collect::<Vec<_>>(), lane, reporting)
    }

    /// The same for a host, which mostly starts one kind of compartment again and again.
    pub fn reused_filter(&self, lane: Option<&Lane>, reporting: bool) -> Arc<Filter> {
        type Recipe = (Vec<(RawFd, Rights)>, Option<Lane>, bool);
        static LAST: Mutex<Option<(Recipe, Arc<Filter>)>> = Mutex::new(None);
        let compile = || Arc::new(self.filter(lane, reporting));
        // After a fork, its holder may be a thread that is gone.
        let Ok(mut last) = LAST.try_lock() else {
            return compile();
        };
        let recipe = (self.guards().collect(), lane.copied(), reporting);
        last.take_if(|(earlier, _)| *earlier != recipe);
        Arc::clone(&last.get_or_insert_with(|| (recipe, compile())).1)
    }

    /// The limits, for a monitor that is born knowing them.
    pub fn table(&self) -> Table {
        let mut table = Table::default();
        for limited in &self.0 {
            let entry = Entry {
                limit: limited.rights.into(),
                exposure: limited.exposure,
                unguarded: limited.exposure - limited.rights - limited.guarded,
            };
            table.set(limited.number, Some(entry));
        }
        table
    }

    /// Tells a monitor that runs already of the limits, once the filter is installed. This takes
    /// raw calls only.
    pub fn declare(&self) -> Result<(), Errno> {
        self.0.iter().try_for_each(|limited| {
            let ([low, high], [guarded, _]) = (limited.rights.words(), limited.guarded.words());
            Request::LimitRights
                .ask([limited.number as u64, low, high, guarded])
                .map(drop)
        })
    }
}
