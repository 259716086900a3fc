//! The monitor's loop, and the births and deaths of the threads that it traces.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use ancho_sys::Sysno;
use ancho_sys::ptrace::{self, Stop, Tracee};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::caller::{Notes, Process, Resources, Turns};
use super::steps::{RESTART_UNLESS_HANDLED, State};
use super::{execution, report};
use crate::Errno;
use crate::sys::{self, file};

pub(super) struct Task {
    pub pid: i32,
    pub state: State,
    /// Whether it runs without stopping at each call.
    pub free: bool,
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
    /// Readable while `SIGCHLD` is pending, which each stop sends.
    sigchld: SignalFd,
    /// Where `ancho inspect` connects.
    inspectors: Option<OwnedFd>,
}

impl Monitor {
    pub fn new(resources: Resources) -> Result<Monitor, Errno> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        let sigchld = SignalFd::with_flags(&Signal::SIGCHLD.into(), flags);
        Ok(Monitor {
            resources,
            tasks: HashMap::new(),
            processes: HashMap::new(),
            parked: HashSet::new(),
            unclaimed: HashMap::new(),
            sigchld: sigchld.map_err(|errno| Errno::from_raw_os_error(errno as i32))?,
            inspectors: report::listen().ok(),
        })
    }

    /// Starts to follow the first process, whose threads have been seized.
    pub fn adopt(&mut self, pid: i32, threads: Vec<Tracee>) {
        self.processes.insert(pid, Default::default());
        for thread in threads {
            self.add(thread, pid, true);
        }
    }

    fn add(&mut self, thread: Tracee, pid: i32, free: bool) {
        let (state, notes) = Default::default();
        self.tasks.insert(
            thread,
            Task {
                pid,
                state,
                free,
                notes,
            },
        );
        if let Some((_, turns)) = self.processes.get_mut(&pid) {
            turns.threads.push(thread);
        }
    }

    /// Serves until no traced thread is left. Should it fail, the kernel kills them all.
    pub fn run(mut self) {
        while let Some(stops) = collect_stops() {
            for (thread, stop) in stops {
                self.on_stop(thread, stop);
            }
            if self.tasks.is_empty() {
                // Their parents were killed in the act, so nothing is known of them.
                for (orphan, _) in self.unclaimed.drain() {
                    orphan.kill();
                }
            }
            while !self.sleep() {}
        }
    }

    /// Waits for something to happen, and tells whether that may be a stop.
    fn sleep(&mut self) -> bool {
        let own = [
            Some(self.sigchld.as_fd()),
            self.resources.listener.as_ref().map(AsFd::as_fd),
            self.inspectors.as_ref().map(AsFd::as_fd),
        ];
        let mut watched = Vec::from(own.map(|fd| match fd {
            Some(fd) => PollFd::from_borrowed_fd(fd, PollFlags::IN),
            None => PollFd::new(&self.sigchld, PollFlags::empty()),
        }));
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
        let left = soonest.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        let _ = rustix::event::poll(&mut watched, timeout.as_ref());

        let ready: Vec<PollFlags> = watched.iter().map(PollFd::revents).collect();
        for (thread, part, deadline) in waiters {
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if is_late || ready[part].iter().any(|events| !events.is_empty()) {
                self.wake(thread);
            }
        }
        if ready[1].contains(PollFlags::IN) {
            self.deliver();
        } else if ready[1].contains(PollFlags::HUP) {
            // The last thread is on its way out, which polling in a loop would only delay.
            self.resources.listener = None;
        }
        if let Some(inspectors) = self.inspectors.as_ref().filter(|_| !ready[2].is_empty()) {
            let _ = report::answer(inspectors, &self.processes);
        }
        !ready[0].is_empty() && self.sigchld.read_signal().is_ok()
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
        match stop {
            Stop::Seccomp => self.on_call(thread, false),
            Stop::Syscall => self.on_edge(thread),
            Stop::Clone => self.on_clone(thread, pid),
            Stop::Exiting | Stop::Gone | Stop::Exec => self.on_death(thread, pid),
            Stop::Group => _ = thread.listen(),
            Stop::Interrupt => self.on_signal(thread, 0),
            Stop::Signal(signal) => self.on_signal(thread, signal),
        }
        self.advance(pid);
    }

    /// Tracing interrupts calls that an ignored signal would not, so make those start again.
    fn on_signal(&mut self, thread: Tracee, signal: i32) {
        if let Ok(registers) = thread.registers() {
            let restartable = registers
                .known_call()
                .is_some_and(|call| !matches!(call, Sysno::close | Sysno::connect));
            if restartable && registers.result() == -i64::from(libc::EINTR) {
                let _ = thread.set_registers(&registers.returning(RESTART_UNLESS_HANDLED));
            }
        }
        self.resume(thread, signal);
    }

    fn on_clone(&mut self, parent: Tracee, pid: i32) {
        if let Some(child) = parent.event_thread().ok().filter(|child| child.is_traced()) {
            if sys::child::has_thread(pid, child.thread()) {
                self.add(child, pid, false);
            } else {
                self.on_fork(parent, pid, child);
            }
            if let Some(stop) = self.unclaimed.remove(&child) {
                self.on_stop(child, stop);
            }
        }
        // The table has been copied, and `vfork` may not return for long.
        self.finish(parent);
    }

    fn on_fork(&mut self, parent: Tracee, pid: i32, child: Tracee) {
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
        self.add(child, child.thread(), false);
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
        self.add(leader, leader.thread(), false);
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

/// Every stop that is waiting, or `None` once no thread is left. The kernel offers the newest
/// thread's first, so serving them one by one would starve the others.
fn collect_stops() -> Option<Vec<(Tracee, Stop)>> {
    let mut stops = Vec::new();
    while let Some((thread, stop)) = ptrace::try_wait().ok()? {
        // A thread reports twice only if it was killed, and its id may be another's by now.
        stops.retain(|(earlier, _)| *earlier != thread);
        stops.push((thread, stop));
    }
    Some(stops)
}
