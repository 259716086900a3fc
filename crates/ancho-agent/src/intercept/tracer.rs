//! The one thread that traces a sandbox.
//!
//! It sees each signal, fork and `execve`, and under `--intercept ptrace` each trapped call. It
//! waits for nothing but the next stop. Only this thread can act on a tracee, so workers send it
//! requests. The kernel kills the tracees when it ends, as it does with ancho.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use ancho_sys::Errno;
use ancho_sys::doorbell::Doorbell;
use ancho_sys::ptrace::{self, Options, Stop, Tracee};

use super::inject::{Hold, is_courier};
use super::pages::{Closed, Reservation};
use super::restart::{LastCall, Retry};
use super::{Caller, Held, Interceptor, Wait};
use crate::{Result, lock};

/// Every traced thread, by its number.
pub(super) type Threads = BTreeMap<i32, Thread>;
type Request = Box<dyn FnOnce(&Arc<Interceptor>, &mut Threads) + Send>;

#[derive(Default)]
pub(super) struct Thread {
    /// Present while a worker has the thread stopped.
    pub(super) hold: Option<Hold>,
    /// Whether a debugger in the sandbox waits for it.
    pub(super) is_wanted: bool,
    is_in_group_stop: bool,
    pub(super) last_call: Option<LastCall>,
    pub(super) retry: Option<Retry>,
    pub(super) reservation: Reservation,
    pub(super) closed: Option<Closed>,
    /// The address just after some `syscall` instruction of its image.
    pub(super) call_site: u64,
}

#[derive(Default)]
pub(crate) struct Tracer {
    threads: Mutex<Threads>,
    /// For each thread that may be attaching to another, the sandbox's own number for that other.
    pub(super) attaching: Mutex<BTreeMap<i32, i32>>,
    running: OnceLock<Running>,
    pub(crate) saw_file_size_signal: AtomicBool,
    has_ended: AtomicBool,
}

struct Running {
    doorbell: Doorbell,
    requests: Sender<Request>,
    calls: Mutex<Receiver<Caller>>,
    /// Whether calls are taken before any filter sees them. The kernel prefers a listener to a
    /// tracer, so one above ancho could otherwise let a trapped call through unseen.
    sees_every_call: bool,
}

impl std::fmt::Debug for Tracer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tracer")
    }
}

impl Tracer {
    pub(super) fn threads(&self) -> MutexGuard<'_, Threads> {
        lock(&self.threads)
    }

    /// Whether the agent traces `thread`, and so can stop it.
    pub(crate) fn traces(&self, thread: i32) -> bool {
        self.threads().contains_key(&thread)
    }

    /// Whether `thread` has no fast path, as none has that the agent does not trace.
    pub(crate) fn is_closed(&self, thread: i32) -> bool {
        !Tracee::numbered(thread).is_traced()
            || self.threads().get(&thread).is_some_and(Thread::is_closed)
    }

    pub(super) fn sees_every_call(&self) -> bool {
        self.running.get().is_some_and(|it| it.sees_every_call)
    }

    /// Runs `request` on the tracer's thread, and waits for its result.
    pub(super) fn run<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Arc<Interceptor>, &mut Threads) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = mpsc::sync_channel(1);
        self.send(move |interceptor, threads| _ = sender.send(request(interceptor, threads)))?;
        result.recv().unwrap_or(Err(Errno::SRCH))
    }

    /// Has `request` run on the tracer's thread, after every earlier one.
    pub(super) fn send(
        &self,
        request: impl FnOnce(&Arc<Interceptor>, &mut Threads) + Send + 'static,
    ) -> Result<()> {
        let running = self.running.get().ok_or(Errno::PERM)?;
        running
            .requests
            .send(Box::new(request))
            .or(Err(Errno::SRCH))?;
        running.doorbell.ring();
        Ok(())
    }

    /// Makes a traced thread look for signals when its call returns. Only then does the kernel act
    /// on a code that asks for a restart.
    pub(super) fn interrupt(&self, thread: i32) {
        let _ = self.run(move |_, _| Tracee::numbered(thread).interrupt());
    }

    /// Whether `thread` must leave its call: for a debugger, or to join its process's stop.
    pub(crate) fn must_stop(&self, thread: i32) -> bool {
        let is_sibling = |other| Path::new(&format!("/proc/{thread}/task/{other}")).exists();
        let threads = self.threads();
        let mut stopped = threads.iter().filter(|(_, it)| it.is_in_group_stop);
        threads
            .get(&thread)
            .is_some_and(|it| it.is_wanted || stopped.any(|(other, _)| is_sibling(other)))
    }

    /// Waits for a call that the filter has stopped for the tracer.
    pub(super) fn next_call(&self) -> Result<Caller> {
        let running = self.running.get().ok_or(Errno::SRCH)?;
        lock(&running.calls).recv().or(Err(Errno::SRCH))
    }

    /// Ends the tracer's thread, and with it every tracee.
    pub(super) fn end(&self) {
        if let Some(running) = self.running.get() {
            // The tracer must leave its wait first: nothing would wake it without the doorbell.
            let _ = self.run(|interceptor, _| {
                interceptor.tracer.has_ended.store(true, Relaxed);
                Ok(())
            });
            running.doorbell.end();
            self.threads().clear();
        }
    }
}

