//! Standing in for a sandboxed program before a shell: signals, job control and the terminal.
//!
//! The program stays in ancho's process group, so the terminal signals both, and a pipeline
//! works as it would without ancho. Only a signal for ancho alone has to be passed on.
//!
//! This crate is internal, and any of it may change in any release. Use `ancho-sandbox`.

mod witness;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use ancho_errors::Error;
use ancho_sys::signal::{self, Received, Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;

pub use crate::witness::Witness;

/// The signals that go to the program when they are sent to ancho.
pub const PASSED_ON: [Signal; 12] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
    Signal::TSTP,
    Signal::TTIN,
    Signal::TTOU,
    Signal::CONT,
];

/// The program that is stood in for.
#[derive(Clone, Copy, Debug)]
pub struct Job<'a> {
    /// Its process number.
    pub pid: Pid,
    /// Its pidfd.
    pub pidfd: BorrowedFd<'a>,
    /// Readable once the run has ended.
    pub ended: BorrowedFd<'a>,
    /// A pipe that gets the number of each signal that stops it.
    pub stops: BorrowedFd<'a>,
    /// When its time runs out.
    pub deadline: Option<Instant>,
}

impl Job<'_> {
    /// Signals the program, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        let _ = rustix::process::pidfd_send_signal(self.pidfd, signal);
    }

    /// The signal that has last stopped the program since this was last asked.
    fn take_stop(&self) -> Option<Signal> {
        let mut signals = [0; 256];
        let count = rustix::io::read(self.stops, &mut signals).ok()?;
        Signal::from_named_raw((*signals[..count].last()?).into())
    }
}

/// Whoever gives work to the server of a sandbox that stays up. The server's input is a socket, on
/// which it must be sent no descriptor but that of a new pipe or socket pair.
pub trait Resident: std::fmt::Debug + Send + Sync {
    /// The server, `job`, is confined by `engine` and about to execute. Threads that start here
    /// block the signals that are [`PASSED_ON`]. An error ends the run.
    fn confined(self: Arc<Self>, job: Job<'_>, engine: &str) -> Result<(), Error>;
}

/// A hold on this process's signals. Dropping it gives them back.
#[derive(Debug)]
pub struct Foreground {
    original_mask: SignalSet,
    signals: SignalQueue,
    witness: Witness,
    terminal: Option<OwnedFd>,
    /// Whether Ctrl-C has been typed.
    interrupted: bool,
}

impl Foreground {
    /// Blocks `SIGCHLD` and the signals that are [`PASSED_ON`]. Call it from the only thread.
    pub fn take() -> Result<Foreground, Error> {
        let passed_on = SignalSet::of(&PASSED_ON);
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let terminal = rustix::fs::open("/dev/tty", flags, Mode::empty());
        let signals = SignalQueue::open(passed_on)
            .map_err(|errno| Error::cannot("take over this process's signals", errno))?;
        let witness = Witness::start(passed_on);
        // Each ptrace stop raises `SIGCHLD`, which would wake this thread for nothing.
        let blocked = SignalSet(passed_on.0 | SignalSet::of(&[Signal::CHILD]).0);
        Ok(Foreground {
            witness: witness.map_err(|errno| Error::cannot("start a process", errno))?,
            original_mask: blocked.block(),
            signals,
            interrupted: false,
            terminal: terminal.ok(),
        })
    }

    /// The signals that were blocked before.
    pub fn original_mask(&self) -> SignalSet {
        self.original_mask
    }

    /// Sends every pending signal to a program that is held, and may have been born after them. It
    /// still blocks them, so one that it has had already is not doubled.
    pub fn catch_up(&mut self, job: Job<'_>) {
        for (signal, _) in self.take_signals() {
            job.signal(signal);
        }
    }

    /// Passes signals on, and stops when the program does, until the run has ended.
    pub fn attend(&mut self, job: Job<'_>) {
        loop {
            let mut ready = [job.ended, job.stops, self.signals.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::event::poll(&mut ready, None);
            let [has_ended, has_stopped, is_signalled] = ready.map(|fd| !fd.revents().is_empty());
            if has_ended {
                return;
            }
            if is_signalled {
                self.pass_on(job);
            }
            // The shell must see the job stop. Without a terminal nobody would continue it, and a
            // program must not be able to stall whatever waits for ancho.
            if has_stopped
                && let Some(signal) = job.take_stop()
                && self.terminal.is_some()
            {
                let left = job
                    .deadline
                    .map(|it| it.saturating_duration_since(Instant::now()));
                let _ = signal::stop_self(signal, left);
            }
        }
    }

    /// Gives the signals back, and says whether Ctrl-C was typed meanwhile.
    pub fn finish(self) -> bool {
        self.interrupted || self.signals.take_all().into_iter().any(is_ctrl_c)
    }

    /// Takes the pending signals, each with whether it was sent to the whole process group.
    fn take_signals(&mut self) -> Vec<(Signal, bool)> {
        let received = self.signals.take_all();
        self.interrupted |= received.iter().copied().any(is_ctrl_c);
        self.witness.ask();
        let with_reach = |one: Received| (one.signal, self.witness.saw(one));
        received.into_iter().map(with_reach).collect()
    }

    /// Passes on each pending signal that the program has not had too.
    fn pass_on(&mut self, job: Job<'_>) {
        let group = rustix::process::getpgid(Some(job.pid));
        let shares_group = group == Ok(rustix::process::getpgrp());
        for (signal, reached_group) in self.take_signals() {
            if reached_group && group == Ok(job.pid) {
                // A shell that cannot take the terminal leads a group of its own all the same, and
                // leaves Ctrl-C to the child that it waits for there.
                let _ = rustix::process::kill_process_group(job.pid, signal);
            } else if !(reached_group && shares_group) {
                job.signal(signal);
            }
        }
    }
}

fn is_ctrl_c(received: Received) -> bool {
    received.signal == Signal::INT && received.from_kernel
}

impl Drop for Foreground {
    fn drop(&mut self) {
        // A shell in the sandbox may have left the terminal to a group that is now empty.
        if let Some(terminal) = &self.terminal
            && rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| {
                rustix::process::test_kill_process_group(group) == Err(ancho_sys::Errno::SRCH)
            })
        {
            let _ = rustix::termios::tcsetpgrp(terminal, rustix::process::getpgrp());
        }
        // These were for the program, which has ended.
        while self.signals.take().is_some() {}
        self.original_mask.set_mask();
    }
}
