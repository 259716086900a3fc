//! The end that `ancho start` holds.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use ancho_errors::Error;
use ancho_sys::Errno;
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::rand::GetRandomFlags;

use super::{Description, Farewell, Key, Loan, Name, PATIENCE, Request, VERSION};
use crate::sandbox::discard;
use crate::wire::Wire;
use crate::{Release, Sandbox, spawn};

const BACKLOG: i32 = 1024;
/// How long to wait for descriptors or memory before accepting again.
const RETRY: Duration = Duration::from_millis(10);

/// A name that has been taken.
pub struct Listener {
    socket: OwnedFd,
    key: Key,
    key_file: File,
}

/// What ancho has written to standard error while nobody was there to read it.
pub struct Messages {
    file: File,
    /// How much of it has been shown.
    shown: u64,
}

impl Messages {
    /// Writes beyond this fail.
    const LARGEST: u64 = 1 << 20;

    /// An empty memory file.
    pub fn new() -> io::Result<Messages> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("ancho-messages", flags)?);
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize);
        file.set_len(Messages::LARGEST.min(limit.current.unwrap_or(u64::MAX)))?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::GROW)?;
        Ok(Messages { file, shown: 0 })
    }

    /// What has been written and not shown.
    pub fn text(&self) -> String {
        let end = (&self.file).stream_position().unwrap_or(0);
        let mut bytes = vec![0; end.saturating_sub(self.shown) as usize];
        let _ = self.file.read_exact_at(&mut bytes, self.shown);
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Counts all that has been written as shown.
    pub fn skip(&mut self) {
        self.shown = self.file.stream_position().unwrap_or(0);
    }
}

impl AsFd for Messages {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// All that the clients of one sandbox are served from.
struct Service {
    listener: Listener,
    sandbox: Arc<Sandbox>,
    description: Description,
    messages: Messages,
}

impl Listener {
    /// Takes `name`, for as long as this process lives.
    pub fn bind(name: &Name) -> Result<Listener, Error> {
        Listener::open(name).map_err(|cause| match Errno::from_io_error(&cause) {
            Some(Errno::ADDRINUSE) => Error::refused(format!("the name {name} is taken"))
                .with_help(format!(
                    "choose another, or end that sandbox with: ancho stop {name}"
                )),
            _ => Error::cannot(format_args!("take the name {name}"), cause),
        })
    }

    fn open(name: &Name) -> io::Result<Listener> {
        let mut key = Key::default();
        rustix::rand::getrandom(&mut key, GetRandomFlags::empty())?;
        let mut key_file = File::from(rustix::fs::memfd_create("ancho-key", MemfdFlags::CLOEXEC)?);
        key_file.write_all(&key)?;
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        net::bind(&socket, &name.address())?;
        net::listen(&socket, BACKLOG)?;
        Ok(Listener {
            socket,
            key,
            key_file,
        })
    }

    /// Serves each client on a thread of its own, for good.
    pub fn serve(self, sandbox: Arc<Sandbox>, mut description: Description, messages: Messages) {
        description.engine = sandbox.engine().to_owned();
        description.review = sandbox.facts().review.clone();
        let service = Arc::new(Service {
            listener: self,
            sandbox,
            description,
            messages,
        });
        let owner = rustix::process::geteuid();
        loop {
            let Ok(client) = net::accept_with(&service.listener.socket, SocketFlags::CLOEXEC)
            else {
                std::thread::sleep(RETRY);
                continue;
            };
            if net::sockopt::socket_peercred(&client).is_ok_and(|peer| peer.uid == owner) {
                let service = Arc::clone(&service);
                let _ = spawn(move || _ = service.answer(&client));
            }
        }
    }
}

impl Service {
    fn answer(&self, client: &OwnedFd) -> Result<(), Errno> {
        let wire = Wire::new(client, Some(PATIENCE));
        wire.send(&(VERSION, self.listener.key_file.as_raw_fd()), &[])?;
        let ((key, request), _) = wire.receive::<(Key, Request)>()?;
        // The time that this takes says nothing of the key.
        let pairs = key.iter().zip(&self.listener.key);
        if pairs.fold(0, |differences, (one, other)| differences | (one ^ other)) != 0 {
            return Err(Errno::ACCESS);
        }
        let _caller = self.sandbox.caller();
        let wire = Wire::new(client, None);
        match request {
            Request::Describe => wire.send(&self.description, &[]),
            Request::Borrow => self.lend(&wire),
            Request::Stop => {
                let ending = Some(self.sandbox.stop().clone());
                let text = self.messages.text();
                wire.send(&Farewell { text, ending }, &[])
            }
        }
    }

    fn lend(&self, wire: &Wire<'_>) -> Result<(), Errno> {
        let lease = match self.sandbox.lease() {
            Ok(lease) => lease,
            Err(Ok(errno)) => {
                let error = Error::cannot("start a process in the sandbox", errno)
                    .with_help("it may have as many as --processes allows");
                return wire.send(&Loan::Err(error), &[]);
            }
            Err(Err(ending)) => {
                let error = Error::refused(format!("the sandbox {}", ending.reason));
                return wire.send(&Loan::Err(error), &[]);
            }
        };
        let denials = lease.denials.clone();
        wire.send(&Loan::Ok(denials.is_some()), &[lease.socket()])?;
        let (release, held) = wire.receive::<Release>()?;
        held.into_iter().for_each(discard);
        let ending = lease.give_back(release).cloned();
        if !super::awaits_farewell(release, denials.is_some()) {
            return Ok(());
        }
        let text = match (&ending, denials) {
            (Some(_), _) => self.messages.text(),
            (None, Some(denials)) if !denials.denials().is_empty() => denials.to_string(),
            (None, _) => String::new(),
        };
        wire.send(&Farewell { text, ending }, &[])
    }
}
