//! Calls that the monitor makes for a thread, and that would block.

use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::net::sockopt::{self, Timeout};

use super::messages::Outgoing;
use super::readiness::Poll;
use super::remote::Remote;
use super::verdict::{INTERRUPTED, RESTART, RESTART_ALWAYS, RESTART_UNLESS_HANDLED, encode};
use crate::Errno;

pub(crate) struct Wait {
    pub deadline: Option<Instant>,
    /// The address of the signal mask to sleep with, or zero.
    pub signal_mask: u64,
    job: Job,
}

enum Job {
    /// Start the call again once this is readable.
    Retry(OwnedFd),
    Send(Outgoing),
    Poll(Poll),
}

fn socket_deadline(socket: &OwnedFd, which: Timeout) -> Option<Instant> {
    Instant::now().checked_add(sockopt::socket_timeout(socket, which).ok()??)
}

impl Wait {
    pub fn readable(socket: OwnedFd) -> Wait {
        Wait {
            deadline: socket_deadline(&socket, Timeout::Recv),
            signal_mask: 0,
            job: Job::Retry(socket),
        }
    }

    pub fn sending(message: Outgoing) -> Wait {
        Wait {
            deadline: socket_deadline(&message.socket, Timeout::Send),
            signal_mask: 0,
            job: Job::Send(message),
        }
    }

    pub fn polling(poll: Poll, signal_mask: u64) -> Wait {
        Wait {
            deadline: poll.deadline,
            signal_mask,
            job: Job::Poll(poll),
        }
    }

    pub fn watched(&self) -> Vec<PollFd<'_>> {
        match &self.job {
            Job::Retry(socket) => vec![PollFd::new(socket, PollFlags::IN)],
            Job::Send(message) => vec![PollFd::new(&message.socket, PollFlags::OUT)],
            Job::Poll(poll) => poll.watched(),
        }
    }

    fn is_late(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Does what has become possible, and tells whether the thread should wake.
    pub fn progress(&mut self) -> bool {
        match &mut self.job {
            Job::Send(message) => message.push() || self.is_late(),
            Job::Retry(..) | Job::Poll(_) => true,
        }
    }

    /// The call's result, given the result of the sleep that stood in for it.
    pub fn conclude(self, remote: &Remote<'_>, slept: i64) -> i64 {
        let late = self.is_late();
        let idle = if late {
            encode(Err(Errno::AGAIN))
        } else {
            RESTART
        };
        match self.job {
            _ if slept != RESTART_UNLESS_HANDLED && slept != INTERRUPTED => slept,
            Job::Retry(socket) if is_readable(&socket) => RESTART_ALWAYS,
            Job::Retry(_) => idle,
            Job::Send(message) => message.result(remote).map_or(idle, encode),
            Job::Poll(poll) => poll
                .check(remote, late)
                .transpose()
                .map_or(RESTART_UNLESS_HANDLED, encode),
        }
    }
}

pub(super) fn is_readable(socket: &OwnedFd) -> bool {
    rustix::event::poll(
        &mut [PollFd::new(socket, PollFlags::IN)],
        Some(&Default::default()),
    ) != Ok(0)
}

/// Whether a call on the socket with these flags waits.
pub(super) fn blocks(socket: &OwnedFd, flags: i32) -> bool {
    let nonblocking = rustix::fs::fcntl_getfl(socket)
        .is_ok_and(|flags| flags.contains(rustix::fs::OFlags::NONBLOCK));
    !nonblocking && flags & (libc::MSG_DONTWAIT | libc::MSG_ERRQUEUE) == 0
}
