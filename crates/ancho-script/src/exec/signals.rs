//! Lets a script's programs shut down on `SIGINT`, `SIGTERM` or `SIGHUP`.
//!
//! If this process died of the signal at once, its sandboxes would be killed with it. So it blocks
//! the signal, sees that each program gets it once, and dies of it when the last has ended.

use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ancho_foreground::Witness;
use ancho_sandbox::{Command, Error, Report};
use ancho_sys::signal::{self, Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid};

use crate::fault::{Fault, Result, describe};
use crate::object::{duplicate, lock};

const ENDING: [Signal; 3] = [Signal::HUP, Signal::INT, Signal::TERM];

/// The blocked signals, once [`take_over`] has been called.
static QUEUE: OnceLock<SignalQueue> = OnceLock::new();
static STATE: Mutex<State> = Mutex::new(State {
    ending: None,
    running: 0,
    programs: Vec::new(),
    witness: None,
});

struct State {
    /// The first signal that came.
    ending: Option<Signal>,
    /// How many [`Running`]s there are.
    running: usize,
    /// The number and the pidfd of each program that is being waited for.
    programs: Vec<Weak<(Pid, File)>>,
    /// Started with the first program.
    witness: Option<Witness>,
}

/// Keeps this process alive through a signal, from before a program starts until its output is out.
pub struct Running(());

/// Blocks the signals and starts a thread that takes them. Call it from the only thread.
pub fn take_over() -> Result<()> {
    // One that is ignored, as under `nohup`, stays so.
    let signals = SignalSet(SignalSet::of(&ENDING).0 & !signal::ignored_for_children().0);
    let queue = SignalQueue::open(signals)?;
    let queue = QUEUE.get_or_init(|| queue);
    signals.block();
    std::thread::Builder::new().spawn(move || {
        loop {
            _ = poll(&mut [PollFd::new(queue, PollFlags::IN)], None);
            lock(&STATE).take_signals();
        }
    })?;
    Ok(())
}

impl State {
    /// Passes on the pending signals, and dies if there is no program left to wait for.
    fn take_signals(&mut self) {
        let pending = QUEUE.get().map(SignalQueue::take_all).unwrap_or_default();
        if !pending.is_empty()
            && let Some(witness) = &mut self.witness
        {
            witness.ask();
        }
        for received in pending {
            let is_ctrl_c = received.signal == Signal::INT && received.from_kernel;
            if is_ctrl_c && self.ending.is_some() {
                die_of(Signal::INT);
            }
            self.ending.get_or_insert(received.signal);
            let reached_group = self.witness.as_mut().is_some_and(|it| it.saw(received));
            for program in self.programs.iter().filter_map(Weak::upgrade) {
                let (pid, pidfd) = &*program;
                let shares_group = process::getpgid(Some(*pid)) == Ok(process::getpgrp());
                if !(reached_group && shares_group) {
                    _ = process::pidfd_send_signal(pidfd, received.signal);
                }
            }
        }
        if let (Some(signal), 0) = (self.ending, self.running) {
            die_of(signal);
        }
    }

    /// Unwinds the calling thread's part of the script, if a signal has come.
    fn go_on(&mut self) -> Result<()> {
        // A program may have died of a signal that the thread of `take_over` has not yet seen.
        self.take_signals();
        match self.ending {
            Some(signal) => Err(Fault::Exit(128 + signal.as_raw() as u8)),
            None => Ok(()),
        }
    }
}

impl Running {
    pub fn start() -> Result<Running> {
        let mut state = lock(&STATE);
        state.go_on()?;
        if QUEUE.get().is_some() && state.witness.is_none() {
            let cannot = |errno| Fault::new(format!("cannot start a process: {}", describe(errno)));
            state.witness = Some(Witness::start(SignalSet::of(&ENDING)).map_err(cannot)?);
        }
        state.running += 1;
        Ok(Running(()))
    }

    /// Fails if the script must not go on after this program.
    pub fn end(self) -> Result<()> {
        drop(self);
        lock(&STATE).go_on()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut state = lock(&STATE);
        state.running -= 1;
        state.take_signals();
    }
}

/// Runs `command`, whose program gets the signals meanwhile.
pub fn run(command: Command) -> std::result::Result<Report, Error> {
    let mut registered = None;
    let child = command.spawn_with(|job| {
        let mut state = lock(&STATE);
        state.take_signals();
        if let Some(signal) = state.ending {
            // It came while the sandbox was being made.
            job.signal(signal);
        }
        registered = Some(duplicate(job.pidfd).map(|pidfd| Arc::new((job.pid, pidfd))));
        if let Some(Ok(program)) = &registered {
            state.programs.retain(|program| program.strong_count() > 0);
            state.programs.push(Arc::downgrade(program));
        }
    })?;
    if let Some(Err(_)) = registered {
        return Err(Error::refused(
            "too many descriptors are open to run a program",
        ));
    }
    child.wait()
}

/// Ends this process so that its shell sees the signal, and stops a loop too.
fn die_of(signal: Signal) -> ! {
    SignalSet::default().set_mask();
    _ = process::kill_process(process::getpid(), signal);
    // Process 1 of a container is not killed by its own signals.
    std::process::exit(128 + signal.as_raw())
}
