//! Sandboxes that have a name, and the socket by which their owner reaches them.
//!
//! The name is that of an abstract socket, so it goes with the process that listens, however that
//! ends, and no sandbox can take it: each has abstract names of its own. Both ends check that the
//! other is the same user. That would let in a sandbox which is granted the address, so a client
//! must also show a key. The key is in a memory file of the listening process. Reading that through
//! `/proc` takes the right to look into the process, which its user has and no sandbox does.

mod client;
mod listener;

use std::ffi::OsString;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use ancho_errors::Error;
use rustix::net::SocketAddrUnix;
use serde::{Deserialize, Serialize};

pub use self::client::{Borrowed, Client, list};
pub use self::listener::{Listener, Messages};
use crate::{Ending, Release};

/// Both ends must have the same. Raise the last number when a message changes.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");
/// How long the other end has to answer what takes it no time.
const PATIENCE: Duration = Duration::from_secs(10);
const LONGEST_NAME: usize = 64;

type Key = [u8; 32];

/// A sandbox's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Name, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if text.is_empty() || text.len() > LONGEST_NAME || !text.bytes().all(is_allowed) {
            return Err(format!(
                "a name is up to {LONGEST_NAME} letters, digits, and any of - _ ."
            ));
        }
        Ok(Name(text.to_owned()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Name {
    fn address(&self) -> SocketAddrUnix {
        let name = prefix() + &self.0;
        SocketAddrUnix::new_abstract_name(name.as_bytes()).expect("a short name")
    }
}

/// What the addresses of this user's sandboxes start with. Containers that share a network
/// namespace cannot reach each other's, so each PID namespace has its own names.
fn prefix() -> String {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |it| it.ino());
    let user = rustix::process::geteuid().as_raw();
    format!("ancho-start/{user}/{namespace}/")
}

/// What `ancho list` shows of a sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    /// The engine that enforces its policy.
    pub engine: String,
    /// When it was started.
    pub started: SystemTime,
    /// Where it was started.
    pub directory: OsString,
    /// The ID of the review that holds its changes.
    pub review: Option<String>,
}

/// The listener's first message: its [`VERSION`], and the descriptor that holds its key.
type Greeting = (String, i32);

/// What a client wants. It sends this with the key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Request {
    /// Answered with a [`Description`].
    Describe,
    /// Answered with a [`Loan`]. The client then sends a [`Release`], with the outputs that are still
    /// held, and is answered with a [`Farewell`].
    Borrow,
    /// Answered with a [`Farewell`].
    Stop,
}

/// Whether denials are collected. A worker's socket comes along.
type Loan = Result<bool, Error>;

/// The last answer to a client.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Farewell {
    /// What ancho has to say, for standard error.
    pub text: String,
    /// How the sandbox ended, if it has.
    pub ending: Option<Ending>,
}

/// Whether a client waits for its [`Farewell`] after giving a worker back.
fn awaits_farewell(release: Release, collects_denials: bool) -> bool {
    collects_denials || matches!(release, Release::Killed | Release::Lost)
}
