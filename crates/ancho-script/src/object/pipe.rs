//! The pipes of `create-pipe`. They are buffers of any size, so a script never waits for itself;
//! a program is connected to one through a real pipe while it runs.

use std::collections::VecDeque;
use std::io::BufRead;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::lock;
use crate::fault::Result;

/// What waits to be read at each end, or `None` once that end is closed.
type Inboxes = [Option<VecDeque<u8>>; 2];

pub struct PipeEnd {
    inboxes: Arc<Mutex<Inboxes>>,
    side: usize,
}

impl PipeEnd {
    pub fn pair() -> [PipeEnd; 2] {
        let inboxes = Arc::new(Mutex::new([Some(VecDeque::new()), Some(VecDeque::new())]));
        [0, 1].map(|side| PipeEnd {
            inboxes: inboxes.clone(),
            side,
        })
    }

    pub fn send(&self, bytes: &[u8]) -> Result<()> {
        let mut inboxes = lock(&self.inboxes);
        inboxes[self.side].as_ref().ok_or(Errno::BADF)?;
        let peer = inboxes[1 - self.side].as_mut().ok_or(Errno::PIPE)?;
        peer.extend(bytes);
        Ok(())
    }

    pub fn receive(&self) -> Result<Vec<u8>> {
        let inbox = &mut lock(&self.inboxes)[self.side];
        Ok(std::mem::take(inbox.as_mut().ok_or(Errno::BADF)?).into())
    }

    /// Takes the bytes up to and including the next newline, or else all of them.
    pub fn receive_line(&self) -> Result<Vec<u8>> {
        let inbox = &mut lock(&self.inboxes)[self.side];
        let mut line = Vec::new();
        inbox
            .as_mut()
            .ok_or(Errno::BADF)?
            .read_until(b'\n', &mut line)?;
        Ok(line)
    }

    /// Puts back what a program left unread.
    pub fn restore(&self, unread: Vec<u8>) {
        if let Some(inbox) = &mut lock(&self.inboxes)[self.side] {
            let later = std::mem::replace(inbox, unread.into());
            inbox.extend(later);
        }
    }

    pub fn close(&self) -> Result<()> {
        lock(&self.inboxes)[self.side].take().ok_or(Errno::BADF)?;
        Ok(())
    }
}
