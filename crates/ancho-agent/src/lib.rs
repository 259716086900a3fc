//! The delegating agent: makes intercepted system calls on a sandbox's behalf.
//!
//! A handler copies the call's arguments once, resolves them to descriptors, asks the policy, and
//! makes the call itself. It lets the kernel go on with a call only where the kernel would refuse
//! all that the policy refuses, whatever the call's pointers then hold.
//!
//! This crate is internal. It is public only so that `ancho-sandbox`, which is the interface to use,
//! can call it, and any of it may change in any release.

mod agent;
mod call;
mod family;
mod files;
mod handlers;
mod hooks;
mod intercept;
mod net;
mod planned;
mod table;

pub use agent::{Agent, Setup, Tree};
pub use call::Call;
pub use family::{Family, Status};
pub use files::EntryLock;
pub use files::{Identity, Inherited, Mount, MountKind, Namespace, Node, Root, Shebang};
pub use handlers::exec::read_pointers;
pub use handlers::supervisor::{Petition, Supervisor};
pub use hooks::{Attempt, Event, Hooks, Operand};
#[cfg(fuzzing)]
pub use net::fuzzing::fuzz;
pub use net::{Interfaces, NameServer, Network, NetworkSetup, Proxy, Socket};
pub use table::{RuleCase, Table, Traps};

type Result<T> = std::result::Result<T, ancho_sys::Errno>;

/// Locks a mutex. A panic in the agent ends the run, so a poisoned lock guards nothing any more.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
