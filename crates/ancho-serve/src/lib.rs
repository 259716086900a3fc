//! Sandboxes that stay up, and run command after command.
//!
//! The program of such a sandbox is a *server*: ancho's own binary, confined like any other. For
//! each command that runs at once it forks a *worker*, a subreaper that starts the command and can
//! kill all that descends from it. A command can take over both, so nothing that they say is trusted.
//!
//! Outside, a [`Sandbox`] lends workers, either to the JSON protocol of [`rpc`] or, through
//! [`named`], to `ancho exec`. A command's streams are always new pipes, or a pty that was opened
//! inside. It never holds a descriptor of its caller's.
//!
//! This crate is internal, and any of it may change in any release.

pub mod inside;
pub mod named;
mod process;
pub mod pumps;
pub mod rpc;
mod sandbox;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use crate::process::{Control, Outcome, Process, Release, Unstarted};
pub use crate::sandbox::{Ending, Facts, Sandbox};
pub use crate::wire::{Job, Order, Step, Stream, Task, Terminal};

/// Locks `mutex`. A panic ends the whole run, so poisoning tells nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread that nobody joins.
fn spawn(work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().spawn(work).map(drop)
}
