//! The monitor: a process that traces a confined program and its descendants.
//!
//! It keeps each process's limits by descriptor number, and sees every call that could change what
//! a limited number means. It decides a call in one of two ways. If registers alone settle the
//! matter, the kernel makes the call; no limited descriptor may arrive at any number until such
//! calls have left the kernel. If the call names something in memory, the monitor copies that once
//! and makes the call itself.
//!
//! It traces, and does not only listen, because a filter added later can reach a tracer but not an
//! earlier filter's listener. That is what lets the calls that a limit allows stay in the kernel.

mod beneath;

mod caller;
mod changes;
mod descriptors;
mod dispatch;
mod events;
mod execution;
mod fetching;
mod identity;
mod inject;
mod loader;
mod mappings;
mod messages;
mod named;
mod opening;
mod paths;
mod procfs;
mod readiness;
mod remote;
mod report;
mod requests;
mod returns;
mod sockets;
mod start;
mod steps;
mod stops;
mod table;
mod verdict;
mod waiting;

pub(crate) use loader::HELD;
pub(crate) use report::{Snapshot, address, is_trace_wanted, report_absence};
pub(crate) use start::start;

use caller::Caller;
use verdict::Verdict;
