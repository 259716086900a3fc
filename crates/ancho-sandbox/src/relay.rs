//! Copies from a pipe of the sandbox's own to one that it shares with others.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags};
use rustix::pipe::PipeFlags;

/// As much as a pipe holds.
const CHUNK: usize = 64 * 1024;

#[derive(Debug)]
pub(crate) struct Relay {
    from: OwnedFd,
    to: OwnedFd,
}

/// Readable once the program has written.
impl AsFd for Relay {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.from.as_fd()
    }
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
    pub(crate) fn run(self) -> Result<(), Errno> {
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
