//! Standing in for the program before a shell: signals, job control and the terminal.
//!
//! The program stays in ancho's process group, so the terminal signals both, and a pipeline
//! works as it would without ancho. Only a signal for ancho alone has to be passed on.

use std::os::fd::{AsFd, OwnedFd};

use ancho_agent::Family;
use ancho_sys::signal::{self, Received, Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;

use crate::keeper::{self, Witness};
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

pub(crate) struct Foreground {
    original_mask: SignalSet,
    signals: SignalQueue,
    witness: Witness,
    terminal: Option<OwnedFd>,
    /// Children that this process had before, by way of `exec`.
    strangers: Vec<Pid>,
    /// Whether Ctrl-C has been typed.
    interrupted: bool,
}

impl Foreground {
    pub(crate) fn take() -> Result<Foreground, Error> {
        let cannot = |errno| Error::cannot("take over this process's signals", errno);
        let own = rustix::process::getpid();
        // Should the keeper be killed, the sandbox falls to this process, which ends it.
        rustix::process::set_child_subreaper(Some(own)).map_err(cannot)?;
        let passed_on = SignalSet::of(&PASSED_ON);
        let terminal = rustix::fs::open(
            "/dev/tty",
            OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        );
        let signals = SignalQueue::open(passed_on).map_err(cannot)?;
        let strangers = keeper::children();
        let witness = Witness::start(passed_on);
        Ok(Foreground {
            witness: witness.map_err(|errno| Error::cannot("start a process", errno))?,
            original_mask: passed_on.block(),
            signals,
            interrupted: false,
            terminal: terminal.ok(),
            strangers,
        })
    }

    pub(crate) fn original_mask(&self) -> SignalSet {
        self.original_mask
    }

    /// Releases a program that is held, and attends it until it has ended.
    pub(crate) fn attend(mut self, mut child: Child) -> Result<Report, Error> {
        // The program may have been born after any of these. It still blocks them, so one that it
        // has had already is not doubled.
        for (signal, _) in self.take_signals() {
            child.keeper.signal(signal);
        }
        child.release();
        loop {
            let mut ready = [
                child.keeper.ended(),
                child.keeper.stops(),
                self.signals.as_fd(),
            ]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::event::poll(&mut ready, None);
            let [has_ended, has_stopped, is_signalled] = ready.map(|fd| !fd.revents().is_empty());
            if has_ended {
                break;
            }
            if is_signalled {
                self.pass_on(&child);
            }
            // The shell must see the job stop. Without a terminal nobody would continue it, and a
            // program must not be able to stall whatever waits for ancho.
            if has_stopped
                && let Some(signal) = child.keeper.take_stop()
                && self.terminal.is_some()
            {
                let _ = signal::stop_self(signal, child.time_left());
            }
        }
        if child.keeper.wait().is_err() {
            self.strangers.extend(child.janitors());
            keeper::sweep(&self.strangers);
        }
        let interrupted = self.interrupted || self.signals.take_all().into_iter().any(is_ctrl_c);
        drop(self);
        let report = child.wait()?;
        Ok(Report {
            interrupted,
            ..report
        })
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
    fn pass_on(&mut self, child: &Child) {
        let program = Family::children(child.keeper.pid().as_raw_pid());
        let program = program.first().copied().and_then(Pid::from_raw);
        let shares_group = program.is_some_and(|program| {
            rustix::process::getpgid(Some(program)) == Ok(rustix::process::getpgrp())
        });
        for (signal, reached_group) in self.take_signals() {
            if !(reached_group && shares_group) {
                child.keeper.signal(signal);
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
