//! `poll` and `select`. They name descriptors in memory, so while any descriptor lacks
//! [`Rights::EVENT`] the monitor does the polling.

use std::os::fd::{OwnedFd, RawFd};
use std::time::{Duration, Instant};

use ancho_sys::Sysno;
use rustix::event::{PollFd, PollFlags};

use super::remote::Remote;
use super::waiting::Wait;
use super::{Caller, Verdict, report};
use crate::{ENOTCAPABLE, Errno, Rights};

const MOST_DESCRIPTORS: usize = 1 << 20;
/// What makes a descriptor count as ready in each of `select`'s sets, the first being asked for.
const SETS: [(PollFlags, PollFlags); 3] = [
    (PollFlags::IN, PollFlags::HUP.union(PollFlags::ERR)),
    (PollFlags::OUT, PollFlags::ERR),
    (PollFlags::PRI, PollFlags::empty()),
];

struct Item {
    number: RawFd,
    /// Absent if the descriptor is ignored, closed or may not be polled.
    file: Option<OwnedFd>,
    events: PollFlags,
}

pub(crate) struct Poll {
    pub deadline: Option<Instant>,

    call: Sysno,
    args: [u64; 6],
    items: Vec<Item>,
}

pub(crate) fn poll(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    let count = caller.args[usize::from(is_poll(caller.call))] as u32 as usize;
    if count == 0 || !caller.process.table.hides_events() {
        return Ok(Verdict::Proceed);
    }
    if count > MOST_DESCRIPTORS {
        return Err(Errno::INVAL);
    }
    let items = if is_poll(caller.call) {
        listed(caller, count)?
    } else {
        selected(caller, count)?
    };
    let timeout = timeout(caller)?;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let poll = Poll {
        deadline,

        call: caller.call,
        args: caller.args,
        items,
    };
    if let Some(ready) = poll.check(&caller.remote, timeout == Some(Duration::ZERO))? {
        return Ok(Verdict::Return(ready));
    }
    let signal_mask = match caller.call {
        Sysno::ppoll => caller.args[3],
        Sysno::pselect6 if caller.args[5] != 0 => caller.words::<1>(caller.args[5])?[0],
        _ => 0,
    };
    Ok(Verdict::Park(Wait::polling(poll, signal_mask)))
}

/// The kernel would read the list of an interrupted `poll` again, unseen.
pub(crate) fn restart(caller: &mut Caller<'_>) -> Result<Verdict, Errno> {
    if !(caller.notes.polled && caller.process.table.hides_events()) {
        return Ok(Verdict::Proceed);
    }
    Err(Errno::INTR)
}

fn is_poll(call: Sysno) -> bool {
    matches!(call.name(), "poll" | "ppoll")
}

fn timeout(caller: &Caller<'_>) -> Result<Option<Duration>, Errno> {
    if caller.call.name() == "poll" {
        return Ok(u64::try_from(caller.int(2)).ok().map(Duration::from_millis));
    }
    let Some((address, unit)) = timeout_place(caller.call, &caller.args) else {
        return Ok(None);
    };
    let [seconds, fraction] = caller.words(address)?;
    // Only `select` carries a fraction over into the seconds.
    if (seconds | fraction) >> 63 != 0 || unit == 1 && fraction >= 1_000_000_000 {
        return Err(Errno::INVAL);
    }
    Ok(Duration::from_secs(seconds)
        .checked_add(Duration::from_nanos(fraction.saturating_mul(unit))))
}

/// Where the timeout is, and how many nanoseconds its fraction counts in.
fn timeout_place(call: Sysno, args: &[u64; 6]) -> Option<(u64, u64)> {
    let place = match call.name() {
        "ppoll" => (args[2], 1),
        "pselect6" => (args[4], 1),
        "select" => (args[4], 1000),
        _ => return None,
    };
    Some(place).filter(|(address, _)| *address != 0)
}

fn pollable(caller: &Caller<'_>, number: RawFd) -> Result<OwnedFd, Errno> {
    caller.process.table.limit(number).require(Rights::EVENT)?;
    caller.copy(number)
}

/// The items of a `poll`.
fn listed(caller: &Caller<'_>, count: usize) -> Result<Vec<Item>, Errno> {
    let mut items = Vec::new();
    for &[a, b, c, d, low, high, _, _] in caller.read(caller.args[0], 8 * count)?.as_chunks().0 {
        let number = i32::from_ne_bytes([a, b, c, d]);
        let events = PollFlags::from_bits_retain(u16::from_ne_bytes([low, high]));
        let file = match pollable(caller, number) {
            Err(Errno::BADF) => None,
            Err(ENOTCAPABLE) => {
                report::refused_descriptor(caller, number);
                None
            }
            file => Some(file?),
        };
        items.push(Item {
            number,
            file,
            events,
        });
    }
    Ok(items)
}

