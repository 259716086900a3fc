//! Counting each thread's trips, and sending one that makes many into the library.
//!
//! Loading costs as much as some dozens of trips, so a short program never pays for it. A site is
//! patched only once it has been seen to make a call, in this process or in another with its file.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ancho_agent::{Caller, Contents, Loader, Status};
use ancho_sys::Sysno;

use crate::Counts;
use crate::contents::{self, Sandbox};
use crate::library::calls::SERVED;
use crate::library::layout::{LIBRARY, MOST_SITES, Note, STATE};
use crate::library::site::{self, Code, REACH};

/// The trips after which a program gets the library.
const TRIPS_TO_LOAD: u32 = 40;
/// The trips after which a further site is patched.
const TRIPS_TO_PATCH: u32 = 6;
/// No site of the dynamic loader is further than this from its first.
const LOADER_SIZE: u64 = 1 << 18;
/// How far apart the sites of one [`Note`] may be, so that one page of trampolines serves all.
const NEAR: u64 = 1 << 28;
/// Nothing tells the loader that a thread has ended, so it forgets them all at this many.
const MOST_THREADS: usize = 4096;
/// The most sites that are remembered of one thread, or of one file.
const MOST_KEPT: usize = 64;
/// The bytes between the end of a stack and its pointer.
const RED_ZONE: u64 = 128;

#[derive(Debug)]
pub(crate) struct Patcher {
    sandbox: Sandbox,
    threads: Mutex<HashMap<i32, Trips>>,
    /// For each file, by its device and inode, the offset and call of each site that has been seen.
    files: Mutex<HashMap<String, BTreeSet<(u64, u32)>>>,
    /// The paths of the programs that have been given the library.
    programs: Mutex<HashSet<Vec<u8>>>,
    counts: Arc<Counts>,
}

/// The trips of one thread since it executed its program.
#[derive(Debug, Default)]
struct Trips {
    program: Vec<u8>,
    /// Whether an earlier run of it made many, so that this one need not show that again.
    is_known: bool,
    count: u32,
    is_loaded: bool,
    sites: Vec<Site>,
}

#[derive(Clone, Copy, Debug)]
struct Site {
    /// Of its `syscall` instruction.
    address: u64,
    number: u32,
    count: u32,
    /// Whether it has been patched, or cannot be.
    is_settled: bool,
}

/// A file's code in a process.
struct Mapping<'a> {
    start: u64,
    end: u64,
    offset: u64,
    file: &'a str,
}

