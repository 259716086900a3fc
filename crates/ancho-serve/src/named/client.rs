//! The end that `ancho exec`, `ancho list` and `ancho stop` hold.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ancho_errors::Error;
use ancho_errors::text::nearest;
use ancho_sys::Errno;
use rustix::fs::{Mode, OFlags};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags};
use serde::de::DeserializeOwned;

use super::{Description, Farewell, Greeting, Key, Loan, Name, PATIENCE, Request, VERSION};
use crate::Release;
use crate::wire::{self, Wire};

/// A connection to one of this user's sandboxes, good for one request.
pub struct Client {
    name: Name,
    socket: OwnedFd,
    /// The sandbox's ancho.
    pub pid: Pid,
}

/// A worker that a sandbox has lent. Dropping this has it kill its command.
pub struct Borrowed {
    client: Client,
    worker: OwnedFd,
    collects_denials: bool,
}

/// The names of this user's sandboxes, and perhaps of some that are no longer there.
pub fn list() -> Result<BTreeSet<Name>, Error> {
    let table = std::fs::read("/proc/net/unix");
    let table = table.map_err(|cause| Error::cannot("read /proc/net/unix", cause))?;
    let (table, prefix) = (
        String::from_utf8_lossy(&table),
        format!(" @{}", super::prefix()),
    );
    let names = table.lines().filter_map(|line| line.split_once(&prefix));
    Ok(names.filter_map(|(_, name)| name.parse().ok()).collect())
}

impl Client {
    /// Connects to the sandbox `name`.
    pub fn connect(name: &Name) -> Result<Client, Error> {
        let connect = || {
            let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
            let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
            sockopt::set_socket_timeout(&socket, Timeout::Send, Some(PATIENCE))?;
            net::connect(&socket, &name.address())?;
            Ok((sockopt::socket_peercred(&socket)?, socket))
        };
        match connect() {
            Ok((peer, socket)) if peer.uid == rustix::process::geteuid() => Ok(Client {
                name: name.clone(),
                socket,
                pid: peer.pid,
            }),
            Ok(_) => Err(
                Error::refused(format!("another user has taken the name {name}"))
                    .with_help("start the sandbox under another name"),
            ),
            Err(Errno::CONNREFUSED) => Err(missing(name)),
            Err(errno) => Err(unreachable(name, errno)),
        }
    }

    /// What `ancho list` shows.
    pub fn describe(&self) -> Result<Description, Error> {
        self.ask(Request::Describe)
            .map(|(description, _)| description)
    }

    /// Ends the sandbox, and waits until its name is free.
    pub fn stop(self) -> Result<Farewell, Error> {
        let pidfd = rustix::process::pidfd_open(self.pid, PidfdFlags::empty());
        let pidfd = pidfd.map_err(|errno| unreachable(&self.name, errno))?;
        let (farewell, _) = self.ask(Request::Stop)?;
        wire::is_readable(pidfd, None);
        Ok(farewell)
    }

    /// Borrows a worker for one command.
    pub fn borrow(self) -> Result<Borrowed, Error> {
        let (loan, mut fds) = self.ask::<Loan>(Request::Borrow)?;
        Ok(Borrowed {
            collects_denials: loan?,
            worker: fds
                .pop()
                .ok_or_else(|| unreachable(&self.name, Errno::BADMSG))?,
            client: self,
        })
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<(T, Vec<OwnedFd>), Error> {
        let failed = |errno| match errno {
            // It was ending.
            Errno::PIPE | Errno::CONNRESET => missing(&self.name),
            _ => unreachable(&self.name, errno),
        };
        let greeting = Wire::new(&self.socket, Some(PATIENCE)).receive::<Greeting>();
        let ((version, key_fd), _) = greeting.map_err(failed)?;
        if version != VERSION {
            let message = format!("another version of ancho started the sandbox {}", self.name);
            let help = format!(
                "use that version, or end it with: kill {}",
                self.pid.as_raw_pid()
            );
            return Err(Error::refused(message).with_help(help));
        }
        let key = self.read_key(key_fd).map_err(|errno| {
            unreachable(&self.name, errno).with_help("only its owner can, from outside any sandbox")
        })?;
        let wire = Wire::new(&self.socket, None);
        wire.send(&(key, request), &[]).map_err(failed)?;
        wire.receive().map_err(failed)
    }

    fn read_key(&self, number: i32) -> Result<Key, Errno> {
        let path = format!("/proc/{}/fd/{number}", self.pid.as_raw_pid());
        let file = rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
        let mut key = Key::default();
        rustix::io::pread(file, &mut key, 0)?;
        Ok(key)
    }
}

impl Borrowed {
    /// The worker's socket.
    pub fn worker(&self) -> BorrowedFd<'_> {
        self.worker.as_fd()
    }

    /// Gives the worker back, with the outputs that a background process still holds.
    pub fn give_back(self, release: Release, held: &[OwnedFd]) -> Farewell {
        let wire = Wire::new(&self.client.socket, None);
        let held: Vec<_> = held.iter().map(AsFd::as_fd).collect();
        let _ = wire.send(&release, &held);
        if !super::awaits_farewell(release, self.collects_denials) {
            return Farewell::default();
        }
        wire.receive()
            .map(|(farewell, _)| farewell)
            .unwrap_or_default()
    }
}

fn missing(name: &Name) -> Error {
    let names = list().unwrap_or_default();
    let others = names
        .iter()
        .filter(|it| *it != name)
        .map(|it| it.0.as_str());
    let help = match nearest(&name.0, others) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("start it with: ancho start {name} [OPTION]..."),
    };
    Error::refused(format!("no sandbox is named {name}")).with_help(help)
}

fn unreachable(name: &Name, errno: Errno) -> Error {
    Error::cannot(format_args!("reach the sandbox {name}"), errno)
}
