//! What ancho and the proxy say to each other.

#![allow(missing_docs)]

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use ancho_http::Site;
use ancho_http::upstream::{Upstream, Upstreams};
use ancho_sys::Errno;
use ancho_sys::channel::Channel;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The first message to the proxy.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// Each value of `--http`.
    pub rules: Vec<String>,
    pub secrets: Vec<Secret>,
    pub socks: Option<Upstream>,
    pub upstreams: Upstreams,
    /// Given if the run has a CA. The proxy then answers with a `Result<Trust, String>`.
    pub stores: Option<Stores>,
}

/// It has no `Debug`, so that it cannot be printed by mistake.
#[derive(Serialize, Deserialize)]
pub struct Secret {
    /// The value of `--secret`.
    pub usage: String,
    pub placeholder: String,
    pub value: String,
}

/// The host's files from which the sandbox would have taken its trust.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stores {
    pub bundles: Vec<PathBuf>,
    pub java: Vec<PathBuf>,
}

/// The same with the run's CA: one bundle for all, and each of Java's stores.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trust {
    pub bundle: Vec<u8>,
    pub java: Vec<Vec<u8>>,
}

/// From ancho to the proxy.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Serves the connection that comes with this.
    Carry(Connection),
    /// Connects through the SOCKS server. [`Report::Done`] brings the socket.
    Dial {
        id: u64,
        address: SocketAddr,
    },
    /// Passes bytes between the two sockets that come with this: the sandbox's, then the server's.
    Join {
        sandbox: u64,
    },
    /// Says [`Report::Done`] once all that an ended sandbox wrote has been passed on.
    Flush {
        id: u64,
        sandbox: u64,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
}

/// A connection whose address is granted.
#[derive(Debug, Serialize, Deserialize)]
pub struct Connection {
    pub asker: Asker,
    /// What the sandbox connected to.
    pub address: SocketAddr,
    /// The name for which that address was made up, if it was.
    pub stands_for: Option<String>,
    /// The names that have that address, and under which it may be reached.
    pub names: Vec<String>,
    /// Whether it may be reached under no other name, and not without one.
    pub is_checked: bool,
    /// Whether the address itself is granted, so that no upstream proxy is used.
    pub is_direct: bool,
    /// Whether someone wants to hear of each request that a rule allows.
    pub is_watched: bool,
}

/// The sandbox and the thread that made a connection.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Asker {
    pub sandbox: u64,
    pub thread: i32,
}

/// From the proxy to ancho.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Done {
        id: u64,
        errno: Option<i32>,
    },
    Ask {
        id: u64,
        asker: Asker,
        question: Question,
    },
    /// What the user must hear, since the program cannot be told.
    Warning(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// May this be reached?
    Site { site: Site, port: u16 },
    /// At which addresses may this name be reached?
    Addresses { name: String, port: u16 },
    /// May this request be made? `rule` is the narrowest that allows it.
    Request {
        method: String,
        url: String,
        rule: String,
        is_granted: bool,
    },
    /// Is it certain that whatever has answered at this loopback port is outside the sandbox?
    IsOutside { port: u16 },
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Yes,
    No,
    Addresses(Vec<IpAddr>),
}

pub fn send<S: AsFd>(
    channel: &Channel<S>,
    message: &impl Serialize,
    descriptors: &[BorrowedFd<'_>],
) -> Result<(), Errno> {
    let bytes = postcard::to_allocvec(message).map_err(|_| Errno::INVAL)?;
    channel.send(&bytes, descriptors)
}

pub fn receive<T: DeserializeOwned, S: AsFd>(
    channel: &Channel<S>,
) -> Result<(T, Vec<OwnedFd>), Errno> {
    let message = channel.receive()?;
    let value = postcard::from_bytes(&message.bytes).map_err(|_| Errno::BADMSG)?;
    Ok((value, message.descriptors))
}
