//! The keeper's descendants, and the processor time that they have had. Raw calls only.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};

use super::{clock, procfs};

const MOST_MEMBERS: usize = 1 << 15;
/// The kernel's `PID_MAX_LIMIT`.
const MOST_NUMBERS: usize = 1 << 22;
/// The unit of the times in `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);

/// One process of the sandbox.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    /// Its number in the host's `/proc`.
    pub(super) pid: i32,
    /// Its number for the keeper's system calls.
    pub(super) own_pid: Pid,
    /// The thread whose child it was when it was found.
    pub(super) creator: i32,
    /// A thread that shows its memory and descriptors. The first does not once it has exited.
    pub(super) speaker: i32,
    pub(super) has_executed: bool,
    /// Tells it from a later process of the same number.
    born: u64,
    cpu_time: Duration,
}

/// What matters of `/proc/PID/stat`.
struct Stat {
    is_zombie: bool,
    has_executed: bool,
    reaped_time: Duration,
    threads: u64,
    born: u64,
}

impl Stat {
    fn of(process: BorrowedFd<'_>) -> Option<Stat> {
        let mut stat = None;
        procfs::each_piece(process, c"stat", 0, |text| stat = Stat::parse(text)).ok()?;
        stat
    }

    fn parse(text: &[u8]) -> Option<Stat> {
        const FORKED_WITHOUT_EXEC: u64 = 0x40;
        let after_name = text.rsplit(|byte| *byte == b')').next()?;
        // Numbered as in proc_pid_stat(5).
        let word = |field: usize| procfs::words(after_name).nth(field - 3);
        let number = |field| procfs::number::<u64>(word(field)?);
        Some(Stat {
            is_zombie: word(3)? == b"Z",
            has_executed: number(9)? & FORKED_WITHOUT_EXEC == 0,
            reaped_time: TICK * u32::try_from(number(16)? + number(17)?).unwrap_or(u32::MAX),
            threads: number(20)?,
            born: number(22)?,
        })
    }
}

impl Member {
    fn find(proc: BorrowedFd<'_>, pid: i32, creator: i32) -> Option<Member> {
        let process = procfs::task(proc, pid).ok()?;
        let stat = Stat::of(process.as_fd())?;
        let [own_pid] = procfs::fields(process.as_fd(), c"status", ["NSpid:"]).ok()?;
        Some(Member {
            pid,
            own_pid: Pid::from_raw(own_pid as i32)?,
            creator,
            speaker: pid,
            has_executed: stat.has_executed,
            born: stat.born,
            cpu_time: Duration::ZERO,
        })
    }

    /// Its directory and state, unless it has gone.
    fn visit(&self, proc: BorrowedFd<'_>) -> Option<(OwnedFd, Stat)> {
        let process = procfs::task(proc, self.pid).ok()?;
        let stat = Stat::of(process.as_fd()).filter(|stat| stat.born == self.born)?;
        Some((process, stat))
    }
}

/// Every process that has been found and has not gone, ancestors first. A list of children can
/// miss one while others exit, so a member is kept until it is known to have gone.
#[derive(Debug)]
pub(super) struct Census {
    members: Vec<Member>,
    /// One bit for each process number: whether it is a member's.
    listed: Vec<u64>,
    tasks: u64,
    living_time: Duration,
    /// The time of the processes that the keeper or a member has waited for.
    reaped_time: Duration,
    /// The time that the members which have gone were last seen with.
    departed_time: Duration,
    /// The time of the keeper's earlier runs.
    earlier_time: Duration,
}

impl Census {
    /// Allocates. The pages stay untouched until they are needed.
    pub(super) fn new() -> Census {
        Census {
            members: Vec::with_capacity(MOST_MEMBERS),
            listed: vec![0; MOST_NUMBERS / 64],
            tasks: 0,
            living_time: Duration::ZERO,
            reaped_time: Duration::ZERO,
            departed_time: Duration::ZERO,
            earlier_time: Duration::ZERO,
        }
    }

