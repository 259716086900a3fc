//! Standing in for the program before a shell: signals, job control and the terminal.
//!
//! The program stays in ancho's process group, so the terminal signals both, and a pipeline
//! works as it would without ancho. Only a signal for ancho alone has to be passed on.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use ancho_agent::Family;
use ancho_sys::launch::{self, Witness};
use ancho_sys::signal::{self, Received, Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitId, WaitIdOptions};

use crate::{Child, Error, Report};

pub(crate) const PASSED_ON: [Signal; 12] = [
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
/// A program that ends sooner than this, with no signal or stop, is spared the cost of a witness,
/// and of any thread that it has no use for.
const WITNESS_DELAY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 5_000_000,
};

pub(crate) struct Foreground {
    original_mask: SignalSet,
    signals: SignalQueue,
    witness: Option<Witness>,
    terminal: Option<OwnedFd>,
    /// Children that this process had before, by way of `exec`.
    strangers: Vec<Pid>,
    /// Whether Ctrl-C has been typed.
    interrupted: bool,
}

/// What one wait has found.
struct Events {
    has_ended: bool,
    has_news: bool,
    is_signalled: bool,
    is_late: bool,
    wants_threads: bool,
    has_hung_up: bool,
}

impl Foreground {
    pub(crate) fn take() -> Result<Foreground, Error> {
        let cannot = |errno| Error::cannot("take over this process's signals", errno);
        let own = rustix::process::getpid();
        // Should the keeper be killed, the sandbox falls to this process, which ends it.
        rustix::process::set_child_subreaper(Some(own)).map_err(cannot)?;
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let children =
            rustix::process::waitid(WaitId::All, peek).map(|_| Family::children(own.as_raw_pid()));
        let passed_on = SignalSet::of(&PASSED_ON);
        let terminal = rustix::fs::open(
            "/dev/tty",
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        );
        Ok(Foreground {
            original_mask: passed_on.block(),
            signals: SignalQueue::open(passed_on).map_err(cannot)?,
            witness: None,
            interrupted: false,
            terminal: terminal.ok(),
            strangers: children
                .unwrap_or_default()
                .into_iter()
                .filter_map(Pid::from_raw)
                .collect(),
        })
    }

    pub(crate) fn original_mask(&self) -> SignalSet {
        self.original_mask
    }

    /// Attends the program until it has ended.
    pub(crate) fn attend(mut self, mut child: Child) -> Result<Report, Error> {
        let (mut delay, mut has_hung_up) = (Some(WITNESS_DELAY), false);
        loop {
            let events = self.next_events(&child, has_hung_up, delay);
            if events.has_ended {
                break;
            }
            has_hung_up |= events.has_hung_up;
            let stop = events
                .has_news
                .then(|| child.launched.take_stop())
                .flatten();
            let lasts = events.is_late || events.is_signalled || stop.is_some();
            if lasts || events.wants_threads {
                child.start_threads()?;
            }
            // Before stopping above all, since a shell continues the whole group.
            if lasts && delay.take().is_some() {
                self.witness = Witness::start().ok();
                child.publish();
            }
            if events.is_signalled {
                self.pass_on(&child);
            }
            if let Some(signal) = stop {
                self.stop_too(signal, child.time_left());
            }
        }
        self.witness = None;
        // With the keeper reaped there is as a rule no child left, and nothing to look for.
        let _ = child.launched.wait();
        self.strangers.extend(child.janitors());
        launch::sweep(&self.strangers);
        self.take_signals();
        let interrupted = self.interrupted;
        drop(self);
        child.finish().map(|report| Report {
            interrupted,
            ..report
        })
    }

    /// A pipe that has hung up would end every wait. As a rule the program has then ended, and if
    /// it has not, its threads start with the end of `delay`.
    fn next_events(&self, child: &Child, has_hung_up: bool, delay: Option<Timespec>) -> Events {
        let launched = &child.launched;
        let own = [launched.ended(), launched.news(), self.signals.as_fd()];
        let all = own
            .into_iter()
            .chain(child.unattended().filter(|_| !has_hung_up));
        let mut ready: Vec<_> = all
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN))
            .collect();
        let count = rustix::event::poll(&mut ready, delay.as_ref());
        let is_ready = |index: usize| !ready[index].revents().is_empty();
        let unattended = ready[own.len()..].iter().map(PollFd::revents);
        let unattended: PollFlags = unattended.collect();
        Events {
            has_ended: is_ready(0),
            has_news: is_ready(1),
            is_signalled: is_ready(2),
            is_late: count == Ok(0),
            wants_threads: unattended.contains(PollFlags::IN),
            has_hung_up: !(unattended - PollFlags::IN).is_empty(),
        }
    }

    fn take_signals(&mut self) -> Vec<Received> {
        let received: Vec<Received> = std::iter::from_fn(|| self.signals.take()).collect();
        let is_typed = |one: &Received| one.signal == Signal::INT && one.from_kernel;
        self.interrupted |= received.iter().any(is_typed);
        received
    }

    /// Passes on each pending signal that the program has not had too.
    fn pass_on(&mut self, child: &Child) {
        let received = self.take_signals();
        let keeper = child.launched.keeper().as_raw_pid();
        let program = Family::children(keeper)
            .first()
            .copied()
            .and_then(Pid::from_raw);
        let shares_group = program.is_some_and(|program| {
            rustix::process::getpgid(Some(program)) == Ok(rustix::process::getpgrp())
        });
        for Received {
            signal,
            from_kernel,
        } in received
        {
            let witnessed = self
                .witness
                .as_ref()
                .is_some_and(|witness| witness.saw(signal));
            // The terminal signals the whole group, but for a hang-up, which is the leader's alone.
            let is_typed = from_kernel && ![Signal::HUP, Signal::CONT].contains(&signal);
            if !(shares_group && (witnessed || is_typed)) {
                child.launched.signal(signal);
            }
        }
    }

    /// Stops as the program has, so that the shell sees the job stop. Without a terminal nobody
    /// would continue it, and a program must not be able to stall whatever waits for ancho.
    fn stop_too(&self, signal: Signal, time_left: Option<Duration>) {
        if self.terminal.is_some() {
            let _ = signal::stop_self(signal, time_left);
        }
    }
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
