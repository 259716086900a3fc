//! Ostia's other half: a library inside each sandboxed process, which spares the trip to the agent.
//!
//! Neither the library nor its loader enforces anything. The core's filter lets `openat2` through
//! only with an `open_how` in the sealed pages, and a program may make those calls with or without
//! the library. What this crate must get right is that each call has the result that the agent's has.
//!
//! | Module | Runs in | Its job |
//! |---|---|---|
//! | `library` | the sandbox | patching `syscall` instructions, and making their calls |
//! | `loader` | the agent | sending a process that makes many trips into the library |
//! | `contents` | the agent | the library's table of opens, and what it knows of the sandbox |
//!
//! This crate is internal, and any of it may change in any release. Use `ancho-sandbox`.

#[cfg(target_arch = "x86_64")]
mod contents;
#[cfg(target_arch = "x86_64")]
mod library;
#[cfg(target_arch = "x86_64")]
mod loader;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ancho_agent::Loader;
use ancho_agent::syscalls::fast_path::HOWS;
use ancho_plan::{FastPath, Plan};

/// Why this host cannot have the library, if it cannot.
pub fn obstacle() -> Option<&'static str> {
    if cfg!(not(target_arch = "x86_64")) {
        return Some("the library is built only for x86-64");
    }
    let lowest = std::fs::read_to_string("/proc/sys/vm/mmap_min_addr").unwrap_or_default();
    let fits = lowest
        .trim()
        .parse()
        .is_ok_and(|lowest: u64| lowest <= HOWS);
    (!fits).then_some("vm.mmap_min_addr is above 65536, or cannot be read")
}

/// What a run has made of the fast path.
#[derive(Clone, Debug)]
pub struct Emulation {
    planned: Result<FastPath, &'static str>,
    counts: Arc<Counts>,
}

/// What the loader has counted so far.
#[derive(Debug, Default)]
struct Counts {
    loaded: AtomicUsize,
    killed: AtomicUsize,
}

impl Emulation {
    /// The account of a run with this plan.
    #[doc(hidden)]
    pub fn of(plan: &Plan) -> Emulation {
        Emulation {
            planned: plan.fast_path,
            counts: Arc::default(),
        }
    }

    /// The account of a run that has no fast path.
    #[doc(hidden)]
    pub fn without(obstacle: &'static str) -> Emulation {
        Emulation {
            planned: Err(obstacle),
            counts: Arc::default(),
        }
    }

    /// The loader for the run of `plan`, if it has the fast path.
    #[doc(hidden)]
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn loader(&self, plan: &Plan, is_watched: bool) -> Option<(FastPath, Arc<dyn Loader>)> {
        #[cfg(target_arch = "x86_64")]
        if let Ok(allowed) = &self.planned {
            let sandbox = contents::Sandbox::of(plan, allowed, is_watched);
            let loader = loader::Patcher::new(sandbox, Arc::clone(&self.counts));
            return Some((*allowed, Arc::new(loader)));
        }
        None
    }

    /// Why the run had no fast path, if it had none.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.planned.as_ref().err().copied()
    }

    /// What the library could do without the agent: some of `lookups`, `reads` and `writes`.
    pub fn calls(&self) -> Vec<&'static str> {
        let Ok(FastPath { reads, writes, .. }) = self.planned else {
            return Vec::new();
        };
        let kinds = [("lookups", true), ("reads", reads), ("writes", writes)];
        kinds
            .into_iter()
            .filter_map(|(name, is_on)| is_on.then_some(name))
            .collect()
    }

    /// How many programs have made enough trips to be given the library.
    pub fn programs(&self) -> usize {
        self.counts.loaded.load(Relaxed)
    }

    /// How many processes were killed, because the library's addresses could not be kept from them.
    pub fn killed(&self) -> usize {
        self.counts.killed.load(Relaxed)
    }
}
