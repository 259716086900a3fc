//! The ways to move bytes between a command's pipes and its caller, none of which blocks for long.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use ancho_sys::Errno;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::{self, ioctl_fionread};
use rustix::pipe::{self, PIPE_BUF, SpliceFlags};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use crate::wire;

/// What a pipe holds by default.
const CHUNK: usize = 64 << 10;
/// How soon to look again at a pipe that cannot be waited for: at first, and at the latest.
const SHORTEST_PAUSE: Duration = Duration::from_micros(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// One direction of one stream. Dropping it closes its descriptors.
pub trait Pump {
    /// What must be readable before the next move.
    fn source(&self) -> Option<BorrowedFd<'_>>;

    /// What must then be writable.
    fn sink(&self) -> Option<BorrowedFd<'_>>;

    /// Moves some bytes, and returns how many, or 0 at the end. `EAGAIN` asks for another wait.
    fn pump(&mut self) -> Result<usize, Errno>;
}

fn kind(fd: &OwnedFd) -> Result<FileType, Errno> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode))
}

/// Reads up to `most` bytes in place of those in `buffer`.
fn refill(from: &OwnedFd, buffer: &mut Vec<u8>, most: usize) -> Result<usize, Errno> {
    buffer.resize(most, 0);
    let length = match io::read(from, &mut *buffer) {
        // The master of a pty whose terminal has been closed.
        Err(Errno::IO) if rustix::termios::isatty(from) => Ok(0),
        length => length,
    };
    buffer.truncate(length.unwrap_or(0));
    length
}

/// Copies from the caller's input `from` to the command's pipe `to`. Of a pipe or a file, what the
/// command has not read is left for the next reader, as if it had held `from` itself.
pub fn input(from: OwnedFd, to: OwnedFd) -> Result<Box<dyn Pump>, Errno> {
    let source = kind(&from)?;
    if !source.is_fifo() && !source.is_file() {
        return Ok(Box::new(Copied::new(from, to, PIPE_BUF)));
    }
    // The kernel rounds this up to one buffer.
    let page = pipe::fcntl_setpipe_size(&to, 1)?;
    Ok(Box::new(Peeked {
        from,
        to,
        is_file: source.is_file(),
        shown: 0,
        page,
        window: page,
        buffer: Vec::new(),
        pause: None,
    }))
}

/// Copies from the command's pipe or pty `from` to the caller's `to`, which may block.
pub fn output(from: OwnedFd, to: OwnedFd) -> Result<Box<dyn Pump>, Errno> {
    let sink = kind(&to)?;
    // `poll` promises room for no more than `PIPE_BUF` bytes.
    let chunk = if sink.is_file() { CHUNK } else { PIPE_BUF };
    let mut copied = Copied::new(from, to, chunk);
    copied.joins_pipes = sink.is_fifo() && kind(&copied.from)?.is_fifo();
    Ok(Box::new(copied))
}

/// Reads, and then writes.
struct Copied {
    from: OwnedFd,
    to: OwnedFd,
    chunk: usize,
    pending: Vec<u8>,
    joins_pipes: bool,
}

impl Copied {
    fn new(from: OwnedFd, to: OwnedFd, chunk: usize) -> Copied {
        Copied {
            from,
            to,
            chunk,
            pending: Vec::new(),
            joins_pipes: false,
        }
    }
}

impl Pump for Copied {
    fn source(&self) -> Option<BorrowedFd<'_>> {
        self.pending.is_empty().then(|| self.from.as_fd())
    }

    fn sink(&self) -> Option<BorrowedFd<'_>> {
        Some(self.to.as_fd())
    }

    fn pump(&mut self) -> Result<usize, Errno> {
        if self.pending.is_empty() {
            // No write of up to `PIPE_BUF` bytes may be split. The kernel keeps such a write in one
            // buffer of the pipe, and `splice` moves whole buffers.
            let mut length = self.chunk;
            if self.joins_pipes {
                length = (ioctl_fionread(&self.from)? as usize).max(1);
            }
            if length > self.chunk {
                let (all, flags) = (i32::MAX as usize, SpliceFlags::NONBLOCK);
                return pipe::splice(&self.from, None, &self.to, None, all, flags);
            }
            if refill(&self.from, &mut self.pending, length)? == 0 {
                return Ok(0);
            }
        }
        let written = io::write(&self.to, &self.pending)?;
        self.pending.drain(..written);
        Ok(written)
    }
}

/// Shows the command the next bytes of a pipe or a file, and takes only those that it has read.
///
/// More is shown once the command has read everything. `poll` reports only that a pipe is no longer
/// full, so the pipe is made just large enough for what it holds.
struct Peeked {
    from: OwnedFd,
    to: OwnedFd,
    is_file: bool,
    /// How many of the next bytes of `from` have been copied to `to`.
    shown: u64,
    /// The size of one of a pipe's buffers, whose number is a power of two.
    page: usize,
    /// The most to show at once. It grows for as long as the command reads that much in one go.
    window: usize,
    buffer: Vec<u8>,
    /// A timer and its length, while what is unread fills no size of pipe.
    pause: Option<(OwnedFd, Duration)>,
}

impl Peeked {
    fn take_what_was_read(&mut self) -> Result<(), Errno> {
        let read = self.shown.saturating_sub(ioctl_fionread(&self.to)?);
        self.shown -= read;
        if self.is_file {
            return rustix::fs::seek(&self.from, SeekFrom::Current(read as i64)).map(drop);
        }
        // Another reader may have been quicker.
        let mut left = read.min(ioctl_fionread(&self.from)?) as usize;
        // A pipe in packet mode gives one packet to each read.
        while left > 0 && ioctl_fionread(&self.from)? > 0 {
            left -= refill(&self.from, &mut self.buffer, left)?;
        }
        Ok(())
    }

