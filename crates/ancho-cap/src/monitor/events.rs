//! The monitor's loop, and the births and deaths of the threads that it traces.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use ancho_sys::Sysno;
use ancho_sys::cap::file;
use ancho_sys::cap::tracer::{self, Stop, Tracee};
use ancho_sys::signal::SignalQueue;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::caller::{Notes, Process, Turns};
use super::host::Host;
use super::patience::Patience;
use super::steps::{RESTART, RESTART_ALWAYS, RESTART_UNLESS_HANDLED, State};
use super::{execution, report};

pub(super) struct Task {
    pub pid: i32,
    pub state: State,
    /// Whether it runs without stopping at each call.
    pub free: bool,
    pub notes: Notes,
}

pub(super) struct Monitor {
    pub host: Host,
    pub tasks: HashMap<Tracee, Task>,
    pub processes: HashMap<i32, (Process, Turns)>,
    /// The threads whose state is [`State::Parked`].
    pub parked: HashSet<Tracee>,
    /// New threads that reported before their parents did, and stay stopped until then.
    unclaimed: HashMap<Tracee, Stop>,
    /// Threads that have left `tasks` as [`Stop::Exiting`], and have yet to be [`Stop::Gone`].
    exiting: HashSet<Tracee>,
    reports: SignalQueue,
    pub inspectors: Option<OwnedFd>,
    pub patience: Patience,
}

impl Monitor {
    pub fn new(host: Host, reports: SignalQueue, inspectors: Option<OwnedFd>) -> Monitor {
        Monitor {
            host,
            tasks: HashMap::new(),
            processes: HashMap::new(),
            parked: HashSet::new(),
            unclaimed: HashMap::new(),
            exiting: HashSet::new(),
            reports,
            inspectors,
            patience: Patience::new(),
        }
    }

    pub fn adopt(&mut self, pid: i32, process: Process, threads: Vec<Tracee>) {
        self.processes.insert(pid, (process, Turns::default()));
        threads
            .into_iter()
            .for_each(|thread| self.add(thread, pid, true));
    }

    fn add(&mut self, thread: Tracee, pid: i32, free: bool) {
        self.tasks.insert(
            thread,
            Task {
                pid,
                state: State::Running,
                free,
                notes: Notes::default(),
            },
        );
        if let Some((_, turns)) = self.processes.get_mut(&pid) {
            turns.threads.push(thread);
        }
    }

    /// Serves until no traced thread is left. Should it fail, the kernel kills them all.
    pub fn run(mut self) {
        while self.serve_stops().is_some() {
            while !self.sleep() {}
        }
    }

    /// Serves the stops that are waiting, and counts them. That is `None` once no thread is left.
    pub(super) fn serve_stops(&mut self) -> Option<usize> {
        let alone = self.tasks.len() == 1 && self.exiting.is_empty() && self.unclaimed.is_empty();
        let stops = collect_stops(alone)?;
        stops
            .iter()
            .for_each(|(thread, stop)| self.on_stop(*thread, *stop));
        if self.tasks.is_empty() {
            // Their parents were killed in the act, so nothing is known of them.
            self.unclaimed.drain().for_each(|(orphan, _)| orphan.kill());
        }
        Some(stops.len())
    }

    /// Waits for something to happen, and tells whether that may be a stop.
    pub(super) fn sleep(&mut self) -> bool {
        let own = [
            Some(self.reports.as_fd()),
            self.host.listener.as_ref().map(AsFd::as_fd),
            self.inspectors.as_ref().map(AsFd::as_fd),
        ];
        let mut watched = own
            .map(|fd| match fd {
                Some(fd) => PollFd::from_borrowed_fd(fd, PollFlags::IN),
                None => PollFd::new(&self.reports, PollFlags::empty()),
            })
            .to_vec();
        let (mut owners, mut deadlines) = (Vec::new(), Vec::new());
        for thread in &self.parked {
            if let Some(Task {
                state: State::Parked(_, wait),
                ..
            }) = self.tasks.get(thread)
            {
                watched.extend(wait.watched());
                owners.resize(watched.len() - own.len(), *thread);
                deadlines.extend(wait.deadline.map(|deadline| (deadline, *thread)));
            }
        }
        let soonest = deadlines.iter().map(|(deadline, _)| *deadline).min();
        let timeout = soonest.and_then(|deadline| {
            Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok()
        });
        self.patience.poll(&mut watched, timeout.as_ref());

        let ready: Vec<PollFlags> = watched.iter().map(PollFd::revents).collect();
        let woken = owners
            .into_iter()
            .zip(&ready[own.len()..])
            .filter(|(_, events)| !events.is_empty());
        let late = deadlines
            .into_iter()
            .filter(|(deadline, _)| *deadline <= Instant::now());
        for thread in woken
            .map(|(thread, _)| thread)
            .chain(late.map(|(_, thread)| thread))
        {
            self.wake(thread);
        }
        if !ready[0].is_empty() {
            self.reports.take();
        }
        if ready[1].contains(PollFlags::IN) {
            self.deliver();
        } else if ready[1].contains(PollFlags::HUP) {
            // The last thread is on its way out, which polling in a loop would only delay.
            self.host.listener = None;
        }
        if let Some(inspectors) = self.inspectors.as_ref().filter(|_| !ready[2].is_empty()) {
            for (pid, (process, _)) in &mut self.processes {
                process.catch_up(&self.host, *pid);
            }
            let _ = report::answer(
                inspectors,
                self.processes
                    .iter()
                    .map(|(pid, (process, _))| (*pid, process)),
            );
        }
        !ready[0].is_empty()
    }

