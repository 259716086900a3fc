//! The person's terminal, and the pty that stands in for it before the program.
//!
//! The pty is in `EXTPROC` mode and the terminal mirrors its settings, so the terminal still does
//! the echoing, the line editing and the signals.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::OpenptFlags;
use rustix::termios::{
    self, InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector, SpecialCodeIndex,
    Termios,
};

use crate::util::lock;

/// How soon a change of the pty's settings or the window's size is noticed.
const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};
/// How long keys and the terminal's reports, meant for the program, may take to arrive.
const SETTLING: Duration = Duration::from_millis(150);
const CHUNK: usize = 4096;
/// More than a pty holds.
const MOST_CHUNKS: usize = 32;

pub(super) struct Terminal {
    screen: File,
    /// The same terminal, which does not block.
    keys: OwnedFd,
    original: Termios,
    master: OwnedFd,
    pty: OwnedFd,
    /// Held to use the terminal. True while its settings are not the original ones.
    turn: Mutex<bool>,
    /// Whether the program can read the pty. Until then keys are left to others, such as a pager.
    is_lent: AtomicBool,
    has_ended: AtomicBool,
}

/// An open question, during which only ancho uses the terminal.
pub(super) struct Question<'a> {
    terminal: &'a Terminal,
    before: Termios,
    _turn: MutexGuard<'a, bool>,
}

/// Waits a tick at most for `events` on any of `fds`.
pub(super) fn wait(fds: &[BorrowedFd<'_>], events: PollFlags) -> bool {
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, events)).collect();
    rustix::event::poll(&mut fds, Some(&TICK)).is_ok_and(|ready| ready > 0)
}

fn are_alike(one: &Termios, other: &Termios) -> bool {
    let essence = |modes: &Termios| {
        let timing = [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME];
        let timing = timing.map(|index| modes.special_codes[index]);
        let flags = (modes.input_modes, modes.output_modes, modes.local_modes);
        (flags, timing)
    };
    essence(one) == essence(other)
}

impl Terminal {
    /// Opens the controlling terminal or, without one, the terminal on standard input.
    pub(super) fn open() -> io::Result<Terminal> {
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let screen = rustix::fs::open("/dev/tty", flags, Mode::empty())
            .or_else(|_| rustix::fs::open(termios::ttyname(io::stdin(), [])?, flags, Mode::empty()))
            .map_err(|_| io::Error::other("there is none"))?;
        let again = format!("/proc/self/fd/{}", screen.as_raw_fd());
        let keys = rustix::fs::open(again, flags | OFlags::NONBLOCK, Mode::empty())?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = rustix::pty::openpt(flags)?;
        rustix::pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let pty = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        let original = termios::tcgetattr(&screen)?;
        let mut modes = original.clone();
        modes.local_modes |= LocalModes::EXTPROC;
        termios::tcsetattr(&pty, OptionalActions::Now, &modes)?;
        termios::tcsetwinsize(&pty, termios::tcgetwinsize(&screen)?)?;
        Ok(Terminal {
            screen: screen.into(),
            keys,
            original,
            master,
            pty,
            turn: Mutex::new(false),
            is_lent: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
        })
    }

    /// Whether `fd` is the person's terminal.
    pub(super) fn is(&self, fd: BorrowedFd<'_>) -> bool {
        let device = |fd| rustix::fs::fstat(fd).map(|stat| stat.st_rdev);
        termios::isatty(fd)
            && (termios::tcgetsid(fd).is_ok() || device(fd) == device(self.screen.as_fd()))
    }

