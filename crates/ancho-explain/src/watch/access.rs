//! One thing that a sandbox did, or tried to.

use std::fmt;
use std::os::fd::RawFd;
use std::path::PathBuf;

use ancho_policy::{NetworkAccess, Request, Rights};

use super::events::Process;
use super::remedy::{MOVING, REMOVING};
use super::{Flag, Obstacle, text};

/// An act, and the process behind it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Access {
    /// The process, as the host numbers it, or zero if that is not known.
    pub process: i32,
    /// The name that the process gives itself, which may be anything.
    pub name: String,
    /// What it did, or tried to.
    pub act: Act,
}

/// What can be allowed or denied.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Act {
    /// Using rights on a file, or on its directory to make, move or remove it.
    File {
        /// The sandbox's name for the file.
        path: PathBuf,
        /// The rights.
        rights: Rights,
    },
    /// Using a socket.
    Network(NetworkAccess),
    /// Sending an HTTP request.
    Http {
        /// Such as `GET`.
        method: String,
        /// What it asks for.
        url: String,
    },
    /// Making a system call that a sandbox may not make.
    Call {
        /// The call.
        name: &'static str,
        /// What it was for, and the error that it got.
        detail: String,
    },
    /// Running this 32-bit program.
    Foreign(PathBuf),
    /// Using a descriptor that was not passed.
    Descriptor(RawFd),
}

/// An access that was denied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Denial {
    /// What was tried.
    pub access: Access,
    /// The narrowest flag that allows it, or why none does.
    pub remedy: Result<Flag, Obstacle>,
}

impl Denial {
    /// The denial of `access`.
    #[doc(hidden)]
    pub fn new(access: Access, remedy: Result<Flag, Obstacle>) -> Denial {
        Denial { access, remedy }
    }
}

impl Access {
    /// An act that the agent has not seen, and whose process is therefore known only as `name`.
    #[doc(hidden)]
    pub fn outside(name: &str, act: Act) -> Access {
        Access {
            process: 0,
            name: name.to_owned(),
            act,
        }
    }

    pub(super) fn new(process: &Process, act: Act) -> Access {
        Access {
            process: process.id,
            name: process.name.clone(),
            act,
        }
    }
}

impl Act {
    pub(super) fn of_network(access: &NetworkAccess) -> Act {
        match access.clone() {
            NetworkAccess::Request(Request { method, url, .. }) => Act::Http { method, url },
            access => Act::Network(access),
        }
    }

    /// For a use of a socket, the name of the right, and the address or name that it was for.
    #[doc(hidden)]
    pub fn on_network(&self) -> Option<(&'static str, String)> {
        Some(match self {
            Act::Network(NetworkAccess::Connect(target)) => ("connect", target.to_string()),
            Act::Network(NetworkAccess::Listen(listen)) => ("listen", listen.to_string()),
            Act::Network(NetworkAccess::Lookup(name)) => ("resolve", name.clone()),
            Act::Network(_) => ("socket", String::new()),
            _ => return None,
        })
    }
}

/// Prints as `read /etc/motd (+read)`, with nothing in it that a terminal would obey.
impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Act::File { path, rights } => {
                write!(f, "{} {} ({rights})", verb(*rights), text::plain(path))
            }
            Act::Network(NetworkAccess::Connect(target)) => {
                write!(f, "connect to {}", text::plain(target.to_string()))
            }
            Act::Network(NetworkAccess::Listen(address)) => write!(f, "listen on {address}"),
            Act::Network(NetworkAccess::Lookup(name)) => {
                write!(f, "resolve the name {}", text::plain(name))
            }
            Act::Network(_) => f.write_str("make an Internet socket"),
            Act::Http { method, url } => {
                write!(f, "send {} {}", text::plain(method), text::plain(url))
            }
            Act::Call { name, detail } => write!(f, "make the system call {name}{detail}"),
            Act::Foreign(path) => write!(f, "run the 32-bit program {}", text::plain(path)),
            Act::Descriptor(number) => {
                write!(f, "use descriptor {number}, which was not passed")
            }
        }
    }
}

fn verb(rights: Rights) -> &'static str {
    let verbs = [
        (Rights::CREATE_FILE | Rights::ADD_SYMLINK, "create"),
        (Rights::CREATE_DIR, "make the directory"),
        (Rights::ADD_LINK | Rights::RENAME_TO, "move or link to"),
        (MOVING, "move"),
        (Rights::LINK, "move or link"),
        (REMOVING, "remove"),
        (Rights::WRITE, "write"),
        (Rights::APPEND, "append to"),
        (!Rights::READ_ONLY, "change"),
        (Rights::EXEC, "execute"),
        (Rights::CONTENTS, "list"),
        (Rights::READ, "read"),
        (Rights::CHDIR, "enter"),
    ];
    let found = verbs.iter().find(|(any, _)| rights.intersects(*any));
    found.map_or("look at", |(_, verb)| verb)
}
