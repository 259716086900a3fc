//! The agent's hooks for a watched sandbox: they tell the observers, and ask the approver.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use ancho_agent::{Attempt, Caller, Hooks, Traps, Tree};
use ancho_policy::{Host, Map, NetworkAccess, Protocol, Target};
use ancho_sys::Errno;

use super::events::{Outcome, Process, Refusal};
use super::replan::Replanner;
use super::{Access, Act, Answer, Audience, Denial, Flag, calls, remedy};
use crate::lock;
use ancho_plan::Resolver;
use ancho_plan::maps::on_host;

#[derive(Debug)]
pub(crate) struct Watcher {
    audience: Audience,
    maps: Vec<Map>,
    traps: Traps,
    /// Held while a question is open.
    approved: Mutex<Approved>,
}

/// The policy with every lasting answer in it.
#[derive(Debug)]
struct Approved {
    replanner: Replanner,
    flags: BTreeSet<Flag>,
    /// Names that may be resolved, and Unix sockets that may be reached once more.
    passes: BTreeSet<Flag>,
}

impl Approved {
    /// Whether a lasting answer allows `access`, itself or as a port of a name.
    fn allows(&self, access: &NetworkAccess) -> bool {
        let by_name = match access {
            NetworkAccess::Connect(Target::Internet {
                protocol: Protocol::Tcp,
                host: Host::Name(name),
                ..
            }) => Some(NetworkAccess::Lookup(name.clone())),
            _ => None,
        };
        let mut ways = by_name.iter().chain([access]);
        ways.any(|way| self.flags.contains(&Flag::for_network(way)))
    }
}

/// The answers that hold for one call.
#[derive(Default)]
struct Passing {
    replanner: Option<Replanner>,
    tried: BTreeSet<Flag>,
}

impl Watcher {
    pub(crate) fn new(audience: Audience, replanner: Replanner, traps: Traps) -> Watcher {
        let (flags, passes) = Default::default();
        Watcher {
            audience,
            maps: replanner.maps().to_vec(),
            traps,
            approved: Mutex::new(Approved {
                replanner,
                flags,
                passes,
            }),
        }
    }

    fn denial(&self, thread: i32, mut refusal: Refusal) -> Option<Denial> {
        // The agent knows a view's mounts only by their paths in the view.
        if refusal.on_host == refusal.path {
            refusal.on_host = on_host(&self.maps, &refusal.path);
        }
        remedy::denial(&Process::of(thread), refusal)
    }

    fn check_program(&self, thread: i32, program: &Path, tree: &Tree) {
        let mut file = tree.mounts.on_host(program);
        if file == program {
            file = on_host(&self.maps, program);
        }
        if let Some(denial) = calls::of_program(thread, program, &file) {
            self.tell_denied(&denial);
        }
    }

    fn tell_allowed(&self, thread: i32, acts: Vec<Act>) {
        let observers = &self.audience.observers;
        if acts.is_empty() || !observers.iter().any(|observer| observer.wants_allowed()) {
            return;
        }
        let process = Process::of(thread);
        for act in acts {
            let access = Access::new(&process, act);
            for observer in observers {
                observer.allowed(&access);
            }
        }
    }

    fn tell_denied(&self, denial: &Denial) {
        for observer in &self.audience.observers {
            observer.denied(denial);
        }
    }

    /// Asks about `denial`. After a yes, returns the tree for this call, if it has one of its own.
    fn ask(
        &self,
        denial: &Denial,
        passing: &mut Passing,
        attempt: &Attempt<'_>,
    ) -> Option<Option<Tree>> {
        let approver = self.audience.approver.as_ref()?;
        let flag = denial.remedy.as_ref().ok()?;
        let grant = flag.grant()?;
        if !passing.tried.insert(flag.clone()) {
            return None;
        }
        let mut approved = lock(&self.approved);
        if approved.flags.contains(flag) {
            // Another call has just had the answer.
            return Some(None);
        }
        // It looks at each name once, so what is granted is what was shown, whatever is swapped.
        let mut resolver = Resolver::new(ancho_plan::host::Disk, PathBuf::from("/"));
        let shown = flag.with_path(resolver.resolve(&grant.path).ok()?.path);
        let lasting = approved.replanner.with(&grant, &mut resolver).ok()?;
        let answer = approver.approve(&denial.access, &shown);
        if answer == Answer::No {
            return None;
        }
        if answer == Answer::Once || passing.replanner.is_some() {
            let earlier = passing.replanner.as_ref().unwrap_or(&approved.replanner);
            passing.replanner = Some(earlier.with(&grant, &mut resolver).ok()?);
        }
        if matches!(shown, Flag::Connect(_)) {
            // The socket has only come into sight. Reaching it is decided next.
            match answer {
                Answer::Always => approved.flags.insert(shown),
                _ => approved.passes.insert(shown),
            };
        }
        if answer == Answer::Always {
            attempt.adopt(lasting.tree());
            approved.replanner = lasting;
            approved.flags.insert(flag.clone());
        }
        Some(passing.replanner.as_ref().map(Replanner::tree))
    }
}

impl Hooks for Watcher {
    fn review(&self, attempt: &mut Attempt<'_>) {
        let (thread, mut passing) = (attempt.audit.caller.thread, Passing::default());
        let used = loop {
            let Outcome {
                refusal,
                used,
                program,
            } = Outcome::of(attempt);
            if let Some(program) = program {
                self.check_program(thread, &program, attempt.tree());
            }
            let Some(denial) = refusal.and_then(|refusal| self.denial(thread, refusal)) else {
                break used;
            };
            let Some(tree) = self.ask(&denial, &mut passing, attempt) else {
                self.tell_denied(&denial);
                break used;
            };
            attempt.retry(tree);
        };
        let acts = used
            .into_iter()
            .map(|(path, rights)| Act::File { path, rights });
        self.tell_allowed(thread, acts.collect());
    }

    fn note_network(&self, thread: i32, access: &NetworkAccess, is_allowed: bool) {
        if is_allowed {
            self.tell_allowed(thread, vec![Act::of_network(access)]);
        } else {
            self.tell_denied(&remedy::of_network(&Process::of(thread), access));
        }
    }

    fn note_refusal(&self, caller: &Caller, errno: Errno) {
        if let Some(denial) = calls::of_call(caller, errno, self.traps) {
            self.tell_denied(&denial);
        }
    }

    fn approve_network(&self, thread: i32, access: &NetworkAccess) -> bool {
        let denial = remedy::of_network(&Process::of(thread), access);
        let (Some(approver), Ok(flag)) = (&self.audience.approver, denial.remedy) else {
            return false;
        };
        // One lookup is several queries, so its answer is kept. The port is asked about next.
        let is_lookup = matches!(access, NetworkAccess::Lookup(_));
        let mut approved = lock(&self.approved);
        let has_pass = if is_lookup {
            approved.passes.contains(&flag)
        } else {
            approved.passes.remove(&flag)
        };
        if has_pass || approved.allows(access) {
            return true;
        }
        match approver.approve(&denial.access, &flag) {
            Answer::No => return false,
            Answer::Always => drop(approved.flags.insert(flag)),
            Answer::Once if is_lookup => drop(approved.passes.insert(flag)),
            Answer::Once => {}
        }
        true
    }

    fn terminal(&self) -> Option<BorrowedFd<'_>> {
        self.audience.approver.as_ref()?.terminal()
    }
}
