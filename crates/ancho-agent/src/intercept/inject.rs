//! Holding a caller in a ptrace stop, and making it run calls of the agent's choosing.
//!
//! That is how the agent does what no other process can do for it: change its directory, replace
//! its image, or take an `O_PATH` descriptor. The caller's other threads keep running, so nothing
//! here trusts its memory or its descriptor table. At worst it spoils its own call.
//!
//! [`Held`] is the worker's side, and [`Hold`] is the tracer's.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};

use ancho_sys::notify::Notification;
use ancho_sys::ptrace::{Registers, Stop, Tracee};
use ancho_sys::{Errno, Sysno};

use super::Interceptor;
use super::restart::{LastCall, decode, encode, is_restart};
use super::tracer::{Threads, Tracer};
use crate::Result;

/// The arguments of the `clone` that makes a courier: a thread with a descriptor table of its own.
/// The kernel ignores the last, by which the tracer knows the new thread.
const COURIER: [u64; 6] = {
    let flags = libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
    [flags as u64, 0, 0, 0, 0, u64::from_be_bytes(*b" courier")]
};

pub(super) fn is_courier(registers: &Registers) -> bool {
    registers.known_call() == Some(Sysno::clone) && registers.args()[1..] == COURIER[1..]
}

/// What a worker hears of the thread that it holds.
enum Event {
    Stopped(Box<Registers>),
    /// The injected call is trapped, and waits for the answer to this notification.
    Notified(u64),
    Cloned(i32),
    /// The thread has a new image, and the number of its process.
    Executed(i32),
}

/// Where the tracer is taking a held thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    AnyStop,
    EntryTo(Sysno, [u64; 6]),
    Exit,
    /// Nowhere: it is stopped.
    Reached,
}

/// The tracer's record of a held thread.
pub(super) struct Hold {
    /// Tells this hold from a later one of a thread with the same number.
    token: Weak<()>,
    events: Sender<Event>,
    goal: Goal,
    /// The thread's own signal mask. Every signal is blocked while it runs injected calls.
    mask: Option<u64>,
    /// Whether it has been run past a stop that it must make again when it is released.
    must_stop_again: bool,
}

impl Hold {
    /// Takes the thread from `stop` towards its goal.
    pub(super) fn advance(&mut self, tracee: Tracee, stop: Stop) -> Result<()> {
        self.must_stop_again |= stop == Stop::Group;
        let mut signal = 0;
        match (self.goal, stop) {
            (Goal::Reached, _) => return Ok(()),
            (Goal::AnyStop, _) | (Goal::Exit, Stop::Syscall) => return self.report(tracee),
            (Goal::Exit, Stop::Exec) => {
                let _ = self.events.send(Event::Executed(tracee.thread()));
                return self.report(tracee);
            }
            (Goal::EntryTo(call, args), Stop::Syscall)
                if tracee.registers()?.call() == (call.id().into(), args) =>
            {
                self.goal = Goal::Exit;
            }
            (_, Stop::Clone) => {
                let child = tracee.event_thread()?.thread();
                let _ = self.events.send(Event::Cloned(child));
            }
            (_, Stop::Seccomp | Stop::Interrupt | Stop::Group) => {}
            (_, Stop::Signal(libc::SIGSTOP)) => signal = libc::SIGSTOP,
            // It has made another call or a fault, so its code is not what it was.
            _ => tracee.kill(),
        }
        tracee.resume(true, signal)
    }

    fn report(&mut self, tracee: Tracee) -> Result<()> {
        let event = Event::Stopped(Box::new(tracee.registers()?));
        self.goal = Goal::Reached;
        self.events.send(event).or(Err(Errno::SRCH))
    }

    fn start(&mut self, tracee: Tracee, registers: &Registers, goal: Goal) -> Result<()> {
        if self.mask.is_none() {
            self.mask = Some(tracee.swap_signal_mask(u64::MAX)?);
        }
        self.goal = goal;
        tracee.set_registers(registers)?;
        tracee.resume(true, 0)
    }
}

impl Tracer {
    /// Passes `notification` to the worker that has injected its call, if one has.
    pub(super) fn pass_to_holder(&self, notification: &Notification) -> bool {
        let mut threads = self.threads();
        let hold = threads
            .get(&notification.thread)
            .and_then(|it| it.hold.as_ref());
        let Some(hold) = hold else {
            return false;
        };
        // An untraced thread that executes a program takes over its first thread's number, and the
        // tracer is not told.
        if !Tracee::numbered(notification.thread).is_traced() {
            threads.remove(&notification.thread);
            return false;
        }
        hold.events.send(Event::Notified(notification.id)).is_ok()
    }

    /// The signals that a held thread has itself blocked, if the agent has blocked the rest.
    pub(crate) fn own_signal_mask(&self, thread: i32) -> Option<u64> {
        self.threads().get(&thread)?.hold.as_ref()?.mask
    }
}