    /// Fills the pipe, which is empty.
    fn show(&mut self) -> Result<usize, Errno> {
        let available = if self.is_file {
            self.buffer.resize(self.window, 0);
            let offset = rustix::fs::tell(&self.from)?;
            io::pread(&self.from, &mut *self.buffer, offset)?
        } else {
            self.window.min(ioctl_fionread(&self.from)? as usize)
        };
        let size = self.page << available.div_ceil(self.page).max(1).ilog2();
        // A user who has too many pipes may not enlarge one, and then it takes less.
        let _ = pipe::fcntl_setpipe_size(&self.to, size);
        if self.is_file {
            // `splice` would hand over pages of the file, which a later write would change.
            io::write(&self.to, &self.buffer[..available])
        } else {
            pipe::tee(&self.from, &self.to, CHUNK, SpliceFlags::NONBLOCK)
        }
    }

    /// Arranges to be called again when the command may have read more of what is in the pipe.
    fn await_reading(&mut self) -> Result<(), Errno> {
        // This fails if the bytes are spread over more buffers than they need.
        let _ = pipe::fcntl_setpipe_size(&self.to, self.shown as usize);
        let mut pipe = [PollFd::new(&self.to, PollFlags::OUT)];
        wire::poll_until(&mut pipe, Some(Instant::now()))?;
        let (events, earlier) = (pipe[0].revents(), self.pause.take());
        if events.contains(PollFlags::ERR) {
            return Err(Errno::PIPE);
        }
        if events.contains(PollFlags::OUT) {
            let length = earlier.map_or(SHORTEST_PAUSE, |(_, it)| LONGEST_PAUSE.min(it * 2));
            self.pause = Some((timer(length)?, length));
        }
        Ok(())
    }
}

impl Pump for Peeked {
    fn source(&self) -> Option<BorrowedFd<'_>> {
        match &self.pause {
            Some((timer, _)) => Some(timer.as_fd()),
            None => Some(self.from.as_fd()),
        }
    }

    fn sink(&self) -> Option<BorrowedFd<'_>> {
        Some(self.to.as_fd())
    }

    fn pump(&mut self) -> Result<usize, Errno> {
        self.take_what_was_read()?;
        if self.shown > 0 {
            self.window = self.page.max(self.window / 2);
            self.await_reading()?;
            return Err(Errno::AGAIN);
        }
        self.pause = None;
        let length = self.show()?;
        self.shown = length as u64;
        self.window = CHUNK.min(self.window * 2);
        Ok(length)
    }
}

/// A descriptor that becomes readable after `length`, which is less than a second.
fn timer(length: Duration) -> Result<OwnedFd, Errno> {
    let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let once = Itimerspec {
        it_interval: Timespec::default(),
        it_value: Timespec {
            tv_sec: 0,
            tv_nsec: length.subsec_nanos().into(),
        },
    };
    time::timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    Ok(timer)
}

impl Drop for Peeked {
    fn drop(&mut self) {
        let _ = self.take_what_was_read();
    }
}

/// Writes bytes to a command's pipe.
pub(crate) struct Feed<'a>(pub(crate) &'a [u8], pub(crate) OwnedFd);

impl Pump for Feed<'_> {
    fn source(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn sink(&self) -> Option<BorrowedFd<'_>> {
        Some(self.1.as_fd())
    }

    fn pump(&mut self) -> Result<usize, Errno> {
        let written = io::write(&self.1, self.0)?;
        self.0 = &self.0[written..];
        Ok(written)
    }
}

/// The start and the end of a stream, up to a bound.
pub(crate) struct Kept {
    most: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// How many bytes came between the two.
    pub(crate) dropped: u64,
}

impl Kept {
    pub(crate) fn new(most: usize) -> Kept {
        Kept {
            most,
            head: Vec::new(),
            tail: VecDeque::new(),
            dropped: 0,
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        let room = self.most.div_ceil(2) - self.head.len();
        let (first, rest) = bytes.split_at(room.min(bytes.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.most / 2);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub(crate) fn into_bytes(mut self) -> Vec<u8> {
        self.head.append(&mut self.tail.into());
        self.head
    }
}

/// Reads a command's pipe into memory.
pub(crate) struct Capture<'a> {
    from: OwnedFd,
    kept: &'a mut Kept,
    buffer: Vec<u8>,
}

impl Capture<'_> {
    pub(crate) fn new(from: OwnedFd, kept: &mut Kept) -> Capture<'_> {
        let buffer = Vec::new();
        Capture { from, kept, buffer }
    }
}

impl Pump for Capture<'_> {
    fn source(&self) -> Option<BorrowedFd<'_>> {
        Some(self.from.as_fd())
    }

    fn sink(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn pump(&mut self) -> Result<usize, Errno> {
        self.buffer.clear();
        self.buffer.reserve(CHUNK);
        let length = io::read(&self.from, rustix::buffer::spare_capacity(&mut self.buffer))?;
        self.kept.add(&self.buffer);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::Kept;

    #[test]
    fn both_ends_are_kept_however_the_bytes_arrive() {
        let all: Vec<u8> = (0..20).collect();
        for (most, chunk) in (0..25).flat_map(|most| (1..25).map(move |chunk| (most, chunk))) {
            let mut kept = Kept::new(most);
            all.chunks(chunk).for_each(|bytes| kept.add(bytes));
            let length = most.min(all.len());
            assert_eq!(kept.dropped as usize, all.len() - length);
            let ends = [&all[..length.div_ceil(2)], &all[all.len() - length / 2..]];
            assert_eq!(kept.into_bytes(), ends.concat());
        }
    }
}
