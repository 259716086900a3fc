//! The monitor's loop, and the births and deaths of the threads that it traces.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use ancho_sys::Sysno;
use ancho_sys::ptrace::{Registers, Stop, Tracee};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::caller::{Notes, Process, Resources, Turns};
use super::inject::At;
use super::steps::State;
use super::{execution, report};
use crate::sys::{self, file};

pub(super) struct Task {
    pub pid: i32,
    pub state: State,
    /// Whether it runs without stopping at each call.
    pub free: bool,
    /// Names its address space.
    pub memory: u64,
    /// When the `epoll_wait` that the monitor has restarted is to end.
    pub epoll_deadline: Option<Instant>,
    /// The registers of a call that the monitor has ended with a code that asks for a restart.
    pub restarting: Option<Registers>,
    pub notes: Notes,
}

pub(super) struct Monitor {
    pub resources: Resources,
    pub tasks: HashMap<Tracee, Task>,
    pub processes: HashMap<i32, (Process, Turns)>,
    /// The threads whose state is [`State::Parked`].
    pub parked: HashSet<Tracee>,
    /// New threads that reported before their parents did, and stay stopped until then.
    unclaimed: HashMap<Tracee, Stop>,
    /// How many address spaces have been named.
    memories: u64,
    /// Where `ancho inspect` connects.
    inspectors: Option<OwnedFd>,
}

impl Monitor {
    pub fn new(resources: Resources) -> Monitor {
        Monitor {
            resources,
            tasks: HashMap::new(),
            processes: HashMap::new(),
            parked: HashSet::new(),
            unclaimed: HashMap::new(),
            memories: 0,
            inspectors: report::listen().ok(),
        }
    }

    /// Starts to follow the first process, whose threads have been seized.
    pub fn adopt(&mut self, pid: i32, threads: Vec<Tracee>) {
        self.processes.insert(pid, Default::default());
        for thread in threads {
            self.add(thread, pid, 0, true);
        }
    }

    /// What is known of a thread and of its process, unless it has ended.
    pub fn find(&mut self, thread: Tracee) -> Option<(&mut Task, &mut Process, &mut Turns)> {
        let task = self.tasks.get_mut(&thread)?;
        let (process, turns) = self.processes.get_mut(&task.pid)?;
        Some((task, process, turns))
    }

    fn new_memory(&mut self) -> u64 {
        self.memories += 1;
        self.memories
    }

    fn add(&mut self, thread: Tracee, pid: i32, memory: u64, free: bool) {
        let (state, epoll_deadline, restarting, notes) = Default::default();
        self.tasks.insert(
            thread,
            Task {
                pid,
                state,
                free,
                memory,
                epoll_deadline,
                restarting,
                notes,
            },
        );
        if let Some((_, turns)) = self.processes.get_mut(&pid) {
            turns.threads.push(thread);
        }
    }

    /// Serves until no traced thread is left. Should it fail, the kernel kills them all.
    pub fn run(mut self) {
        while self.resources.stops.collect().is_ok() {
            for _ in 0..self.resources.stops.count() {
                if let Some((thread, stop)) = self.resources.stops.pop() {
                    self.on_stop(thread, stop);
                }
            }
            if self.tasks.is_empty() {
                // Their parents were killed in the act, so nothing is known of them.
                for (orphan, _) in self.unclaimed.drain() {
                    orphan.kill();
                }
            }
            self.sleep();
        }
    }

    /// Waits for a stop, unless one is queued, and serves whatever else has happened.
    fn sleep(&mut self) {
        let mut watched = vec![PollFd::new(&self.resources.stops, PollFlags::IN)];
        watched.extend(
            self.inspectors
                .iter()
                .map(|socket| PollFd::new(socket, PollFlags::IN)),
        );
        // Each parked thread, with its part of `watched` and its deadline.
        let mut waiters = Vec::new();
        for thread in &self.parked {
            if let Some(State::Parked(_, wait)) = self.tasks.get(thread).map(|task| &task.state) {
                let first = watched.len();
                watched.extend(wait.watched());
                waiters.push((*thread, first..watched.len(), wait.deadline));
            }
        }
        let soonest = waiters.iter().filter_map(|(.., deadline)| *deadline).min();
        let mut left = soonest.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if !self.resources.stops.is_idle() {
            left = Some(Duration::ZERO);
        }
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let _ = rustix::event::poll(&mut watched, timeout.as_ref());

        let ready: Vec<PollFlags> = watched.iter().map(PollFd::revents).collect();
        for (thread, part, deadline) in waiters {
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if is_late || ready[part].iter().any(|events| !events.is_empty()) {
                self.wake(thread);
            }
        }
        if let Some(inspectors) = self.inspectors.as_ref().filter(|_| !ready[1].is_empty()) {
            let _ = report::answer(inspectors, &self.processes);
        }
    }