fn find_hold<'t>(threads: &'t mut Threads, thread: i32, token: &Arc<()>) -> Result<&'t mut Hold> {
    let hold = threads.get_mut(&thread).and_then(|it| it.hold.as_mut());
    hold.filter(|hold| hold.token.as_ptr() == Arc::as_ptr(token))
        .ok_or(Errno::SRCH)
}

/// A thread that a worker holds in a ptrace stop.
pub(crate) struct Held {
    pub(super) interceptor: Arc<Interceptor>,
    pub(super) thread: i32,
    /// The registers of the thread's own call.
    pub(crate) registers: Registers,
    token: Arc<()>,
    events: Receiver<Event>,
    /// Whether it is still at the entry to that call, which can then be left to the kernel.
    pub(crate) is_at_entry: bool,
    pub(super) has_executed: bool,
    cloned: Option<i32>,
}

impl Held {
    /// Holds `thread` from its next stop on. Only the tracer's thread may call this.
    fn begin(interceptor: &Arc<Interceptor>, threads: &mut Threads, thread: i32) -> Held {
        let (token, (sender, events)) = (Arc::new(()), mpsc::channel());
        threads.entry(thread).or_default().hold = Some(Hold {
            token: Arc::downgrade(&token),
            events: sender,
            goal: Goal::AnyStop,
            mask: None,
            must_stop_again: false,
        });
        Held {
            interceptor: Arc::clone(interceptor),
            thread,
            registers: Registers::default(),
            token,
            events,
            is_at_entry: false,
            has_executed: false,
            cloned: None,
        }
    }

    /// Holds a thread that has stopped at the entry to a call, with these registers.
    pub(super) fn at_entry(
        interceptor: &Arc<Interceptor>,
        threads: &mut Threads,
        thread: i32,
        registers: Registers,
    ) -> Result<Held> {
        let mut held = Held::begin(interceptor, threads, thread);
        find_hold(threads, thread, &held.token)?.goal = Goal::Reached;
        (held.registers, held.is_at_entry) = (registers, true);
        Ok(held)
    }

    /// Answers notification `id`, and stops its caller as the call returns. If the caller has
    /// another tracer, this fails and leaves the notification unanswered.
    pub(crate) fn after_call(interceptor: &Arc<Interceptor>, id: u64, thread: i32) -> Result<Held> {
        let held = interceptor.tracer.run(move |interceptor, threads| {
            let tracee = Tracee::numbered(thread);
            if !interceptor.listener.is_waiting(id) {
                return Err(Errno::SRCH);
            }
            if tracee.interrupt().is_err() {
                interceptor.seize_caller(threads, id, tracee)?;
                tracee.interrupt()?;
            }
            interceptor.listener.answer(id, Err(Errno::NOSYS))?;
            Ok(Held::begin(interceptor, threads, thread))
        })?;
        held.once_stopped()
    }

    fn once_stopped(mut self) -> Result<Held> {
        let Ok(Event::Stopped(registers)) = self.events.recv() else {
            return Err(Errno::SRCH);
        };
        self.registers = *registers;
        Ok(self)
    }

