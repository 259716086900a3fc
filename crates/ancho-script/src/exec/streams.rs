//! Connects a program's standard streams to capabilities.
//!
//! A program gets the descriptor itself where that allows no more than the capability does.
//! Otherwise it gets a pipe, and a thread carries the bytes.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use ancho_policy::Rights;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, retry_on_intr};

use crate::fault::{Fault, Result, describe};
use crate::object::{Descriptor, Object, duplicate, real_pipe};
use crate::syntax::Kind;
use crate::value::Capability;

const CHUNK_SIZE: usize = 1 << 16;

type Relay = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
pub struct Streams {
    relays: Vec<Relay>,
    /// A script's pipe that the program reads, and the real pipe that holds its bytes meanwhile.
    borrowed: Option<(Capability, File)>,
}

/// A descriptor for a standard stream that goes in no direction but those that `stream` allows.
fn one_way(stream: &Capability, mode: OFlags, opposite: Rights) -> Result<Option<File>> {
    let descriptor = stream.descriptor()?;
    let file = descriptor.file()?;
    let kind = file.metadata()?.file_type();
    let is_sequential = kind.is_fifo() || kind.is_char_device() || kind.is_socket();
    let is_one_way = fcntl_getfl(&*file)? & OFlags::RWMODE == mode;
    // A file that is open for writing can be truncated, which no privilege of a pipe end allows.
    if (is_one_way && (is_sequential || mode == OFlags::RDONLY))
        || (is_sequential && stream.privileges().rights().intersects(opposite))
    {
        return duplicate(&*file).map(Some);
    }
    if kind.is_char_device() {
        return Ok(descriptor.reopen(mode).ok());
    }
    Ok(None)
}

/// Whether two outputs lead to one place, so that they must share a descriptor to stay in order.
pub fn is_one_place(a: &Capability, b: &Capability) -> bool {
    let identity = |capability: &Capability| {
        let metadata = capability.descriptor().ok()?.file().ok()?.metadata().ok()?;
        if !metadata.is_file() {
            return None;
        }
        Some((capability.kind(), metadata.dev(), metadata.ino()))
    };
    a.is(b) || identity(a).is_some_and(|first| identity(b) == Some(first))
}

/// The privilege that `target` needs to be a program's output.
pub fn output_right(target: &Capability) -> Rights {
    match target.kind() {
        Kind::Socket => Rights::SEND,
        // On a pipe end, the two privileges allow the same.
        Kind::PipeEnd if target.privileges().rights().contains(Rights::WRITE) => Rights::WRITE,
        _ => Rights::APPEND,
    }
}

impl Streams {
    pub fn input(&mut self, source: &Capability) -> Result<OwnedFd> {
        let direct = match source.object() {
            Object::File(file) => Some(file.reopen(OFlags::RDONLY)?),
            Object::Stream(_) => one_way(source, OFlags::RDONLY, Rights::OVERWRITE)?,
            _ => None,
        };
        if let Some(direct) = direct {
            return Ok(direct.into());
        }
        let [reader, mut writer] = real_pipe()?;
        if let Object::Pipe(end) = source.object() {
            self.borrowed = Some((source.clone(), duplicate(&reader)?));
            let bytes = end.receive()?;
            self.relays
                .push(Box::new(move || Ok(writer.write_all(&bytes)?)));
        } else {
            let file = source.descriptor()?.file()?;
            self.relays.push(Box::new(move || feed(&file, &writer)));
        }
        Ok(reader.into())
    }

    /// `target` has its [`output_right`].
    pub fn output(&mut self, target: &Capability) -> Result<OwnedFd> {
        let sink = match target.object() {
            Object::Pipe(_) => None,
            Object::File(descriptor) => {
                let file = descriptor
                    .created()?
                    .reopen(OFlags::WRONLY | OFlags::APPEND)?;
                if target.privileges().rights().contains(Rights::OVERWRITE)
                    || file.metadata()?.file_type().is_fifo()
                {
                    return Ok(file.into());
                }
                Some(Arc::new(file))
            }
            Object::Stream(descriptor) => match one_way(target, OFlags::WRONLY, Rights::READ)? {
                Some(direct) => return Ok(direct.into()),
                None => Some(descriptor.file()?),
            },
            _ => Some(target.descriptor()?.file()?),
        };
        self.relay_to(target, sink)
    }