    /// Leaves out the children that the keeper has waited for so far.
    pub(super) fn begin(&mut self) {
        (self.earlier_time, _) = clock::used_by(libc::RUSAGE_CHILDREN);
    }

    pub(super) fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter()
    }

    pub(super) fn tasks(&self) -> u64 {
        self.tasks
    }

    /// Never more than the truth. The time of a child whose parent ignores `SIGCHLD` is added to
    /// nobody's, so what was seen of it has to do.
    pub(super) fn cpu_time(&self) -> Duration {
        self.living_time + self.reaped_time.max(self.departed_time)
    }

    /// Brings the census up to date, but finds only enough to show that there are over `most`.
    /// Returns whether it had room.
    pub(super) fn take(&mut self, proc: BorrowedFd<'_>, most: Option<u64>) -> bool {
        let new = most.map_or(MOST_MEMBERS, |most| most as usize * 2 + 1);
        let room = (self.members.len() + new).min(MOST_MEMBERS);
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        if let Ok(keeper) = rustix::fs::openat(proc, c"self", flags, Mode::empty()) {
            self.add_children(proc, keeper.as_fd(), room);
        }
        let mut next = 0;
        while let Some(member) = self.members.get(next).copied() {
            if let Some((process, stat)) = member.visit(proc) {
                let last = self.add_children(proc, process.as_fd(), room);
                self.members[next].speaker = if stat.is_zombie { last } else { member.pid };
            }
            next += 1;
        }
        // Counted afterwards, so that all who are counted were alive at one moment.
        self.count(proc);
        self.members.len() < MOST_MEMBERS
    }

    /// Adds the children of each thread of `process`, and returns the last thread.
    fn add_children(&mut self, proc: BorrowedFd<'_>, process: BorrowedFd<'_>, room: usize) -> i32 {
        let mut last = 0;
        let Ok(threads) = procfs::directory(process, c"task") else {
            return last;
        };
        procfs::each_numbered(threads.as_fd(), |thread, name| {
            last = thread;
            if let Ok(directory) = procfs::directory(&threads, name) {
                let _ = procfs::each_piece(directory.as_fd(), c"children", b' ', |child| {
                    if let Some(child) = procfs::number(child)
                        && self.members.len() < room
                    {
                        self.add(proc, child, thread);
                    }
                });
            }
        });
        last
    }

    fn add(&mut self, proc: BorrowedFd<'_>, pid: i32, creator: i32) {
        let (word, bit) = place_of(pid);
        if self.listed[word] & bit == 0
            && let Some(member) = Member::find(proc, pid, creator)
        {
            self.listed[word] |= bit;
            self.members.push(member);
        }
    }

    /// Parents are read first, so a child that is reaped meanwhile is not counted twice.
    fn count(&mut self, proc: BorrowedFd<'_>) {
        (self.tasks, self.living_time) = (0, Duration::ZERO);
        let (reaped_time, _) = clock::used_by(libc::RUSAGE_CHILDREN);
        self.reaped_time = reaped_time.saturating_sub(self.earlier_time);
        self.members.retain_mut(|member| {
            let Some((_, stat)) = member.visit(proc) else {
                let (word, bit) = place_of(member.pid);
                self.listed[word] &= !bit;
                self.departed_time += member.cpu_time;
                return false;
            };
            member.has_executed = stat.has_executed;
            member.cpu_time = clock::time_of(member.own_pid).unwrap_or(member.cpu_time);
            self.tasks += stat.threads;
            self.living_time += member.cpu_time;
            self.reaped_time += stat.reaped_time;
            true
        });
    }

    /// Kills every member. A process's directory serves as a pidfd, so no stranger is hit.
    pub(super) fn kill(&self, proc: BorrowedFd<'_>) {
        for (process, _) in self.members.iter().filter_map(|member| member.visit(proc)) {
            let _ = rustix::process::pidfd_send_signal(process, Signal::KILL);
        }
    }
}

fn place_of(pid: i32) -> (usize, u64) {
    (pid as usize % MOST_NUMBERS / 64, 1 << (pid as usize % 64))
}
