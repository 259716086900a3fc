//! The host's side: starts a scrubbed process, talks to it, and destroys it.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::net::Shutdown;

use super::launch::{Confiner, Process};
use super::layout::{self, Layout};
use super::{Channel, Error, Message, Options};
use crate::{Errno, Rights};

/// A running compartment. Dropping it destroys the process, as does the host's death.
#[derive(Debug)]
pub struct Sandbox {
    channel: Channel,
    timeout: Option<Duration>,
    /// Absent once it has been destroyed, or if it is a thread.
    process: Option<Process>,
    status: Option<ExitStatus>,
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
        let ((channel, theirs), nowhere) = (Channel::pair()?, layout::nowhere()?);
        let mut layout = Layout::new(options, theirs.as_fd(), nowhere.as_fd())?;
        let confiner = if let Some(variables) = trusted {
            layout.environment.extend(variables);
            layout.confine_itself();
            Confiner::Program
        } else {
            for directory in options.libraries.iter().rev() {
                layout.search(*directory);
            }
            Confiner::Child
        };
        let process = Process::start(program, arguments, &layout, confiner)?;
        let mut sandbox = Sandbox::over(channel, options);
        sandbox.process = Some(process);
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
        self.process.as_ref().map(|process| process.id as u32)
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
        let sent = channel.send(request, descriptors);
        let answer = sent.and_then(|()| channel.receive());
        answer.map_err(|errno| {
            let status = self.destroy();
            match errno {
                Errno::PIPE | Errno::CONNRESET => Error::Ended(status),
                Errno::TIMEDOUT => Error::TimedOut,
                Errno::MSGSIZE | Errno::BADMSG => Error::Malformed,
                errno => Error::Channel(errno),
            }
        })
    }

    /// Waits for it to end by itself, within the timeout, and tells how it did. Messages that it
    /// sends meanwhile are dropped.
    pub fn wait(&mut self) -> Result<ExitStatus, Error> {
        let channel = self.channel();
        channel.takes_descriptors = false;
        let deadline = channel.deadline;
        let is_late = || deadline.is_some_and(|deadline| deadline <= Instant::now());
        // What it sends is dropped, so that it does not wait for room. It may close the channel,
        // or write to it what is no message, long before it ends.
        while channel.receive().is_ok() && !is_late() {}
        let _ = rustix::net::shutdown(&*channel, Shutdown::Read);
        let in_time = match &mut self.process {
            Some(process) => process.ends_by(deadline),
            None => !is_late(),
        };
        let status = self.destroy();
        if in_time {
            status.ok_or(Error::Ended(None))
        } else {
            Err(Error::TimedOut)
        }
    }

    /// Kills it if it still runs, and tells how it ended.
    pub fn destroy(&mut self) -> Option<ExitStatus> {
        if let Some(process) = self.process.take() {
            self.status = process.destroy();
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
