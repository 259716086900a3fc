//! Copies output from a pipe of the sandbox's own to the pipe that the caller gave it.
//!
//! Landlock lets `/proc/self/fd` reopen a pipe for reading, so a program that held the caller's
//! pipe could take what others write to it.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{ioctl_fionread, retry_on_intr};
use rustix::pipe::{self, PIPE_BUF, PipeFlags, SpliceFlags};

use crate::{Error, Verdict, thread};

/// The kernel's default limit on the size of an ordinary user's pipe.
const LARGEST_PIPE: usize = 1 << 20;
/// How long a relay gets to finish before its reader is taken to be slow.
const GRACE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct Relay {
    from: OwnedFd,
    to: OwnedFd,
}

impl Relay {
    /// A relay into the pipe `to`, and the end that the program writes.
    pub(crate) fn to(to: BorrowedFd<'_>) -> Result<(Relay, OwnedFd), Errno> {
        let (from, mut writer) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let mut watched = [PollFd::new(&to, PollFlags::empty())];
        if retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())))? > 0 {
            // The reader has left already, so the program's first write must fail with EPIPE.
            (_, writer) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
        }
        fcntl_setfl(&writer, fcntl_getfl(to)? & OFlags::NONBLOCK)?;
        let to = rustix::io::fcntl_dupfd_cloexec(to, 3)?;
        Ok((Relay { from, to }, writer))
    }

    /// Copies until the sandbox has no writer left or the caller's pipe no reader, and tells
    /// whether all was delivered. `SIGPIPE` must be blocked.
    fn run(self: Arc<Relay>) -> Result<bool, Errno> {
        loop {
            let mut ready = [
                PollFd::new(&self.from, PollFlags::IN),
                PollFd::new(&self.to, PollFlags::empty()),
            ];
            retry_on_intr(|| poll(&mut ready, None))?;
            if ready[1].revents().contains(PollFlags::ERR) {
                break;
            }
            match ioctl_fionread(&self.from)? as usize {
                0 if ready[0].revents().contains(PollFlags::HUP) => return Ok(true),
                length => self.copy(length)?,
            }
        }
        // The program can write until `from` is closed, so what is left is counted afterwards.
        let path = format!("/proc/thread-self/fd/{}", self.from.as_raw_fd());
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let write_end = rustix::fs::open(path, flags, Mode::empty())?;
        drop(self);
        Ok(ioctl_fionread(write_end)? == 0)
    }

    /// Moves some of the `length` bytes that wait, and splits no write of up to `PIPE_BUF` bytes.
    /// The kernel keeps such a write in one buffer of the pipe, and `splice` moves whole buffers.
    /// It never merges them, though, so sixteen short lines would fill the caller's pipe.
    fn copy(&self, length: usize) -> Result<(), Errno> {
        let wait_for_room = || poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], None);
        if length > PIPE_BUF {
            retry_on_intr(wait_for_room)?;
            let (all, flags) = (i32::MAX as usize, SpliceFlags::NONBLOCK);
            return match pipe::splice(&self.from, None, &self.to, None, all, flags) {
                Ok(_) | Err(Errno::AGAIN) => Ok(()),
                Err(errno) => Err(errno),
            };
        }
        let mut buffer = [0; PIPE_BUF];
        let length = rustix::io::read(&self.from, &mut buffer[..length])?;
        loop {
            match rustix::io::write(&self.to, &buffer[..length]) {
                Err(Errno::AGAIN) => retry_on_intr(wait_for_room)?,
                written => return written.map(drop),
            };
        }
    }

    /// Enlarges the caller's pipe to take the rest, for a caller that reads only once the run has
    /// ended. A run does not succeed that way unless its output would have fitted without a relay.
    fn make_room(&self, has_failed: bool) -> Result<(), Errno> {
        let size = pipe::fcntl_getpipe_size(&self.to)?;
        let unread = ioctl_fionread(&self.from)? + ioctl_fionread(&self.to)?;
        let enough = size + pipe::fcntl_getpipe_size(&self.from)?;
        if (has_failed || unread <= size as u64) && enough <= LARGEST_PIPE {
            pipe::fcntl_setpipe_size(&self.to, enough)?;
        }
        Ok(())
    }
}

/// A run's relays, each on a thread.
#[derive(Debug)]
pub(crate) struct Output {
    relays: Vec<Weak<Relay>>,
    /// Whether each relay delivered everything, as it ends.
    results: Receiver<bool>,
}

impl Output {
    pub(crate) fn start(waiting: Vec<Relay>) -> Result<Output, Error> {
        let (sender, results) = mpsc::channel();
        let mut relays = Vec::new();
        for relay in waiting.into_iter().map(Arc::new) {
            relays.push(Arc::downgrade(&relay));
            let sender = sender.clone();
            thread::spawn(move || _ = sender.send(relay.run() == Ok(true)))?;
        }
        Ok(Output { relays, results })
    }

    /// Delivers the rest, once nothing can write any more, and returns how the run `ended`.
    ///
    /// Without a relay, the program would still be writing. So a run that would succeed times out
    /// or dies of `SIGPIPE` instead, if its output is not delivered.
    pub(crate) fn finish(&self, ended: (Verdict, u8), deadline: Option<Instant>) -> (Verdict, u8) {
        let (has_failed, mut outcome) = (ended.1 != 0, ended);
        let mut has_made_room = false;
        loop {
            match self.results.recv_timeout(GRACE) {
                Ok(true) => {}
                Ok(false) => outcome = Verdict::of(Some(libc::SIGPIPE)),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) if !has_made_room => {
                    for relay in self.relays.iter().filter_map(Weak::upgrade) {
                        let _ = relay.make_room(has_failed);
                    }
                    has_made_room = true;
                }
                Err(_) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                    outcome = Verdict::of(None);
                    break;
                }
                Err(_) => {}
            }
        }
        if has_failed { ended } else { outcome }
    }
}