    /// The pty, for the program to write to.
    pub(super) fn pty(&self) -> BorrowedFd<'_> {
        self.pty.as_fd()
    }

    /// The pty, for the program to read as well.
    pub(super) fn lend(&self) -> BorrowedFd<'_> {
        self.is_lent.store(true, SeqCst);
        self.pty()
    }

    /// Waits until no question is open, and keeps one from being opened.
    pub(super) fn turn(&self) -> MutexGuard<'_, bool> {
        lock(&self.turn)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    /// Withdraws any question, and lets [`Terminal::carry`] return.
    pub(super) fn end(&self) {
        self.has_ended.store(true, SeqCst);
    }

    fn is_in_foreground(&self) -> bool {
        let group = termios::tcgetpgrp(&self.screen);
        group.map_or(true, |group| group == rustix::process::getpgrp())
    }

    fn set_modes(&self, modes: &Termios) {
        let _ = termios::tcsetattr(&self.screen, OptionalActions::Now, modes);
    }

    /// Carries bytes and settings between the terminal and the pty until the run has ended.
    pub(super) fn carry(&self) {
        let mut is_connected = true;
        while !self.has_ended() {
            // One line at a time, so that an end of file reaches the program alone.
            let takes_keys = is_connected
                && self.is_lent.load(SeqCst)
                && self.is_in_foreground()
                && rustix::io::ioctl_fionread(&self.pty) == Ok(0);
            let sources = [self.master.as_fd(), self.keys.as_fd()];
            wait(&sources[..1 + usize::from(takes_keys)], PollFlags::IN);
            let mut is_changed = self.turn();
            self.mirror(&mut is_changed);
            self.carry_output();
            if takes_keys {
                is_connected = self.carry_keys();
            }
        }
        let is_changed = self.turn();
        self.drain();
        if *is_changed && self.is_in_foreground() {
            self.set_modes(&self.original);
        }
    }

    fn mirror(&self, is_changed: &mut bool) {
        if let Ok(size) = termios::tcgetwinsize(&self.screen)
            && termios::tcgetwinsize(&self.pty) != Ok(size)
            && termios::tcsetwinsize(&self.pty, size).is_ok()
        {
            // The terminal's own signal came while the pty still had the old size.
            let _ = rustix::process::kill_process(rustix::process::getpid(), Signal::WINCH);
        }
        let Ok(mut wanted) = termios::tcgetattr(&self.pty) else {
            return;
        };
        if !wanted.local_modes.contains(LocalModes::EXTPROC) {
            wanted.local_modes |= LocalModes::EXTPROC;
            let _ = termios::tcsetattr(&self.pty, OptionalActions::Now, &wanted);
        }
        wanted.local_modes -= LocalModes::EXTPROC;
        wanted.control_modes = self.original.control_modes;
        let is_original = are_alike(&wanted, &self.original);
        if (*is_changed || !is_original) && self.is_in_foreground() {
            if termios::tcgetattr(&self.screen).is_ok_and(|now| !are_alike(&now, &wanted)) {
                self.set_modes(&wanted);
            }
            *is_changed = !is_original;
        }
    }

    /// Shows some of the program's output, and says whether there was any.
    fn carry_output(&self) -> bool {
        let mut buffer = [0; CHUNK];
        let Ok(length @ 1..) = rustix::io::read(&self.master, &mut buffer) else {
            return false;
        };
        // The pty has put a carriage return before each line feed, and the terminal will again.
        let adds_returns = termios::tcgetattr(&self.screen).is_ok_and(|modes| {
            (modes.output_modes).contains(OutputModes::OPOST | OutputModes::ONLCR)
        });
        let output = &buffer[..length];
        let is_kept = |at: &usize| !(adds_returns && output[*at..].starts_with(b"\r\n"));
        let kept: Vec<u8> = (0..length).filter(is_kept).map(|at| output[at]).collect();
        let _ = (&self.screen).write_all(&kept);
        true
    }

    fn drain(&self) {
        let _ = (0..MOST_CHUNKS).all(|_| self.carry_output());
    }

    /// Passes on what has been typed, and says whether the terminal is still there.
    fn carry_keys(&self) -> bool {
        let mut buffer = [0; CHUNK];
        let Ok(modes) = termios::tcgetattr(&self.keys) else {
            return false;
        };
        let typed = match rustix::io::read(&self.keys, &mut buffer) {
            Ok(0) if modes.local_modes.contains(LocalModes::ICANON) => {
                &[modes.special_codes[SpecialCodeIndex::VEOF]]
            }
            length => &buffer[..length.unwrap_or(0)],
        };
        if !typed.is_empty() && rustix::io::write(&self.master, typed).is_ok() {
            // Polling makes the kernel deliver it, so that it counts as unread.
            let mut pty = [PollFd::new(&self.pty, PollFlags::IN)];
            let _ = rustix::event::poll(&mut pty, Some(&Timespec::default()));
        }
        true
    }

    /// Takes the terminal from the program, shows `opening`, and drops all that was typed before.
    pub(super) fn open_question(&self, opening: &str) -> Option<Question<'_>> {
        while !self.is_in_foreground() && !self.has_ended() {
            wait(&[], PollFlags::IN);
        }
        let turn = Some(self.turn()).filter(|_| !self.has_ended())?;
        self.drain();
        let question = Question {
            terminal: self,
            before: termios::tcgetattr(&self.screen).ok()?,
            _turn: turn,
        };
        let mut modes = self.original.clone();
        modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        modes.input_modes |= InputModes::ICRNL;
        modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        self.set_modes(&modes);
        question.show(opening);
        std::thread::sleep(SETTLING);
        termios::tcflush(&self.keys, QueueSelector::IFlush).ok()?;
        Some(question)
    }
}

impl Question<'_> {
    pub(super) fn show(&self, text: &str) {
        let _ = (&self.terminal.screen).write_all(text.as_bytes());
    }

    /// The next line that is typed, unless the input or the run ends first, or `is_moot` holds.
    pub(super) fn read_line(&self, is_moot: impl Fn() -> bool) -> Option<Vec<u8>> {
        let terminal = self.terminal;
        let mut buffer = [0; CHUNK];
        while !terminal.has_ended() && !is_moot() {
            if !terminal.is_in_foreground() {
                wait(&[], PollFlags::IN);
            } else if wait(&[terminal.keys.as_fd()], PollFlags::IN) {
                match rustix::io::read(&terminal.keys, &mut buffer) {
                    Err(rustix::io::Errno::AGAIN) => {}
                    Ok(length @ 1..) => return Some(buffer[..length].to_vec()),
                    _ => break,
                }
            }
        }
        self.show("\n");
        None
    }
}

impl Drop for Question<'_> {
    fn drop(&mut self) {
        self.terminal.set_modes(&self.before);
    }
}
