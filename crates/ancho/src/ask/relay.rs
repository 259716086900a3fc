//! Standing between the program and each of its descriptors that may lead to the terminal.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ancho_policy::{Pattern, Policy};
use ancho_sandbox::{Command, Report, Verdict};
use ancho_sys::Errno;
use ancho_sys::signal::SignalSet;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::ioctl_fionread;
use rustix::pipe::{PIPE_BUF, SpliceFlags, splice};
use rustix::process::Signal;

use super::terminal::{Terminal, wait};
use crate::util::lock;

/// How long the last output gets, however little of `--timeout` is left.
const GRACE: Duration = Duration::from_millis(250);

pub(super) struct Relay {
    terminal: Arc<Terminal>,
    /// What the program gets in place of each descriptor.
    stand_ins: Mutex<Vec<(RawFd, OwnedFd)>>,
    /// The thread that serves the pty.
    pty_thread: Mutex<Option<JoinHandle<()>>>,
    /// Each pipe's thread says here, as it ends, whether it delivered everything.
    deliveries: Mutex<Vec<Receiver<bool>>>,
    timeout: Option<Duration>,
}

impl Relay {
    pub(super) fn start(policy: &mut Policy) -> io::Result<Relay> {
        // Before any descriptor of ancho's own can be mistaken for one to keep.
        let numbers = (0..3).chain(policy.keep_fds.iter().copied());
        let open: Vec<RawFd> = numbers
            .filter(|number| ancho_sys::file::duplicate_number(*number).is_ok())
            .collect();
        if let Some(missing) = policy.keep_fds.iter().find(|kept| !open.contains(kept)) {
            return Err(io::Error::other(format!(
                "descriptor {missing} is not open"
            )));
        }
        let relay = Relay {
            terminal: Arc::new(Terminal::open()?),
            stand_ins: Mutex::default(),
            pty_thread: Mutex::default(),
            deliveries: Mutex::default(),
            timeout: policy.limits.timeout,
        };
        let mut pipes = Vec::new();
        for number in open {
            let file = File::from(ancho_sys::file::duplicate_number(number)?);
            let stand_in = if relay.terminal.is(file.as_fd()) {
                policy.denials.extend(name_to_deny(&file));
                Some(relay.pty_as(number)?)
            } else if matches!(number, 1 | 2) {
                relay.pipe_to(file, &mut pipes)?
            } else {
                None
            };
            lock(&relay.stand_ins).extend(stand_in.map(|fd| (number, fd)));
        }
        *lock(&relay.pty_thread) = Some(relay.spawn(Terminal::carry)?);
        Ok(relay)
    }

    fn pty_as(&self, number: RawFd) -> io::Result<OwnedFd> {
        match number {
            1 | 2 => self.terminal.pty(),
            _ => self.terminal.lend(),
        }
        .try_clone_to_owned()
    }

    /// A pipe may end on the terminal too, as through `tee`. `made` has those so far, by inode.
    fn pipe_to(&self, file: File, made: &mut Vec<(u64, OwnedFd)>) -> io::Result<Option<OwnedFd>> {
        let found = file.metadata()?;
        if !found.file_type().is_fifo() {
            return Ok(None);
        }
        if let Some((_, writer)) = made.iter().find(|(inode, _)| *inode == found.ino()) {
            return writer.try_clone().map(Some);
        }
        let (reader, writer) = io::pipe()?;
        made.push((found.ino(), writer.try_clone()?.into()));
        let (sender, delivery) = mpsc::channel();
        self.spawn(move |terminal| {
            _ = sender.send(carry_pipe(terminal, reader, &file) == Ok(true))
        })?;
        lock(&self.deliveries).push(delivery);
        Ok(Some(writer.into()))
    }

    /// Starts a thread that takes none of the signals that are meant for the program.
    fn spawn(&self, work: impl FnOnce(&Terminal) + Send + 'static) -> io::Result<JoinHandle<()>> {
        let terminal = Arc::clone(&self.terminal);
        let mask = SignalSet::ALL.set_mask();
        let thread = std::thread::Builder::new().spawn(move || work(&terminal));
        mask.set_mask();
        thread
    }