impl Interceptor {
    pub(super) fn start_tracer(
        self: &Arc<Interceptor>,
        program: i32,
        is_beneath_listener: bool,
    ) -> Result<()> {
        let sees_every_call = is_beneath_listener && self.table.is_traced();
        let (report, started) = mpsc::sync_channel(1);
        self.spawn(move |interceptor| {
            let doorbell = match Doorbell::start() {
                Ok(doorbell) => doorbell,
                Err(errno) => {
                    let _ = report.send(Err(errno));
                    return;
                }
            };
            let ((requests, requested), (calls, called)) = (mpsc::channel(), mpsc::channel());
            let running = interceptor.tracer.running.get_or_init(|| Running {
                doorbell,
                requests,
                calls: Mutex::new(called),
                sees_every_call,
            });
            let program = Tracee::numbered(program);
            let mut seized = interceptor.seize(&mut interceptor.tracer.threads(), program);
            if sees_every_call {
                seized = seized.and(program.interrupt());
            }
            let _ = report.send(seized);
            interceptor.trace(running.doorbell.tracee(), &requested, &calls);
            interceptor.tracer.threads().clear();
        })?;
        started.recv().unwrap_or(Err(Errno::SRCH))
    }

    pub(super) fn seize(&self, threads: &mut Threads, tracee: Tracee) -> Result<()> {
        let seccomp = self.table.is_traced();
        tracee.seize(Options {
            seccomp,
            exiting: false,
        })?;
        threads.insert(tracee.thread(), Thread::default());
        Ok(())
    }

    fn trace(
        self: &Arc<Self>,
        doorbell: Tracee,
        requests: &Receiver<Request>,
        calls: &Sender<Caller>,
    ) {
        while let Ok((tracee, stop)) = ptrace::wait() {
            let mut threads = self.tracer.threads();
            if tracee != doorbell {
                // An error means that the thread has been killed, which a later wait reports.
                let _ = self.handle_stop(&mut threads, tracee, stop, calls);
                // Without a listener, nothing else tells the workers that the sandbox has ended.
                if threads.is_empty() && self.table.is_traced() {
                    return;
                }
                continue;
            }
            // It is resumed first, so that it stops again for a request that is not seen here.
            let _ = doorbell.resume(false, 0);
            for request in requests.try_iter() {
                request(self, &mut threads);
            }
            if stop == Stop::Gone || self.tracer.has_ended.load(Relaxed) {
                return;
            }
        }
    }

    fn handle_stop(
        self: &Arc<Self>,
        threads: &mut Threads,
        tracee: Tracee,
        stop: Stop,
        calls: &Sender<Caller>,
    ) -> Result<()> {
        let number = tracee.thread();
        match stop {
            Stop::Gone => {
                threads.remove(&number);
                lock(&self.tracer.attaching).remove(&number);
                return Ok(());
            }
            // The thread takes the place of its process's first, which has ended without a report.
            Stop::Exec => {
                let thread = threads.remove(&tracee.event_thread()?.thread());
                threads.insert(number, thread.unwrap_or_default());
            }
            // A debugger may ask for its child before the child's own first stop has been seen.
            Stop::Clone if !is_courier(&tracee.registers()?) => {
                let child = tracee.event_thread()?;
                if child.is_traced() {
                    threads.entry(child.thread()).or_default();
                }
            }
            // It stays stopped for the worker that has had it made.
            Stop::Interrupt | Stop::Group
                if !threads.contains_key(&number) && is_courier(&tracee.registers()?) =>
            {
                return Ok(());
            }
            Stop::Signal(libc::SIGXFSZ) => self.tracer.saw_file_size_signal.store(true, Relaxed),
            _ => {}
        }
        let thread = threads.entry(number).or_default();
        thread.is_in_group_stop = stop == Stop::Group;
        if let Some(pages) = &self.pages {
            thread.reserve(pages, tracee, stop)?;
        }
        if let Some(hold) = &mut thread.hold {
            return hold.advance(tracee, stop);
        }
        if thread.undo_interruption(&self.table, tracee, stop)? {
            return Ok(());
        }
        let signal = match stop {
            Stop::Signal(signal) => signal,
            _ => 0,
        };
        // No thread leaves the tracer alive in any other way.
        let is_reserving = thread.is_reserving();
        if thread.is_wanted && (self.pages.is_none() || thread.is_closed()) {
            threads.remove(&number);
            return tracee.detach(signal);
        } else if thread.is_wanted && !is_reserving {
            // Only at these stops is the thread in no call, with no signal to deliver.
            if matches!(stop, Stop::Interrupt | Stop::Group) {
                let call_site = thread.call_site;
                let held = Held::at_entry(self, threads, number, tracee.registers()?)?;
                let spawned = self.spawn(move |_| held.close_and_release(call_site));
                return spawned.inspect_err(|_| tracee.kill());
            }
            tracee.interrupt()?;
        }
        let sees_every_call = self.tracer.sees_every_call();
        let is_call = match stop {
            Stop::Group => return tracee.listen(),
            Stop::Seccomp => !sees_every_call,
            Stop::Syscall => sees_every_call && tracee.is_entering_call()?,
            _ => false,
        };
        if is_call {
            let registers = tracee.registers()?;
            let (call, args) = registers.call();
            if let Some(trapped) = self.table.trapped(call as i32, &args) {
                let held = Held::at_entry(self, threads, number, registers)?;
                let stopped = Caller {
                    interceptor: Arc::clone(self),
                    thread: number,
                    number: trapped.call,
                    trapped,
                    args,
                    instruction: registers.instruction(),
                    is_debugged: false.into(),
                    wait: Wait::Held(Box::new(held)).into(),
                };
                return calls.send(stopped).or(Err(Errno::SRCH));
            } else if stop == Stop::Seccomp {
                // A filter of the program's own asks for a tracer, and it has none.
                tracee.set_registers(&registers.skipping().returning((-libc::ENOSYS).into()))?;
            }
        }
        tracee.resume(sees_every_call || is_reserving, signal)
    }
}