    /// Runs `act` on the tracer's thread, unless the held thread has ended.
    fn on_tracer<T: Send + 'static>(
        &self,
        act: impl FnOnce(Tracee, &mut Hold) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (thread, token) = (self.thread, Arc::clone(&self.token));
        let tracer = &self.interceptor.tracer;
        tracer.run(move |_, threads| {
            let hold = find_hold(threads, thread, &token)?;
            act(Tracee::numbered(thread), hold)
        })
    }

    pub(crate) fn has_ended(&self) -> bool {
        Arc::weak_count(&self.token) == 0
    }

    pub(crate) fn confirm(&self) -> Result<()> {
        self.on_tracer(|tracee, _| tracee.registers().map(drop))
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let bytes = bytes.to_vec();
        self.on_tracer(move |tracee, _| tracee.write_memory(address, &bytes))
    }

    pub(crate) fn kill(&self) {
        let _ = self.on_tracer(|tracee, _| {
            tracee.kill();
            Ok(())
        });
    }

    /// Lets the thread go on. Its call returns `result`, or without one is left to the kernel.
    pub(crate) fn release(mut self, mut result: Option<Result<i64>>) -> Result<()> {
        let must_restart = result.is_some_and(is_restart);
        // A filter that has yet to run would put a result of its own in place of this one, and a
        // call that is skipped is never restarted.
        if result.is_some() && self.interceptor.tracer.sees_every_call() || must_restart {
            self.leave_entry()?;
        }
        if !self.is_at_entry {
            result.get_or_insert(Err(Errno::NOSYS));
        }
        let own = if self.is_at_entry {
            self.registers.skipping()
        } else {
            self.registers
        };
        let result = result.filter(|_| !self.has_executed);
        let registers = result.map(|result| own.returning(encode(result)));
        let (number, token) = (self.thread, self.token);
        let release = move |interceptor: &Interceptor, threads: &mut Threads| {
            let tracee = Tracee::numbered(number);
            let hold = find_hold(threads, number, &token)?;
            let (mask, must_stop_again) = (hold.mask, hold.must_stop_again);
            let thread = threads.entry(number).or_default();
            thread.hold = None;
            if let Some(registers) = registers {
                tracee.set_registers(&registers)?;
            }
            if let Some(mask) = mask {
                tracee.swap_signal_mask(mask)?;
            }
            if must_restart {
                thread.last_call = registers.and_then(LastCall::interrupted);
            }
            // Only a thread that looks for signals restarts its call, or joins its process's stop.
            if must_restart || must_stop_again || thread.is_wanted {
                tracee.interrupt()?;
            }
            tracee.resume(
                interceptor.tracer.sees_every_call() || thread.is_reserving(),
                0,
            )
        };
        self.interceptor
            .tracer
            .send(move |interceptor, threads| _ = release(interceptor, threads))
    }

    /// Has the thread make its own call again, and ends that with `result` if it asks for a
    /// restart. On arm64 the kernel restarts a call with the first argument of the last one made.
    #[cfg(target_arch = "aarch64")]
    pub(crate) fn prepare_restart(&mut self, call: Sysno, args: [u64; 6], result: Result<i64>) {
        let interceptor = Arc::clone(&self.interceptor);
        let mut answer = |id| _ = interceptor.listener.answer(id, result);
        let (again, goal) = (
            self.registers.repeating_as(call, args),
            Goal::EntryTo(call, args),
        );
        if is_restart(result)
            && let Ok(left) = self.run(again, goal, &mut answer)
        {
            self.registers = left.calling(call, args);
        }
    }

    /// Runs the thread from `registers` to `goal`. `answer` is given each notification on the way.
    fn run(
        &mut self,
        registers: Registers,
        goal: Goal,
        answer: &mut dyn FnMut(u64),
    ) -> Result<Registers> {
        let (thread, token) = (self.thread, Arc::clone(&self.token));
        self.interceptor.tracer.send(move |_, threads| {
            let tracee = Tracee::numbered(thread);
            let hold = find_hold(threads, thread, &token);
            // The thread's end closes the channel of events.
            if hold.is_ok_and(|hold| hold.start(tracee, &registers, goal).is_err()) {
                tracee.kill();
            }
        })?;
        loop {
            match self.events.recv().or(Err(Errno::SRCH))? {
                Event::Stopped(registers) => return Ok(*registers),
                Event::Notified(id) => answer(id),
                Event::Cloned(thread) => self.cloned = Some(thread),
                Event::Executed(process) => (self.thread, self.has_executed) = (process, true),
            }
        }
    }

    /// Takes a thread that is at the entry to its call to the exit, without making the call.
    fn leave_entry(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_at_entry) {
            self.run(self.registers.skipping(), Goal::Exit, &mut drop)?;
        }
        Ok(())
    }

    /// Has the thread make a call. If the filter traps that, `answer` must answer the notification.
    pub(super) fn inject<const N: usize>(
        &mut self,
        call: Sysno,
        given: [u64; N],
        answer: &mut dyn FnMut(u64),
    ) -> Result<u64> {
        self.leave_entry()?;
        let mut args = [0; 6];
        args[..N].copy_from_slice(&given);
        let registers = self.registers.repeating_as(call, args);
        loop {
            let stopped = self.run(registers, Goal::EntryTo(call, args), answer)?;
            let result = decode(stopped.result());
            if self.has_executed {
                return Ok(0);
            } else if !is_restart(result) {
                return result.map(|value| value as u64);
            }
        }
    }

    /// Has the thread make a call, and the kernel go on with it even if the filter traps it.
    pub(crate) fn call<const N: usize>(&mut self, call: Sysno, args: [u64; N]) -> Result<u64> {
        let interceptor = Arc::clone(&self.interceptor);
        self.inject(call, args, &mut |id| _ = interceptor.listener.resume(id))
    }

    pub(super) fn close(&mut self, number: u64) {
        let _ = self.call(Sysno::close, [number]);
    }

    /// Has the thread make another, with a copy of its descriptor table, and holds that too.
    pub(super) fn make_courier(&mut self) -> Result<Held> {
        let cloned = self.call(Sysno::clone, COURIER);
        let Some(courier) = self.cloned.take() else {
            return cloned.and(Err(Errno::NOSYS));
        };
        let (maker, token) = (self.thread, Arc::clone(&self.token));
        let held = self.interceptor.tracer.run(move |interceptor, threads| {
            // While its maker is stopped the process lives, so the number is still the courier's.
            find_hold(threads, maker, &token)?;
            Tracee::numbered(maker).registers()?;
            let held = Held::begin(interceptor, threads, courier);
            // This fails if the courier has yet to stop, and that stop is then reported.
            let _ = find_hold(threads, courier, &held.token)?.report(Tracee::numbered(courier));
            Ok(held)
        })?;
        held.once_stopped()
    }

    /// Makes `directory` the thread's working directory.
    pub(crate) fn enter(&mut self, directory: OwnedFd) -> Result<()> {
        let number = self.give(directory, true)?;
        let entered = self.call(Sysno::fchdir, [number]);
        self.close(number);
        entered.map(drop)
    }
}
