//! Between the agent and those who watch.

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::Mutex;

use ancho_agent::{Appeal, Caller, Refusal, Tree};
use ancho_policy::{Host, Map, NetworkAccess, Protocol, Rights, Target};

use super::{Access, Act, Answer, Audience, Denial, Flag, remedy};
use crate::chain::Resolver;
use crate::lock;
use crate::maps::on_host;
use crate::plan::Blueprint;

#[derive(Debug)]
pub(crate) struct Watcher {
    audience: Audience,
    maps: Vec<Map>,
    /// Held while a question is open.
    approved: Mutex<Approved>,
}

/// The policy with every lasting answer in it.
#[derive(Debug)]
struct Approved {
    blueprint: Blueprint,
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
    blueprint: Option<Blueprint>,
    tried: BTreeSet<Flag>,
}

impl Watcher {
    pub(crate) fn new(audience: Audience, blueprint: Blueprint) -> Watcher {
        let (flags, passes) = Default::default();
        Watcher {
            audience,
            maps: blueprint.maps().to_vec(),
            approved: Mutex::new(Approved {
                blueprint,
                flags,
                passes,
            }),
        }
    }

    fn denial(&self, caller: &Caller, mut refusal: Refusal) -> Option<Denial> {
        // The agent knows a view's mounts only by their paths in the view.
        if refusal.on_host == refusal.path {
            refusal.on_host = on_host(&self.maps, &refusal.path);
        }
        remedy::denial(caller, refusal)
    }

    fn tell_allowed(&self, access: &Access) {
        let observers = self.audience.observers.iter();
        observers.for_each(|observer| observer.allowed(access));
    }

    fn tell_denied(&self, denial: &Denial) {
        let observers = self.audience.observers.iter();
        observers.for_each(|observer| observer.denied(denial));
    }

    /// Asks about `denial`. After a yes, returns the tree for this call, if it has one of its own.
    fn ask(
        &self,
        denial: &Denial,
        passing: &mut Passing,
        appeal: &Appeal<'_, '_>,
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
        let mut resolver = Resolver::new(PathBuf::from("/"));
        let shown = flag.with_path(resolver.resolve(&grant.path).ok()?.path);
        let lasting = approved.blueprint.with(&grant, &mut resolver).ok()?;
        let answer = approver.approve(&denial.access, &shown);
        if answer == Answer::No {
            return None;
        }
        if answer == Answer::Once || passing.blueprint.is_some() {
            let earlier = passing.blueprint.as_ref().unwrap_or(&approved.blueprint);
            passing.blueprint = Some(earlier.with(&grant, &mut resolver).ok()?);
        }
        if matches!(shown, Flag::Connect(_)) {
            // The socket has only come into sight. Reaching it is decided next.
            match answer {
                Answer::Always => approved.flags.insert(shown),
                _ => approved.passes.insert(shown),
            };
        }
        if answer == Answer::Always {
            appeal.adopt(lasting.tree());
            approved.blueprint = lasting;
            approved.flags.insert(flag.clone());
        }
        Some(passing.blueprint.as_ref().map(Blueprint::tree))
    }
}

impl ancho_agent::Watcher for Watcher {
    fn wants_allowed(&self) -> bool {
        let mut observers = self.audience.observers.iter();
        observers.any(|observer| observer.wants_allowed())
    }

    fn allowed(&self, caller: &Caller, path: PathBuf, rights: Rights) {
        self.tell_allowed(&Access::new(caller, Act::File { path, rights }));
    }

    fn refused(&self, caller: &Caller, refusal: Refusal, appeal: &mut Appeal<'_, '_>) {
        let mut passing = Passing::default();
        let mut refusal = Some(refusal);
        while let Some(denial) = refusal.and_then(|refusal| self.denial(caller, refusal)) {
            let Some(tree) = self.ask(&denial, &mut passing, appeal) else {
                return self.tell_denied(&denial);
            };
            refusal = appeal.retry(tree);
        }
    }

    fn allowed_network(&self, caller: &Caller, access: &NetworkAccess) {
        self.tell_allowed(&Access::new(caller, Act::Network(access.clone())));
    }

    fn approves_network(&self, caller: &Caller, access: &NetworkAccess) -> bool {
        let denial = remedy::of_network(caller, access);
        let (Some(approver), Ok(flag)) = (&self.audience.approver, denial.remedy) else {
            return false;
        };
        // One lookup is several queries, so its answer is kept. The port is asked about next.
        let is_lookup = matches!(access, NetworkAccess::Lookup(_));
        let mut approved = lock(&self.approved);
        let has_pass = match is_lookup {
            true => approved.passes.contains(&flag),
            false => approved.passes.remove(&flag),
        };
        if has_pass || approved.allows(access) {
            return true;
        }
        match approver.approve(&denial.access, &flag) {
            Answer::No => return false,
            Answer::Always => drop(approved.flags.insert(flag)),
            Answer::Once => approved.passes.extend(is_lookup.then_some(flag)),
        }
        true
    }

    fn refused_network(&self, caller: &Caller, access: &NetworkAccess) {
        self.tell_denied(&remedy::of_network(caller, access));
    }

    fn terminal(&self) -> Option<BorrowedFd<'_>> {
        self.audience.approver.as_ref()?.terminal()
    }
}
