//! What ancho, the server and the workers say to each other.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use rustix::event::{PollFd, PollFlags, Timespec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// More than `execve` takes of arguments and variables.
const LONGEST: usize = 8 << 20;
/// A command's three streams.
const MOST_DESCRIPTORS: usize = 3;

/// The server's only message. Each message to it is empty, and carries a new worker's socket.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ready {
    pub(crate) environment: Vec<(OsString, OsString)>,
}

/// A worker's first message: its number in the sandbox, or the error of `fork`.
pub(crate) type Hello = Result<i32, i32>;

/// One command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// What to do.
    pub task: Task,
    /// Where, if not in the sandbox's working directory.
    pub directory: Option<OsString>,
    /// Variables to set.
    pub variables: Vec<(OsString, OsString)>,
    /// Whether those are the only ones.
    pub clears_environment: bool,
    /// How long it may take.
    pub timeout: Option<Duration>,
    /// Its standard input, output and error.
    pub streams: [Stream; 3],
    /// The pty for each [`Stream::Terminal`].
    pub terminal: Option<Terminal>,
}

/// What a command does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// Executes a program, from `PATH` unless it holds a slash. These are its arguments.
    Execute(Vec<OsString>),
    /// Copies a regular file to standard output, and exits with 0 or an error number.
    ReadFile {
        /// The file.
        path: OsString,
        /// One with more bytes than this gives `EFBIG`.
        most: u64,
    },
    /// Copies standard input to a file, and exits with 0 or an error number.
    WriteFile {
        /// The file.
        path: OsString,
        /// Whether to keep what it holds.
        appends: bool,
        /// Whether to make the folders that lead to it.
        makes_parents: bool,
    },
}

/// What a standard stream is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    /// No descriptor at all.
    Closed,
    /// `/dev/null`.
    Null,
    /// A new pipe.
    Pipe,
    /// The job's pty.
    Terminal,
    /// For standard error, the same as standard output.
    Output,
}

/// A new pty.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terminal {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub columns: u16,
    /// Whether it puts a carriage return before each line feed.
    pub processes_output: bool,
}

/// A message to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Starts a command. Its end of each [`Stream::Pipe`] comes along.
    Start(Job),
    /// Signals the command.
    Signal {
        /// With what.
        number: i32,
        /// Whether its whole process group gets the signal.
        reaches_group: bool,
    },
    /// Kills the command and all that it has started.
    Kill,
}

/// The part of starting a command that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Making its process, its pipes or its pty.
    Process,
    /// Entering its directory.
    Directory,
    /// `execve`.
    Execute,
}

/// A worker's answer to [`Order::Start`]: the command's number in the sandbox, or an error number.
/// The master of its pty comes along.
pub(crate) type Started = Result<i32, (Step, i32)>;

/// A worker's last word on a command that has started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ended {
    /// As `wait` gives it.
    pub(crate) status: i32,
    pub(crate) is_late: bool,
    pub(crate) cpu_time: Duration,
    pub(crate) peak_memory: u64,
    /// Whether nothing is left running, so that the worker stays for another command.
    pub(crate) is_reusable: bool,
}

/// One end of a connection, and when its peer must have answered.
pub(crate) struct Wire<'a>(Channel<BorrowedFd<'a>>);

impl<'a> Wire<'a> {
    pub(crate) fn new(socket: &'a impl AsFd, patience: Option<Duration>) -> Wire<'a> {
        let mut channel = Channel::over(socket.as_fd());
        channel.deadline = patience.and_then(|it| Instant::now().checked_add(it));
        channel.longest = LONGEST;
        channel.most_descriptors = MOST_DESCRIPTORS;
        Wire(channel)
    }

    pub(crate) fn send(&self, value: &impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let bytes = postcard::to_allocvec(value).map_err(|_| Errno::INVAL)?;
        if bytes.len() > LONGEST {
            return Err(Errno::TOOBIG);
        }
        self.0.send(&bytes, fds)
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>), Errno> {
        let message = self.0.receive()?;
        let value = postcard::from_bytes(&message.bytes).map_err(|_| Errno::BADMSG)?;
        Ok((value, message.descriptors))
    }
}

/// Waits until one of `fds` is ready, or until `deadline`.
pub(crate) fn poll_until(
    fds: &mut [PollFd<'_>],
    deadline: Option<Instant>,
) -> Result<usize, Errno> {
    rustix::io::retry_on_intr(|| {
        let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| Timespec::try_from(left).ok());
        rustix::event::poll(fds, timeout.as_ref())
    })
}

/// Whether `fd` becomes readable, or is hung up, within `patience`.
pub(crate) fn is_readable(fd: impl AsFd, patience: Option<Duration>) -> bool {
    let deadline = patience.map(|it| Instant::now() + it);
    poll_until(&mut [PollFd::new(&fd, PollFlags::IN)], deadline) == Ok(1)
}
