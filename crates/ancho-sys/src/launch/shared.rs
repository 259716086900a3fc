//! What the host, the keeper and the program all see.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use rustix::event::EventfdFlags;

use super::cells::{Bell, Gate, Slot};
use super::clone::own_pidfd;
use super::meter::Meter;
use super::stack::Stack;
use super::{Failure, Plan, Step};
use crate::landlock::Ruleset;
use crate::raw::{self, input};
use crate::{Errno, Sysno};

/// A plan, with what the host has to allocate for it.
#[derive(Debug)]
pub(super) struct Orders {
    pub(super) plan: Plan,
    /// The plan's strings, as `execve` wants them.
    pub(super) arguments: Vec<usize>,
    pub(super) environment: Vec<usize>,
    pub(super) meter: Option<Meter>,
}

impl Orders {
    /// Makes one of the [`OWN_CALLS`](super::OWN_CALLS).
    ///
    /// # Safety
    ///
    /// As for any system call.
    pub(super) unsafe fn own_call<const N: usize>(
        &self,
        call: Sysno,
        given: [usize; N],
    ) -> Result<usize, Errno> {
        let mut args = [0, 0, 0, 0, 0, self.plan.pass as usize];
        args[..N].copy_from_slice(&given);
        // SAFETY: none of these calls uses its last argument, and the caller vouches for the rest.
        unsafe { raw::syscall(call, args) }
    }
}

/// What the keeper of a view is told, in this order, while it is already at work.
#[derive(Debug)]
pub(super) struct Post {
    pub(super) identity: Vec<Step>,
    /// Whether the keeper has back the processors that the program is to inherit.
    pub(super) is_placed: AtomicBool,
    /// The steps that build the view, and the ruleset that takes their rules.
    pub(super) steps: OnceLock<(Vec<Step>, Arc<Ruleset>)>,
    /// Whether nothing more will come.
    pub(super) is_closed: AtomicBool,
    /// Rung after each change, and after [`Shared::orders`] is set.
    pub(super) bell: Bell,
}

#[derive(Debug)]
pub(super) struct Shared {
    /// There is one if there is a view.
    pub(super) post: Option<Post>,
    pub(super) orders: OnceLock<Orders>,
    pub(super) program_stack: Stack,
    /// Readable once the host process has ended.
    pub(super) host: OwnedFd,
    /// Counts up when the program is confined, and when it stops.
    pub(super) news: OwnedFd,
    /// The keeper and the program each add one when they have descriptor tables of their own.
    detached: AtomicU32,
    pub(super) children_were_ignored: AtomicBool,
    pub(super) is_beneath_listener: AtomicBool,
    /// Opens once there are orders.
    pub(super) ordered: Gate,
    /// Opens once the view is built, if there is one.
    pub(super) built: Gate,
    /// Opens once the program has its tracer, if it is traced.
    pub(super) released: Gate,
    pub(super) failure: OnceLock<Failure>,
    pub(super) program_fd: Slot,
    pub(super) listener: Slot,
    pub(super) root: Slot,
    pub(super) stop: Slot,
    pub(super) outcome: Slot,
}

impl Shared {
    pub(super) fn new(post: Option<Post>) -> Result<Shared, Errno> {
        Ok(Shared {
            post,
            orders: OnceLock::new(),
            program_stack: Stack::new(),
            host: own_pidfd()?,
            news: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            detached: AtomicU32::new(0),
            children_were_ignored: AtomicBool::new(false),
            is_beneath_listener: AtomicBool::new(false),
            ordered: Gate::default(),
            built: Gate::default(),
            released: Gate::default(),
            failure: OnceLock::new(),
            program_fd: Slot::default(),
            listener: Slot::default(),
            root: Slot::default(),
            stop: Slot::default(),
            outcome: Slot::default(),
        })
    }

    pub(super) fn has_view(&self) -> bool {
        self.post.is_some()
    }

    pub(super) fn announce(&self, orders: &Orders) {
        let one = 1u64;
        let args = [
            self.news.as_raw_fd() as usize,
            input(&one),
            size_of::<u64>(),
        ];
        // SAFETY: the kernel reads `one`.
        let _ = unsafe { orders.own_call(Sysno::write, args) };
    }

    pub(super) fn announce_detached(&self, orders: &Orders) {
        if self.detached.fetch_add(1, SeqCst) == 1 {
            self.announce(orders);
        }
    }

    pub(super) fn are_both_detached(&self) -> bool {
        self.detached.load(SeqCst) == 2
    }
}