    fn on_stop(&mut self, thread: Tracee, stop: Stop) {
        if stop == Stop::Exec {
            self.on_exec(thread);
            return;
        }
        let Some(task) = self.tasks.get_mut(&thread) else {
            match stop {
                Stop::Gone => _ = self.unclaimed.remove(&thread),
                Stop::Exiting => _ = thread.resume(false, 0),
                _ => _ = self.unclaimed.insert(thread, stop),
            }
            return;
        };
        let pid = task.pid;
        task.free = false;
        task.mend_restart(thread);
        match stop {
            Stop::Seccomp => self.on_call(thread, At::Seccomp),
            Stop::Syscall => self.on_syscall_stop(thread),
            Stop::Clone => self.on_clone(thread, pid),
            Stop::Exiting | Stop::Gone | Stop::Exec => self.on_death(thread, pid),
            Stop::Group => _ = thread.listen(),
            Stop::Interrupt => self.on_signal(thread, 0),
            Stop::Signal(signal) => self.on_signal(thread, signal),
        }
        self.advance(pid);
    }

    fn on_clone(&mut self, parent: Tracee, pid: i32) {
        let mut memory = self.tasks[&parent].memory;
        let shares_memory =
            parent
                .registers()
                .is_ok_and(|registers| match registers.known_call() {
                    Some(Sysno::clone) => registers.args()[0] & libc::CLONE_VM as u64 != 0,
                    call => call.is_none_or(|call| call.name() != "fork"),
                });
        let child = parent.event_thread().ok().filter(|child| child.is_traced());
        let mut state = State::Running;
        match child {
            Some(child) if sys::child::has_thread(pid, child.thread()) => {
                self.add(child, pid, memory, false)
            }
            Some(child) => {
                if !shares_memory {
                    memory = self.new_memory();
                }
                self.on_fork(parent, pid, child, memory);
                state = State::Forking;
            }
            None => {}
        }
        // The table has been copied, and `vfork` may not return for long.
        self.finish(parent, state, None);
        if let Some((child, stop)) = child.and_then(|child| self.unclaimed.remove_entry(&child)) {
            self.on_stop(child, stop);
        }
    }

    fn on_fork(&mut self, parent: Tracee, pid: i32, child: Tracee, memory: u64) {
        let Some(process) = self.processes.get(&pid).map(|(process, _)| process.clone()) else {
            return;
        };
        // It was born as its compartment ended, too late to be killed with the rest.
        if process
            .compartment
            .is_some_and(|first| !self.processes.contains_key(&first))
        {
            child.kill();
        }
        if let Some(task) = self.tasks.get_mut(&parent).filter(|_| process.sandboxed) {
            let handle = file::open_pidfd(child.thread(), child.thread()).ok();
            task.notes.newborn = handle.map(|handle| (child.thread(), handle, 2));
        }
        self.processes
            .insert(child.thread(), (process, Turns::default()));
        self.add(child, child.thread(), memory, false);
    }

    fn on_exec(&mut self, leader: Tracee) {
        // The event's message is the id that the thread had before.
        let former = leader
            .event_thread()
            .ok()
            .and_then(|former| self.tasks.remove(&former));
        let (Some(former), Some((process, turns))) =
            (former, self.processes.get_mut(&leader.thread()))
        else {
            leader.kill();
            return;
        };
        for thread in std::mem::take(turns).threads {
            self.tasks.remove(&thread);
            self.parked.remove(&thread);
        }
        if execution::after_exec(
            &self.resources,
            leader.thread(),
            process,
            former.notes.program,
        )
        .is_err()
        {
            leader.kill();
        }
        let memory = self.new_memory();
        self.add(leader, leader.thread(), memory, false);
        self.resume(leader, 0);
    }

    fn on_death(&mut self, thread: Tracee, pid: i32) {
        let _ = thread.resume(false, 0);
        self.tasks.remove(&thread);
        self.parked.remove(&thread);
        let Some((process, turns)) = self.processes.get_mut(&pid) else {
            return;
        };
        turns.threads.retain(|other| *other != thread);
        turns.queue.retain(|other| *other != thread);
        turns.holder.take_if(|holder| *holder == thread);
        if turns.threads.is_empty() {
            let ends_compartment = process.compartment == Some(pid);
            self.processes.remove(&pid);
            for (process, turns) in self.processes.values() {
                if ends_compartment && process.compartment == Some(pid) {
                    for member in &turns.threads {
                        member.kill();
                    }
                }
            }
        }
    }
}