    fn on_stop(&mut self, thread: Tracee, stop: Stop) {
        match stop {
            Stop::Exiting => _ = self.exiting.insert(thread),
            // A first thread whose id a sibling takes by `exec` is never reported gone.
            Stop::Gone | Stop::Exec => _ = self.exiting.remove(&thread),
            _ => {}
        }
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
            Stop::Filter => self.on_call(thread, false),
            Stop::Syscall => self.on_edge(thread),
            Stop::Birth => self.on_birth(thread, pid),
            Stop::Exiting | Stop::Gone | Stop::Exec => self.on_death(thread, pid),
            Stop::Group => _ = thread.listen(),
            Stop::Interrupt => self.on_signal(thread, pid, 0),
            Stop::Signal(signal) => self.on_signal(thread, pid, signal),
        }
        self.advance(pid);
    }

    /// Tracing interrupts calls that an ignored signal would not, so make those start again.
    fn on_signal(&mut self, thread: Tracee, pid: i32, signal: i32) {
        if let Ok(registers) = thread.registers() {
            let restartable = registers
                .known_call()
                .is_some_and(|call| !matches!(call, Sysno::close | Sysno::connect));
            if restartable && registers.result() == -i64::from(libc::EINTR) {
                let _ = thread.set_registers(&registers.returning(RESTART_UNLESS_HANDLED));
            }
            // Any signal withdraws a call that the listener has yet to receive.
            let notified = self
                .processes
                .get(&pid)
                .is_some_and(|(process, _)| process.notifies(&registers));
            if notified && registers.result() == RESTART {
                let _ = thread.set_registers(&registers.returning(RESTART_ALWAYS));
            }
        }
        self.resume(thread, signal);
    }

    fn on_birth(&mut self, parent: Tracee, pid: i32) {
        if let Some(child) = parent.clone_made().ok().filter(|child| child.is_traced()) {
            if child.belongs_to(pid) {
                let _ = parent.report_exit();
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
            let handle = file::thread_handle(child.thread(), child.thread()).ok();
            task.notes.newborn = handle.map(|handle| (child.thread(), handle, 2));
        }
        self.processes
            .insert(child.thread(), (process, Turns::default()));
        self.add(child, child.thread(), false);
    }

    fn on_exec(&mut self, leader: Tracee) {
        // The event's message is the id that the thread had before.
        let former = leader
            .clone_made()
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
        if execution::after_exec(&self.host, leader.thread(), process, former.notes.program)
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
            let members = self
                .processes
                .values()
                .filter(|(process, _)| ends_compartment && process.compartment == Some(pid));
            members
                .flat_map(|(_, turns)| &turns.threads)
                .for_each(|member| member.kill());
        }
    }
}

/// Every stop that is waiting, or `None` once no thread is left. The kernel offers the newest
/// thread's first, so serving them one by one would starve the others. `alone` says that only
/// one thread can report.
fn collect_stops(alone: bool) -> Option<Vec<(Tracee, Stop)>> {
    let mut stops = Vec::new();
    while let Some((thread, stop)) = tracer::next_stop().ok()? {
        // A thread reports twice only if it was killed, and its id may be another's by now.
        stops.retain(|(earlier, _)| *earlier != thread);
        stops.push((thread, stop));
        // Nothing else can be waiting, and any later stop raises the signal anew.
        if alone && matches!(stops[..], [(_, Stop::Filter | Stop::Syscall)]) {
            break;
        }
    }
    Some(stops)
}
