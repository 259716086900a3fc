//! The host's side: starts a scrubbed process, talks to it, and destroys it.

use std::ffi::{CString, OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use ancho_sys::cap::process;
use ancho_sys::cap::spawn::Spawn;
use rustix::net::Shutdown;

use super::inside::{CHANNEL, DESCRIPTORS};
use super::{Channel, Error, LONGEST, Message};
use crate::installed::Installed;
use crate::lifeline::Lifeline;
use crate::{Errno, Rights, monitor};

const STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];
/// What a compartment may do beneath a directory of libraries.
const LIBRARIES: Rights = Rights::MMAP_RX.union(Rights::FSTATAT).union(Rights::EVENT);
/// The variables that a compartment inherits.
const INHERITED: [&str; 3] = ["LD_LIBRARY_PATH", "ANCHO_CAP_TRACE", "RUST_BACKTRACE"];

/// Whether compartments should be isolated, which they are unless `ANCHO_COMPARTMENTS=in-process`
/// asks for one process to debug. A set-user-ID program ignores the variable.
pub fn is_isolation_enabled() -> bool {
    process::trusted_variable("ANCHO_COMPARTMENTS").is_none_or(|value| value != "in-process")
}

/// What a compartment is given.
#[derive(Clone, Debug)]
pub struct Options<'a> {
    pub(super) descriptors: Vec<(String, BorrowedFd<'a>, Rights)>,
    libraries: Vec<BorrowedFd<'a>>,
    pub(super) timeout: Option<Duration>,
    pub(super) longest: usize,
    pub(super) in_process: bool,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Options::new()
    }
}

impl<'a> Options<'a> {
    /// No descriptors, no time limit, and answers of up to [`LONGEST`] bytes.
    pub fn new() -> Options<'a> {
        Options {
            descriptors: Vec::new(),
            libraries: Vec::new(),
            timeout: None,
            longest: LONGEST,
            in_process: !is_isolation_enabled(),
        }
    }

    /// Hands over a descriptor with at most `rights`. The host's own keeps the rights that it has.
    /// The names `stdin`, `stdout` and `stderr` make it that stream.
    #[must_use]
    pub fn descriptor(mut self, name: &str, fd: BorrowedFd<'a>, rights: Rights) -> Options<'a> {
        self.descriptors.retain(|(other, ..)| other != name);
        self.descriptors.push((name.to_owned(), fd, rights));
        self
    }

    /// Lets a program load libraries from this directory, besides the system's.
    #[must_use]
    pub fn libraries(mut self, directory: BorrowedFd<'a>) -> Options<'a> {
        self.libraries.push(directory);
        self
    }

    /// Destroys the compartment if a call takes longer than this.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Options<'a> {
        self.timeout = Some(timeout);
        self
    }

    /// Destroys the compartment if an answer has more bytes than this.
    #[must_use]
    pub fn longest_answer(mut self, bytes: usize) -> Options<'a> {
        self.longest = bytes;
        self
    }

    /// Runs a function on a thread of the host, unconfined, so that a debugger can follow it.
    #[must_use]
    pub fn in_process(mut self, in_process: bool) -> Options<'a> {
        self.in_process = in_process;
        self
    }
}

/// A running compartment. Dropping it destroys the process, as does the host's death.
#[derive(Debug)]
pub struct Sandbox {
    channel: Channel,
    timeout: Option<Duration>,
    /// Absent once it has been destroyed, or if it is a thread.
    process: Option<(i32, Lifeline)>,
    status: Option<ExitStatus>,
}

/// The descriptors of a new compartment in the order of their numbers, and its environment.
struct Layout<'a> {
    slots: Vec<(BorrowedFd<'a>, Rights)>,
    environment: Vec<(OsString, OsString)>,
}

impl<'a> Layout<'a> {
    fn new(
        options: &Options<'a>,
        channel: BorrowedFd<'a>,
        nowhere: BorrowedFd<'a>,
    ) -> Result<Layout<'a>, Errno> {
        let mut slots = vec![(nowhere, Rights::all()); CHANNEL as usize];
        slots.push((channel, Rights::all()));
        let mut list = String::new();
        for (name, fd, rights) in &options.descriptors {
            if name.contains('\n') {
                return Err(Errno::INVAL);
            }
            let number = STREAMS
                .iter()
                .position(|stream| stream == name)
                .unwrap_or(slots.len());
            slots.resize(slots.len().max(number + 1), (*fd, *rights));
            slots[number] = (*fd, *rights);
            list += &format!("{number} {:x} {name}\n", rights.bits());
        }
        let inherited = INHERITED
            .iter()
            .filter_map(|name| Some((name.into(), process::trusted_variable(name)?)));
        let mut layout = Layout {
            slots,
            environment: inherited.collect(),
        };
        layout.environment.push((DESCRIPTORS.into(), list.into()));
        Ok(layout)
    }

    fn search(&mut self, directory: BorrowedFd<'a>) {
        let held = format!("{}{}", monitor::HELD, self.slots.len());
        self.slots.push((directory, LIBRARIES));
        match self
            .environment
            .iter_mut()
            .find(|(name, _)| name == INHERITED[0])
        {
            Some((_, path)) => *path = [OsStr::new(&held), path].join(OsStr::new(":")),
            None => self.environment.push((INHERITED[0].into(), held.into())),
        }
    }
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, Errno> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| Errno::INVAL)
}

