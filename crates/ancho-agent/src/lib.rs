//! The delegating agent: makes intercepted system calls on a sandbox's behalf.
//!
//! A handler copies the call's arguments once, resolves them to descriptors, asks the policy, and
//! makes the call itself. It lets the kernel go on with a call only for one of the reasons in
//! `reply::Continue`.
//!
//! Each module imports only those above it:
//!
//! | Module | Its job |
//! |---|---|
//! | `syscalls` | the table of system calls, as data |
//! | `family` | the sandbox's processes |
//! | `intercept` | receiving calls from seccomp or ptrace, and making a caller run a call |
//! | `caller`, `reply` | one call's arguments, memory and descriptors, and how it ends |
//! | `hooks` | what rules and `--explain` are shown |
//! | `fs` | from a path or a descriptor to a file whose rights have been checked |
//! | `files`, `net`, `process`, `ipc`, `nest`, `fast_path` | the handlers |
//! | `dispatch`, `agent` | from a trapped call to its handler |
//!
//! This crate is internal. It is public only so that `ancho-sandbox`, which is the interface to use,
//! can call it, and any of it may change in any release.

mod agent;
mod caller;
mod dispatch;
mod family;
mod fast_path;
mod files;
mod fs;
mod hooks;
mod intercept;
mod ipc;
mod nest;
mod net;
mod process;
mod reply;
pub mod syscalls;

pub use agent::{Agent, Setup};
pub use ancho_plan::{Traps, Tree};
pub use family::{Family, Status};
pub use fast_path::Loader;
pub use fs::{EntryLock, Inherited};
pub use hooks::{Attempt, Audit, Event, Hooks, Operand};
pub use intercept::{Caller, Contents};
pub use nest::{NestConnection, Supervisor};
#[cfg(fuzzing)]
pub use net::fuzzing::fuzz;
pub use net::{Address, BoundedMap, Known, MessageHeader, Socket};
pub use net::{Interfaces, Listeners, NameServer, Network, NetworkSetup, Proxy};
pub use syscalls::{RuleCase, Table};

type Result<T> = std::result::Result<T, ancho_sys::Errno>;

/// Tells one file from every other that exists at the same time: its device and inode numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity(pub u64, pub u64);

impl From<&rustix::fs::Stat> for Identity {
    fn from(stat: &rustix::fs::Stat) -> Identity {
        Identity(stat.st_dev, stat.st_ino)
    }
}

/// Locks a mutex. A panic in the agent ends the sandbox, so a poisoned lock decides nothing more.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
