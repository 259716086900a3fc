//! The objects that capabilities refer to, and the system calls on them. Nothing here checks a privilege.

mod descriptor;
mod directory;
mod pipe;
mod reviews;

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{self, FileType};
use rustix::io::Errno;

use crate::fault::Result;
use crate::syntax::Kind;
pub use descriptor::{Descriptor, duplicate, new_descriptor, real_pipe};
pub use directory::Entry;
pub use pipe::PipeEnd;
pub use reviews::hide_reviews;

pub enum Object {
    File(Descriptor),
    Directory(Descriptor),
    /// A standard stream, or a pipe between two stages of a pipeline.
    Stream(Descriptor),
    Pipe(PipeEnd),
    /// With whether `socket-bind` has given it an address.
    Socket(Descriptor, AtomicBool),
    /// One that holds nothing of its own: a factory, the system, the clock or the environment.
    Plain(Kind),
}

impl Object {
    /// The file or directory that an `O_PATH` descriptor is open on.
    pub fn opened(descriptor: OwnedFd) -> Result<Object> {
        match FileType::from_raw_mode(fs::fstat(&descriptor)?.st_mode) {
            FileType::Symlink => Err(Errno::LOOP.into()),
            FileType::Directory => Ok(Object::Directory(Descriptor::new(descriptor))),
            _ => Ok(Object::File(Descriptor::new(descriptor))),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Object::File(_) => Kind::File,
            Object::Directory(_) => Kind::Directory,
            Object::Stream(_) | Object::Pipe(_) => Kind::PipeEnd,
            Object::Socket(..) => Kind::Socket,
            Object::Plain(kind) => *kind,
        }
    }

    pub fn descriptor(&self) -> Result<&Descriptor> {
        match self {
            Object::File(descriptor)
            | Object::Directory(descriptor)
            | Object::Stream(descriptor)
            | Object::Socket(descriptor, _) => Ok(descriptor),
            _ => Err(Errno::BADF.into()),
        }
    }

    /// The path of a file or directory, for a message.
    pub fn path(&self) -> Option<PathBuf> {
        match self {
            Object::File(descriptor) | Object::Directory(descriptor) => descriptor.path().ok(),
            _ => None,
        }
    }

    pub fn close(&self) -> Result<()> {
        match self {
            Object::Pipe(end) => end.close(),
            _ => self.descriptor()?.close(),
        }
    }
}

/// Locks `mutex`. A panic ends the whole run, so poisoning tells nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
