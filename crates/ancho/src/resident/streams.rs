//! Standing between a command and the standard streams of `ancho exec`.
//!
//! The sandbox's plan was made before these were known. So the command gets new pipes and a pty of
//! its own, and nothing that it leaves running holds the caller's files or terminal.

use std::os::fd::{BorrowedFd, OwnedFd};

use ancho_serve::pumps::{self, Pump};
use ancho_serve::{Process, Stream, Terminal};
use ancho_sys::Errno;
use rustix::fs::{FileType, Stat};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{self, OptionalActions, Termios};

/// What the command gets for each of ancho's streams.
pub(super) struct Streams {
    pub(super) kinds: [Stream; 3],
    pub(super) terminal: Option<Terminal>,
    /// The stream that shows what the pty is written.
    screen: usize,
}

pub(super) struct Connected {
    pub(super) input: Option<Box<dyn Pump>>,
    pub(super) outputs: Vec<Box<dyn Pump>>,
    pub(super) console: Option<Console>,
}

/// The caller's terminal, while a pty stands in for it. Dropping this restores its settings.
pub(super) struct Console {
    screen: BorrowedFd<'static>,
    master: OwnedFd,
    /// Its settings, if it has been made raw.
    original: Option<Termios>,
}

fn standard() -> [BorrowedFd<'static>; 3] {
    [stdin(), stdout(), stderr()]
}

fn is_device(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_char_device()
}

/// Whether reading the terminal `fd` would not stop this process.
fn is_in_foreground(fd: BorrowedFd<'_>) -> bool {
    termios::tcgetpgrp(fd).map_or(true, |group| group == rustix::process::getpgrp())
}

impl Streams {
    pub(super) fn survey() -> Streams {
        // `FD_CLOEXEC` marks a stream that was closed at the start.
        let is_open = |fd| rustix::io::fcntl_getfd(fd).is_ok_and(|flags| flags.is_empty());
        let stats = standard().map(|fd| rustix::fs::fstat(fd).ok().filter(|_| is_open(fd)));
        let mut kinds = [0, 1, 2].map(|number| match &stats[number] {
            None => Stream::Closed,
            Some(stat) if is_device(stat) && stat.st_rdev == rustix::fs::makedev(1, 3) => {
                Stream::Null
            }
            Some(stat) if is_device(stat) && termios::isatty(standard()[number]) => {
                Stream::Terminal
            }
            Some(_) => Stream::Pipe,
        });
        let [_, output, errors] = stats.map(|stat| stat.map(|it| (it.st_dev, it.st_ino)));
        match kinds {
            // One pipe keeps the two in order.
            [_, Stream::Pipe, Stream::Pipe] if output == errors => kinds[2] = Stream::Output,
            [_, Stream::Terminal, Stream::Terminal] if output != errors => kinds[2] = Stream::Pipe,
            _ => {}
        }
        // The terminal is made raw only if no other program of a pipeline can be using it.
        if kinds[0] == Stream::Terminal && !is_in_foreground(stdin()) {
            kinds[0] = Stream::Null;
        } else if kinds[0] == Stream::Terminal && kinds[1] != Stream::Terminal {
            kinds[0] = Stream::Pipe;
        }
        let screen = if kinds[1] == Stream::Terminal { 1 } else { 2 };
        let terminal = (kinds[screen] == Stream::Terminal).then(|| {
            let size = termios::tcgetwinsize(standard()[screen]).ok();
            Terminal {
                rows: size.map_or(0, |size| size.ws_row),
                columns: size.map_or(0, |size| size.ws_col),
                processes_output: kinds[0] == Stream::Terminal,
            }
        });
        Streams {
            kinds,
            terminal,
            screen,
        }
    }

    pub(super) fn connect(&self, process: &mut Process<'_>) -> Result<Connected, Errno> {
        let copy = |fd| rustix::io::fcntl_dupfd_cloexec(fd, 3);
        let mut connected = Connected {
            input: None,
            outputs: Vec::new(),
            console: None,
        };
        let [input, outputs @ ..] = std::mem::take(&mut process.pipes);
        if let Some(pipe) = input {
            connected.input = Some(pumps::input(copy(stdin())?, pipe)?);
        }
        for (pipe, stream) in outputs.into_iter().zip([stdout(), stderr()]) {
            if let Some(pipe) = pipe {
                connected.outputs.push(pumps::output(pipe, copy(stream)?)?);
            }
        }
        let Some(master) = process.terminal.take() else {
            return Ok(connected);
        };
        let again = || rustix::io::fcntl_dupfd_cloexec(&master, 3);
        let screen = standard()[self.screen];
        connected
            .outputs
            .push(pumps::output(again()?, copy(screen)?)?);
        let mut original = None;
        if self.kinds[0] == Stream::Terminal {
            connected.input = Some(pumps::input(copy(stdin())?, again()?)?);
            let mut raw = original.insert(termios::tcgetattr(stdin())?).clone();
            raw.make_raw();
            termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        }
        connected.console = Some(Console {
            screen,
            master,
            original,
        });
        Ok(connected)
    }
}

impl Console {
    /// Gives the pty the terminal's size.
    pub(super) fn resize(&self) {
        let _ = termios::tcgetwinsize(self.screen)
            .and_then(|size| termios::tcsetwinsize(&self.master, size));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some(original) = &self.original {
            let _ = termios::tcsetattr(stdin(), OptionalActions::Now, original);
        }
    }
}
