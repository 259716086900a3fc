//! Standing between the program and each of its descriptors that may lead to the terminal.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use ancho_policy::{Pattern, Policy};
use ancho_sandbox::Command;
use ancho_sys::signal::SignalSet;
use rustix::event::PollFlags;

use super::terminal::{CHUNK, Terminal, wait};
use crate::util::lock;

pub(super) struct Relay {
    terminal: Arc<Terminal>,
    /// What the program gets in place of each descriptor.
    stand_ins: Mutex<Vec<(RawFd, OwnedFd)>>,
    threads: Mutex<Vec<JoinHandle<()>>>,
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
            threads: Mutex::default(),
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
        relay.spawn(Terminal::carry)?;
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
        self.spawn(move |terminal| drop(carry_pipe(terminal, reader, file)))?;
        Ok(Some(writer.into()))
    }

    /// Starts a thread that takes none of the signals that are meant for the program.
    fn spawn(&self, work: impl FnOnce(&Terminal) + Send + 'static) -> io::Result<()> {
        let terminal = Arc::clone(&self.terminal);
        let mask = SignalSet::ALL.set_mask();
        let thread = std::thread::Builder::new().spawn(move || work(&terminal));
        mask.set_mask();
        lock(&self.threads).push(thread?);
        Ok(())
    }

    pub(super) fn terminal(&self) -> &Terminal {
        &self.terminal
    }

    pub(super) fn attach(&self, command: Command) -> Command {
        let stand_ins = std::mem::take(&mut *lock(&self.stand_ins));
        let give = |command: Command, (number, fd)| command.descriptor(number, fd, None);
        stand_ins.into_iter().fold(command, give)
    }

    /// Delivers the last of the output.
    pub(super) fn finish(&self) {
        self.terminal.end();
        for thread in lock(&self.threads).drain(..) {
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

fn carry_pipe(terminal: &Terminal, mut from: PipeReader, mut to: File) -> io::Result<()> {
    let mut buffer = [0; CHUNK];
    loop {
        let had_ended = terminal.has_ended();
        if !wait(&[from.as_fd()], PollFlags::IN) {
            match had_ended {
                true => return Ok(()),
                false => continue,
            }
        }
        let length = from.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        // A slow reader must not hold up a question.
        while !wait(&[to.as_fd()], PollFlags::OUT) {}
        let _turn = terminal.turn();
        to.write_all(&buffer[..length])?;
    }
}
