//! The keeper's descendants, and the processor time that they have had.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use procfs_core::process::{Stat, StatFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal};

use super::proc;
use crate::usage;

const MOST_MEMBERS: usize = 1 << 15;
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
    pub(super) live_thread: i32,
    pub(super) has_executed: bool,
    /// Tells it from a later process of the same number.
    start_time: u64,
    cpu_time: Duration,
}

impl Member {
    fn find(proc: BorrowedFd<'_>, pid: i32, creator: i32) -> Option<Member> {
        let process = proc::task(proc, pid)?;
        Some(Member {
            pid,
            own_pid: proc::innermost_number(&process)?,
            creator,
            live_thread: pid,
            has_executed: false,
            start_time: proc::stat(&process)?.starttime,
            cpu_time: Duration::ZERO,
        })
    }

    /// Its directory and state, unless it has gone.
    fn visit(&self, proc: BorrowedFd<'_>) -> Option<(OwnedFd, Stat)> {
        let process = proc::task(proc, self.pid)?;
        let stat = proc::stat(&process).filter(|stat| stat.starttime == self.start_time)?;
        Some((process, stat))
    }
}

/// Every process that has been found and has not gone, ancestors first. A list of children can
/// miss one while others exit, so a member is kept until it is known to have gone.
#[derive(Debug, Default)]
pub(super) struct Census {
    members: Vec<Member>,
    /// The numbers of the members.
    listed: BTreeSet<i32>,
    tasks: u64,
    living_time: Duration,
    /// The time of the processes that the keeper or a member has waited for.
    reaped_time: Duration,
    /// The time that the members which have gone were last seen with.
    departed_time: Duration,
}

impl Census {
    pub(super) fn members(&self) -> &[Member] {
        &self.members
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
                self.members[next].live_thread = if stat.state == 'Z' { last } else { member.pid };
            }
            next += 1;
        }
        // Counted afterwards, so that all who are counted were alive at one moment.
        self.count(proc);
        self.members.len() < MOST_MEMBERS
    }

    /// Adds the children of each thread of `process`, and returns the last thread.
    fn add_children(&mut self, proc: BorrowedFd<'_>, process: BorrowedFd<'_>, room: usize) -> i32 {
        let threads = proc::numbered(process, "task");
        for &thread in &threads {
            for child in proc::children(process, thread) {
                if self.members.len() < room
                    && !self.listed.contains(&child)
                    && let Some(member) = Member::find(proc, child, thread)
                {
                    self.listed.insert(child);
                    self.members.push(member);
                }
            }
        }
        threads.last().copied().unwrap_or(0)
    }

    /// Parents are read first, so a child that is reaped meanwhile is not counted twice.
    fn count(&mut self, proc: BorrowedFd<'_>) {
        (self.tasks, self.living_time) = (0, Duration::ZERO);
        (self.reaped_time, _) = usage::of_reaped_children();
        self.members.retain_mut(|member| {
            let Some((_, stat)) = member.visit(proc) else {
                self.listed.remove(&member.pid);
                self.departed_time += member.cpu_time;
                return false;
            };
            member.has_executed = stat.flags & StatFlags::PF_FORKNOEXEC.bits() == 0;
            member.cpu_time = usage::cpu_time_of(member.own_pid).unwrap_or(member.cpu_time);
            self.tasks += stat.num_threads as u64;
            self.living_time += member.cpu_time;
            self.reaped_time += TICK * u32::try_from(stat.cutime + stat.cstime).unwrap_or(u32::MAX);
            true
        });
    }

    /// The names of the members that have not exited.
    pub(super) fn names(&self, proc: BorrowedFd<'_>) -> Vec<String> {
        let stats = self.members.iter().filter_map(|member| member.visit(proc));
        let running = stats.filter(|(_, stat)| stat.state != 'Z' || stat.num_threads > 1);
        running.map(|(_, stat)| stat.comm).collect()
    }

    /// Kills every member. A process's directory serves as a pidfd, so no stranger is hit.
    pub(super) fn kill(&self, proc: BorrowedFd<'_>) {
        for (process, _) in self.members.iter().filter_map(|member| member.visit(proc)) {
            let _ = rustix::process::pidfd_send_signal(process, Signal::KILL);
        }
    }
}