impl Mapping<'_> {
    /// Reads a line of `/proc/PID/maps`, such as `1000-2000 r-xp 00001000 08:01 42   /usr/bin/du`.
    fn parse(line: &str) -> Option<Mapping<'_>> {
        let (range, rest) = line.split_once(" r-xp ")?;
        let ((start, end), (offset, rest)) = (range.split_once('-')?, rest.split_once(' ')?);
        let number = |text| u64::from_str_radix(text, 16).ok();
        Some(Mapping {
            start: number(start)?,
            end: number(end)?,
            offset: number(offset)?,
            file: rest.split_once(" /")?.0.trim_end(),
        })
    }

    fn holds(&self, site: u64) -> bool {
        (self.start + REACH as u64..self.end - 1).contains(&site)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Patcher {
    pub(crate) fn new(sandbox: Sandbox, counts: Arc<Counts>) -> Patcher {
        Patcher {
            sandbox,
            threads: Mutex::default(),
            files: Mutex::default(),
            programs: Mutex::default(),
            counts,
        }
    }

    /// Starts the count anew, for the program that the caller is about to execute.
    fn note_program(&self, caller: &Caller) {
        let program = caller.read_string(caller.args[0], libc::PATH_MAX as usize);
        let program = program.unwrap_or_default();
        let is_known = lock(&self.programs).contains(&program);
        let trips = Trips {
            program,
            is_known,
            ..Trips::default()
        };
        self.threads().insert(caller.thread, trips);
    }

    fn threads(&self) -> MutexGuard<'_, HashMap<i32, Trips>> {
        let mut threads = lock(&self.threads);
        if threads.len() > MOST_THREADS {
            threads.clear();
        }
        threads
    }

    /// Counts a trip from `address`. Returns the thread's sites if that one is now worth patching.
    fn count(&self, thread: i32, address: u64, number: u32) -> Option<Vec<Site>> {
        let mut threads = self.threads();
        let trips = threads.entry(thread).or_default();
        trips.count = trips.count.saturating_add(1);
        if trips.sites.len() < MOST_KEPT && trips.sites.iter().all(|it| it.address != address) {
            let (count, is_settled) = (0, false);
            trips.sites.push(Site {
                address,
                number,
                count,
                is_settled,
            });
        }
        let has_started = trips.sites[0].address.abs_diff(address) > LOADER_SIZE;
        let mut sites = trips.sites.iter_mut();
        let site = sites.find(|it| it.address == address && !it.is_settled)?;
        site.count += 1;
        site.is_settled = if trips.is_loaded {
            site.count >= TRIPS_TO_PATCH
        } else {
            trips.count >= TRIPS_TO_LOAD || trips.is_known && has_started
        };
        site.is_settled.then(|| trips.sites.clone())
    }

    /// The sites to patch along with the one at `hot`: all that are known in the code near it.
    fn sites_near(&self, thread: i32, hot: u64, seen: &[Site]) -> Option<Vec<[u64; 2]>> {
        let maps = std::fs::read(format!("/proc/{thread}/maps")).ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let (mut files, mut sites) = (lock(&self.files), Vec::new());
        for mapping in maps.lines().filter_map(Mapping::parse) {
            for site in seen.iter().filter(|it| mapping.holds(it.address)) {
                let has_room = files.len() < MOST_THREADS;
                let offset = (site.address - mapping.start).wrapping_add(mapping.offset);
                if !has_room {
                    files.clear();
                }
                let known = files.entry(mapping.file.to_owned()).or_default();
                if known.len() < MOST_KEPT && known.iter().all(|it| it.0 != offset) {
                    known.insert((offset, site.number));
                }
            }
            for &(offset, number) in files.get(mapping.file).into_iter().flatten() {
                let address = mapping
                    .start
                    .wrapping_add(offset.wrapping_sub(mapping.offset));
                if mapping.holds(address) && address.abs_diff(hot) < NEAR {
                    sites.push([address, number.into()]);
                }
            }
        }
        sites.sort_by_key(|[address, _]| address.abs_diff(hot));
        sites.truncate(MOST_SITES);
        (sites.first()?[0] == hot).then(|| sites.sort())?;
        Some(sites)
    }

    fn load(&self, caller: &Caller) -> Option<()> {
        let (thread, number) = (caller.thread, caller.number.id() as u32);
        let hot = caller.instruction.checked_sub(2)?;
        let seen = self.count(thread, hot, number)?;
        let mut code: Code = [0; _];
        caller
            .read_into(hot.checked_sub(REACH as u64)?, &mut code)
            .ok()?;
        if site::distance(&code, number).is_none() && !site::is_cancellable(&code) {
            return None;
        }
        let sites = self.sites_near(thread, hot, &seen)?;
        // The kernel waits for an RCU grace period when it widens a table that threads share.
        let is_threaded = Status::of(thread).ok()?.number("Threads") != Some(1);
        let patience = if is_threaded { 256 } else { 2 };
        let entered = caller.enter_library(|own| {
            let stack = own.stack_end().wrapping_sub(size_of::<Note>() as u64) & !15;
            let mut note = vec![hot, own.stack_end() + RED_ZONE, patience];
            note.extend(sites.as_flattened());
            note.resize(size_of::<Note>() / 8, 0);
            caller.write(
                stack,
                &Vec::from_iter(note.into_iter().flat_map(u64::to_ne_bytes)),
            )?;
            Ok(own.jumping(LIBRARY as u64, stack))
        });
        entered.ok()?;
        if let Some(trips) = lock(&self.threads).get_mut(&thread) {
            trips.sites.iter_mut().for_each(|site| site.count = 0);
            if !std::mem::replace(&mut trips.is_loaded, true) {
                self.counts.loaded.fetch_add(1, Relaxed);
                let mut programs = lock(&self.programs);
                if programs.len() < MOST_THREADS && !trips.program.is_empty() {
                    programs.insert(std::mem::take(&mut trips.program));
                }
            }
        }
        Some(())
    }
}

impl Contents for Patcher {
    fn opens(&self) -> Vec<(u32, u32)> {
        contents::opens()
    }

    fn library(&self, thread: i32) -> Vec<u8> {
        self.sandbox.image(thread)
    }

    fn note_killed(&self) {
        self.counts.killed.fetch_add(1, Relaxed);
    }
}

impl Loader for Patcher {
    fn divert(&self, caller: &Caller) -> bool {
        match caller.number {
            Sysno::execve => self.note_program(caller),
            Sysno::execveat => _ = lock(&self.threads).remove(&caller.thread),
            Sysno::seccomp | Sysno::prctl => switch_off(caller),
            call if SERVED.contains(&(call.id() as usize)) => return self.load(caller).is_some(),
            _ => {}
        }
        false
    }
}

/// Stops the library in a process that installs a filter, which could kill it for an `openat2`.
fn switch_off(caller: &Caller) {
    // Without the library, the page cannot be read.
    let is_probe = caller.number == Sysno::seccomp && caller.flags(0) != 0 && caller.args[2] == 0;
    if !is_probe && caller.read_into(STATE as u64, &mut [0]).is_ok() {
        let _ = caller.write(STATE as u64, &[1]);
    }
}