    /// The standard error of this process, for a program whose script directs it nowhere.
    pub fn own_errors(&mut self) -> Result<OwnedFd> {
        let errors = Descriptor::new(duplicate(io::stderr())?);
        let file = errors.file()?;
        let target = Capability::limited(Object::Stream(errors), Rights::APPEND);
        // A program that held the terminal could read what is typed, and nobody handed it that.
        if file.is_terminal() {
            return self.relay_to(&target, Some(file));
        }
        self.output(&target)
    }

    /// A pipe whose bytes go to `sink`, or without one to the script's pipe `target`.
    fn relay_to(&mut self, target: &Capability, sink: Option<Arc<File>>) -> Result<OwnedFd> {
        let ([reader, writer], target) = (real_pipe()?, target.clone());
        self.relays.push(Box::new(move || {
            drain(reader, |bytes| match (target.object(), sink.as_deref()) {
                (Object::Pipe(end), _) => end.send(bytes),
                (_, sink) => Ok(sink.ok_or(Errno::BADF)?.write_all(bytes)?),
            })
        }));
        Ok(writer.into())
    }

    /// Carries bytes while `run` runs. It must drop every descriptor that it was given.
    pub fn during<T>(self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        thread::scope(|scope| {
            let mut relays = Vec::new();
            let started: io::Result<()> = self.relays.into_iter().try_for_each(|relay| {
                relays.push(thread::Builder::new().spawn_scoped(scope, relay)?);
                Ok(())
            });
            let outcome = match started {
                Ok(()) => run(),
                Err(error) => {
                    // Closing the program's ends lets the relays that did start finish.
                    drop(run);
                    Err(Fault::new(format!("cannot start a thread: {error}")))
                }
            };
            if let Some(borrowed) = self.borrowed {
                give_back(borrowed)?;
            }
            for relay in relays {
                let carried = relay.join().unwrap_or_else(|panic| resume_unwind(panic));
                if let Err(Fault::System(errno)) = carried
                    && !matches!(errno, Errno::PIPE | Errno::CONNRESET)
                {
                    let reason = describe(errno);
                    return Err(Fault::new(format!(
                        "cannot carry the program's input or output: {reason}"
                    )));
                }
            }
            outcome
        })
    }
}

/// Returns to a script's pipe what the program did not read.
fn give_back((source, mut reader): (Capability, File)) -> Result<()> {
    // The program shared this open file, and may have made it non-blocking.
    fcntl_setfl(&reader, OFlags::empty())?;
    let mut unread = Vec::new();
    reader.read_to_end(&mut unread)?;
    if let Object::Pipe(end) = source.object() {
        end.restore(unread);
    }
    Ok(())
}

fn drain(reader: File, mut deliver: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK_SIZE);
    while retry_on_intr(|| rustix::io::read(&reader, rustix::buffer::spare_capacity(&mut chunk)))?
        > 0
    {
        deliver(&chunk)?;
        chunk.clear();
    }
    Ok(())
}

/// Copies from `source` until it ends or the program stops reading.
fn feed(source: &File, mut writer: &File) -> Result<()> {
    let mut chunk = vec![0; CHUNK_SIZE];
    loop {
        let mut watched = [
            PollFd::new(source, PollFlags::IN),
            PollFd::new(writer, PollFlags::empty()),
        ];
        retry_on_intr(|| poll(&mut watched, None))?;
        if !watched[1].revents().is_empty() {
            return Ok(());
        }
        match retry_on_intr(|| rustix::io::read(source, &mut chunk[..]))? {
            0 => return Ok(()),
            length => writer.write_all(&chunk[..length])?,
        }
    }
}