    pub(super) fn terminal(&self) -> &Terminal {
        &self.terminal
    }

    pub(super) fn attach(&self, command: Command) -> Command {
        let stand_ins = std::mem::take(&mut *lock(&self.stand_ins));
        let give = |command: Command, (number, fd)| command.descriptor(number, fd, None);
        stand_ins.into_iter().fold(command, give)
    }

    /// Waits until the pipes are empty. Without this relay the program would still be writing, so
    /// a run that succeeded times out or dies of `SIGPIPE` instead if its output is not delivered.
    pub(super) fn deliver_output(&self, report: &mut Report) {
        self.terminal.end();
        let end = (self.timeout)
            .map(|timeout| Instant::now() + timeout.saturating_sub(report.wall_time).max(GRACE));
        for delivery in lock(&self.deliveries).drain(..) {
            let left = end.map_or(Duration::MAX, |end| {
                end.saturating_duration_since(Instant::now())
            });
            let wait_status = match delivery.recv_timeout(left) {
                Ok(true) => continue,
                Err(RecvTimeoutError::Timeout) => None,
                _ => Some(Signal::PIPE.as_raw()),
            };
            if report.exit_code == 0 {
                (report.verdict, report.exit_code) = Verdict::of(wait_status);
            }
        }
    }

    /// Shows the last of the pty's output, and restores the terminal's settings.
    pub(super) fn finish(&self) {
        self.terminal.end();
        if let Some(thread) = lock(&self.pty_thread).take() {
            let _ = thread.join();
        }
    }
}

/// No sandbox is shown the host's ptys, but a console could be granted along with `/dev`.
fn name_to_deny(terminal: &File) -> Option<Pattern> {
    let name = rustix::termios::ttyname(terminal, []).ok()?;
    let name = name.into_string().ok()?;
    (!name.starts_with("/dev/pts/") && name != "/dev/tty").then(|| Pattern::literal(name))
}

/// Copies until the run has ended or `to` has no reader, and tells whether all was delivered.
fn carry_pipe(terminal: &Terminal, from: PipeReader, to: &File) -> Result<bool, Errno> {
    loop {
        let had_ended = terminal.has_ended();
        let is_ready = wait(&[from.as_fd()], PollFlags::IN);
        let length = ioctl_fionread(&from)? as usize;
        if length == 0 && (is_ready || had_ended) {
            return Ok(true);
        }
        if has_no_reader(to) {
            break;
        }
        // Room is awaited first, so that a slow reader does not hold up a question.
        if length > 0 && wait(&[to.as_fd()], PollFlags::OUT) {
            let _turn = terminal.turn();
            copy(&from, to, length)?;
        }
    }
    // The program can write until `from` is closed, so what is left is counted afterwards.
    let path = format!("/proc/self/fd/{}", from.as_raw_fd());
    let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let write_end = rustix::fs::open(path, flags, Mode::empty())?;
    drop(from);
    Ok(ioctl_fionread(write_end)? == 0)
}

fn has_no_reader(pipe: &File) -> bool {
    let mut watched = [PollFd::new(pipe, PollFlags::empty())];
    rustix::event::poll(&mut watched, Some(&Timespec::default())) == Ok(1)
}

/// Moves some of the `length` bytes that wait, and splits no write of up to `PIPE_BUF` bytes: the
/// kernel keeps such a write in one buffer of the pipe, and `splice` moves whole buffers.
fn copy(from: &PipeReader, to: &File, length: usize) -> Result<(), Errno> {
    if length > PIPE_BUF {
        return match splice(
            from,
            None,
            to,
            None,
            i32::MAX as usize,
            SpliceFlags::NONBLOCK,
        ) {
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(errno) => Err(errno),
        };
    }
    let mut buffer = [0; PIPE_BUF];
    let length = rustix::io::read(from, &mut buffer[..length])?;
    loop {
        match rustix::io::write(to, &buffer[..length]) {
            Err(Errno::AGAIN) => wait(&[to.as_fd()], PollFlags::OUT),
            written => return written.map(drop),
        };
    }
}
