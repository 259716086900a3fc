//! How a trapped call reaches a worker, and how a worker acts through the thread that made it.
//!
//! A worker thread takes each call, from the seccomp listener or, where there is none, from the
//! tracer. The tracer is one thread that traces the whole sandbox.

mod debuggers;
mod descriptors;
mod execute;
mod inject;
mod pages;
mod restart;
mod tracer;
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
mod transfers;
mod workers;

use std::cell::{Cell, RefCell};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use ancho_sys::Sysno;
use ancho_sys::notify::Listener;

pub(crate) use self::descriptors::take_by_pidfd;
pub(crate) use self::execute::Execution;
pub(crate) use self::inject::Held;
pub use self::pages::Contents;
pub(crate) use self::pages::Pages;
pub(crate) use self::restart::{INTERRUPTED, RESTART_ALWAYS, ignored_signals};
use self::restart::{LastCall, is_restart};
use self::tracer::Tracer;
use self::workers::Workers;
use crate::syscalls::Trapped;
use crate::{Family, Result, Table};

/// Receives the trapped calls of one sandbox.
#[derive(Debug)]
pub(crate) struct Interceptor {
    pub(crate) table: Table,
    pub(crate) listener: Listener,
    /// Reaches the abstract addresses of a traced sandbox's network namespace.
    sender: Option<OwnedFd>,
    pub(crate) family: Family,
    pages: Option<Pages>,
    pub(crate) tracer: Tracer,
    pub(crate) workers: Workers,
}

/// A thread that waits for the agent.
pub struct Caller {
    /// The thread, as the host numbers it.
    pub thread: i32,
    /// Which call it has made.
    pub number: Sysno,
    /// The argument registers.
    pub args: [u64; 6],
    /// The address of the instruction after the call.
    pub instruction: u64,
    /// Whether the call has needed a ptrace stop, which another tracer has kept from the agent.
    pub is_debugged: Cell<bool>,
    pub(crate) interceptor: Arc<Interceptor>,
    pub(crate) trapped: Trapped,
    pub(crate) wait: RefCell<Wait>,
}

/// What keeps the caller waiting.
pub(crate) enum Wait {
    /// A seccomp notification that has not been answered.
    Notified(u64),
    /// A ptrace stop.
    Held(Box<Held>),
}

impl Interceptor {
    pub(crate) fn new(
        table: Table,
        listener: Listener,
        sender: Option<OwnedFd>,
        family: Family,
        pages: Option<Pages>,
    ) -> Arc<Self> {
        Arc::new(Interceptor {
            table,
            listener,
            sender,
            family,
            pages,
            tracer: Tracer::default(),
            workers: Workers::default(),
        })
    }

    /// Answers notification `id` with `result`, or without one lets the kernel make the call.
    pub(crate) fn answer(
        &self,
        id: u64,
        thread: i32,
        call: Sysno,
        args: [u64; 6],
        result: Option<Result<i64>>,
    ) -> Result<()> {
        let Some(result) = result else {
            self.tracer.note(thread, LastCall::Continued(call, args));
            return self.listener.resume(id);
        };
        if result == Err(INTERRUPTED) {
            self.tracer.note(thread, LastCall::Interrupted(call, args));
        }
        if is_restart(result) {
            self.tracer.interrupt(thread);
        }
        self.listener.answer(id, result)
    }
}
