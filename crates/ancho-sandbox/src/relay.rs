//! Copies from a pipe of the sandbox's own to one that it shares with others.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc;
use std::time::Duration;

use ancho_sys::Errno;
use ancho_sys::signal::{Signal, SignalQueue, SignalSet};
use rustix::event::{PollFd, PollFlags};
use rustix::pipe::PipeFlags;

use crate::{Error, thread};

/// As much as a pipe holds.
const CHUNK: usize = 64 * 1024;
/// How long output may wait for its reader once the run's time is up.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Relay {
    from: OwnedFd,
    to: OwnedFd,
}

impl Relay {
    /// A relay into the pipe `to`, and the end that the program writes.
    pub(crate) fn to(to: BorrowedFd<'_>) -> Result<(Relay, OwnedFd), Errno> {
        let (from, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
        Ok((
            Relay {
                from,
                to: rustix::io::fcntl_dupfd_cloexec(to, 3)?,
            },
            writer,
        ))
    }

    /// Copies until the sandbox has no writer left or the pipe no reader. The program then sees
    /// its own pipe break. `SIGPIPE` must be blocked.
    ///
    /// `splice` would put each small write in a slot of its own, and fill the pipe after sixteen.
    fn run(self) -> Result<(), Errno> {
        let mut chunk = Vec::with_capacity(CHUNK);
        loop {
            let mut ready = [
                PollFd::new(&self.from, PollFlags::IN),
                PollFd::new(&self.to, PollFlags::empty()),
            ];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            chunk.clear();
            if !ready[1].revents().is_empty()
                || rustix::io::read(&self.from, rustix::buffer::spare_capacity(&mut chunk))? == 0
            {
                return Ok(());
            }
            self.write(&chunk)?;
        }
    }

    fn write(&self, mut rest: &[u8]) -> Result<(), Errno> {
        while !rest.is_empty() {
            match rustix::io::write(&self.to, rest) {
                Err(Errno::AGAIN | Errno::INTR) => drop(rustix::event::poll(
                    &mut [PollFd::new(&self.to, PollFlags::OUT)],
                    None,
                )),
                written => rest = &rest[written?..],
            }
        }
        Ok(())
    }
}

/// A run's relays. They get threads only when told, so that a short run may do without.
#[derive(Debug)]
pub(crate) struct Output {
    waiting: Vec<Relay>,
    /// Disconnects when every relay that has a thread has delivered the last of its output.
    delivered: Option<mpsc::Receiver<()>>,
}

impl Output {
    pub(crate) fn new(relays: Vec<Relay>) -> Output {
        Output {
            waiting: relays,
            delivered: None,
        }
    }

    /// The pipes that no thread reads. Each is readable once the program has written.
    pub(crate) fn unattended(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.waiting.iter().map(|relay| relay.from.as_fd())
    }

    pub(crate) fn start_threads(&mut self) -> Result<(), Error> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let (running, delivered) = mpsc::channel();
        self.delivered = Some(delivered);
        self.waiting.drain(..).try_for_each(|relay| {
            let running = running.clone();
            thread::spawn(move || drop((relay.run(), running)))
        })
    }

    /// Delivers the rest, once nothing can write any more.
    pub(crate) fn finish(&mut self, time_left: Option<Duration>) -> Result<(), Error> {
        self.waiting
            .retain(|relay| rustix::io::ioctl_fionread(&relay.from) != Ok(0));
        if time_left.is_some() {
            self.start_threads()?;
        }
        for relay in self.waiting.drain(..) {
            let broken = SignalSet::of(&[Signal::PIPE]);
            let mask = broken.block();
            if relay.run().is_err() {
                let _ = SignalQueue::open(broken).map(|queue| queue.take());
            }
            mask.set_mask();
        }
        match (&self.delivered, time_left) {
            (Some(delivered), Some(left)) => drop(delivered.recv_timeout(left.max(LAST_OUTPUT))),
            (Some(delivered), None) => drop(delivered.recv()),
            (None, _) => {}
        }
        Ok(())
    }
}