/// Stands in for a stream that is not given: it is at its end, and takes writes unseen.
fn nowhere() -> Result<OwnedFd, Errno> {
    let null = rustix::fs::open(
        "/dev/null",
        rustix::fs::OFlags::RDWR | rustix::fs::OFlags::CLOEXEC,
        rustix::fs::Mode::empty(),
    );
    // Root could change the mode of the real one.
    let null = null.ok().filter(|_| !rustix::process::geteuid().is_root());
    null.map_or_else(
        || rustix::fs::memfd_create("nowhere", rustix::fs::MemfdFlags::CLOEXEC),
        Ok,
    )
}

impl Sandbox {
    /// Runs `program`, which is in capability mode from its first instruction. It finds its host
    /// and its descriptors with [`Inside::take`](super::Inside::take), or `lcs_get` in C.
    pub fn start(
        program: BorrowedFd<'_>,
        arguments: &[impl AsRef<OsStr>],
        options: &Options<'_>,
    ) -> Result<Sandbox, Error> {
        Sandbox::launch(program, arguments, options, None).map_err(Error::Start)
    }

    /// With `trusted` variables the program is the host's own, and confines itself.
    pub(super) fn launch(
        program: BorrowedFd<'_>,
        arguments: &[impl AsRef<OsStr>],
        options: &Options<'_>,
        trusted: Option<Vec<(OsString, OsString)>>,
    ) -> Result<Sandbox, Errno> {
        let ((channel, theirs), nowhere, lifeline) =
            (Channel::pair()?, nowhere()?, Lifeline::new(true)?);
        let mut layout = Layout::new(options, theirs.as_fd(), nowhere.as_fd())?;
        let confines_itself = trusted.is_some();
        match trusted {
            Some(variables) => layout.environment.extend(variables),
            None => options
                .libraries
                .iter()
                .rev()
                .for_each(|directory| layout.search(*directory)),
        }
        let mut installed = (!confines_itself).then(Installed::for_borrower);
        let mut confine = |descriptors: &[BorrowedFd<'_>]| {
            let rights = layout.slots.iter().map(|(_, rights)| *rights);
            let limits: Vec<_> = descriptors.iter().copied().zip(rights).collect();
            installed
                .as_mut()
                .map_or(Ok(()), |installed| installed.enter(&limits, true))
        };
        let variables = layout
            .environment
            .iter()
            .map(|(name, value)| c_string([name.as_os_str(), value].join(OsStr::new("="))));
        let spawn = Spawn {
            program,
            arguments: &arguments
                .iter()
                .map(c_string)
                .collect::<Result<Vec<_>, _>>()?,
            environment: &variables.collect::<Result<Vec<_>, _>>()?,
            descriptors: &layout.slots.iter().map(|(fd, _)| *fd).collect::<Vec<_>>(),
        };
        let pid = spawn.start(&mut confine)?;
        if let Err(errno) = lifeline.tie(pid, true) {
            process::signal(pid, libc::SIGKILL).and_then(|()| process::reap(pid))?;
            return Err(errno);
        }
        let mut sandbox = Sandbox::over(channel, options);
        sandbox.process = Some((pid, lifeline));
        Ok(sandbox)
    }

    pub(super) fn over(mut channel: Channel, options: &Options<'_>) -> Sandbox {
        channel.longest = options.longest;
        Sandbox {
            channel,
            timeout: options.timeout,
            process: None,
            status: None,
        }
    }

    /// The process's id, while there is one.
    pub fn id(&self) -> Option<u32> {
        self.process.as_ref().map(|(pid, _)| *pid as u32)
    }

    /// The connection to it, for messages that are not calls.
    pub fn channel(&mut self) -> &mut Channel {
        self.channel.deadline = self
            .timeout
            .and_then(|timeout| Instant::now().checked_add(timeout));
        &mut self.channel
    }

    /// Changes how long a call may take.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// Sends a message and waits for one in return.
    pub fn call(
        &mut self,
        request: &[u8],
        descriptors: &[(BorrowedFd<'_>, Rights)],
    ) -> Result<Message, Error> {
        let channel = self.channel();
        channel
            .send(request, descriptors)
            .and_then(|()| channel.receive())
            .map_err(|errno| {
                let status = self.destroy();
                match errno {
                    Errno::PIPE | Errno::CONNRESET => Error::Ended(status),
                    Errno::TIMEDOUT => Error::TimedOut,
                    Errno::MSGSIZE | Errno::BADMSG => Error::Malformed,
                    errno => Error::Channel(errno),
                }
            })
    }

    /// Waits for it to end by itself, within the timeout, and tells how it did.
    pub fn wait(&mut self) -> Result<ExitStatus, Error> {
        let channel = self.channel();
        channel.takes_descriptors = false;
        let end =
            std::iter::repeat_with(|| channel.receive()).find_map(|received| match received {
                Ok(_)
                    if channel
                        .deadline
                        .is_some_and(|deadline| deadline <= Instant::now()) =>
                {
                    Some(Errno::TIMEDOUT)
                }
                received => received.err(),
            });
        let status = self.destroy();
        if end == Some(Errno::TIMEDOUT) {
            Err(Error::TimedOut)
        } else {
            status.ok_or(Error::Ended(None))
        }
    }

    /// Kills it if it still runs, and tells how it ended.
    pub fn destroy(&mut self) -> Option<ExitStatus> {
        if let Some((pid, lifeline)) = self.process.take() {
            // Unlike closing, this works while a child of the host holds a copy.
            let _ = rustix::net::shutdown(&lifeline.near, Shutdown::Both);
            self.status = process::reap(pid).ok().map(ExitStatus::from_raw);
        }
        let _ = rustix::net::shutdown(&self.channel, Shutdown::Both);
        self.status
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.destroy();
    }
}