/// The address of each set that a `select` was given, with its row of [`SETS`].
fn given_sets(args: &[u64; 6]) -> impl Iterator<Item = (u64, (PollFlags, PollFlags))> {
    let all = [args[1], args[2], args[3]].into_iter().zip(SETS);
    all.filter(|(address, _)| *address != 0)
}

/// The items of a `select`.
fn selected(caller: &Caller<'_>, count: usize) -> Result<Vec<Item>, Errno> {
    let mut wanted = vec![PollFlags::empty(); count];
    for (address, (event, _)) in given_sets(&caller.args) {
        let bits = caller.read(address, count.div_ceil(8))?;
        for (number, events) in wanted.iter_mut().enumerate() {
            events.set(event, bits[number / 8] >> (number % 8) & 1 != 0);
        }
    }
    let mut items = Vec::new();
    for (number, events) in (0..).zip(wanted).filter(|(_, events)| !events.is_empty()) {
        let file = Some(pollable(caller, number)?);
        items.push(Item {
            number,
            file,
            events,
        });
    }
    Ok(items)
}

impl Poll {
    pub fn watched(&self) -> Vec<PollFd<'_>> {
        self.items
            .iter()
            .filter_map(|item| Some(PollFd::new(item.file.as_ref()?, item.events)))
            .collect()
    }

    /// Polls once. If something is ready, or the time is `up`, writes the answer and counts it.
    pub fn check(&self, remote: &Remote<'_>, up: bool) -> Result<Option<i64>, Errno> {
        let mut watched = self.watched();
        rustix::event::poll(&mut watched, Some(&Default::default()))?;
        let mut polled = watched.iter().map(PollFd::revents);
        let happened = self.items.iter().map(|item| match item.file {
            Some(_) => polled.next().unwrap_or(PollFlags::empty()),
            None if item.number < 0 => PollFlags::empty(),
            None => PollFlags::NVAL,
        });
        let happened: Vec<PollFlags> = happened.collect();
        let (ready, answers) = if is_poll(self.call) {
            self.list(&happened)
        } else {
            self.sets(&happened)
        };
        let time_left = self.time_left();
        if ready == 0 && !up {
            // The thread is not asked to do this itself, for that would lose the signal mask of `ppoll`.
            if let Some((address, bytes)) = time_left {
                let _ = remote
                    .injector
                    .thread
                    .write_memory(address, bytes.as_flattened());
            }
            return Ok(None);
        }
        if let Some((address, bytes)) = time_left {
            let _ = remote.write(address, bytes.as_flattened());
        }
        for (address, bytes) in answers {
            remote.write(address, &bytes)?;
        }
        Ok(Some(ready as i64))
    }

    fn list(&self, happened: &[PollFlags]) -> (usize, Vec<(u64, Vec<u8>)>) {
        let mut bytes = Vec::new();
        for (item, events) in self.items.iter().zip(happened) {
            bytes.extend(item.number.to_ne_bytes());
            bytes.extend(item.events.bits().to_ne_bytes());
            bytes.extend(events.bits().to_ne_bytes());
        }
        let ready = happened.iter().filter(|events| !events.is_empty()).count();
        (ready, vec![(self.args[0], bytes)])
    }

    fn sets(&self, happened: &[PollFlags]) -> (usize, Vec<(u64, Vec<u8>)>) {
        let (mut ready, mut answers) = (0, Vec::new());
        for (address, (wanted, also)) in given_sets(&self.args) {
            let mut bits = vec![0_u8; (self.args[0] as u32 as usize).div_ceil(8)];
            for (item, events) in self.items.iter().zip(happened) {
                if item.events.contains(wanted) && events.intersects(wanted | also) {
                    bits[item.number as usize / 8] |= 1 << (item.number % 8);
                    ready += 1;
                }
            }
            answers.push((address, bits));
        }
        (ready, answers)
    }

    /// The address of the timeout and what is left of it. The kernel writes that back, so that a
    /// restarted call does not wait the whole time again.
    fn time_left(&self) -> Option<(u64, [[u8; 8]; 2])> {
        let (address, unit) = timeout_place(self.call, &self.args)?;
        let left = self.deadline?.saturating_duration_since(Instant::now());
        let words = [left.as_secs(), u64::from(left.subsec_nanos()) / unit];
        Some((address, words.map(u64::to_ne_bytes)))
    }
}
