//! Between the agent and those who watch.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use ancho_agent::{Appeal, Caller, Refusal, Tree};
use ancho_policy::Rights;

use super::{Access, Act, Answer, Audience, Denial, Flag, remedy};
use crate::chain::Resolver;
use crate::plan::Blueprint;

#[derive(Debug)]
pub(crate) struct Watcher {
    audience: Audience,
    /// Held while a question is open.
    approved: Mutex<Approved>,
}

/// The policy with every lasting answer in it.
#[derive(Debug)]
struct Approved {
    blueprint: Blueprint,
    flags: BTreeSet<Flag>,
}

/// The answers that hold for one call.
#[derive(Default)]
struct Passing {
    blueprint: Option<Blueprint>,
    tried: BTreeSet<Flag>,
}

impl Watcher {
    pub(crate) fn new(audience: Audience, blueprint: Blueprint) -> Watcher {
        let flags = BTreeSet::new();
        Watcher {
            audience,
            approved: Mutex::new(Approved { blueprint, flags }),
        }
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
        let mut approved = self.approved.lock().unwrap_or_else(PoisonError::into_inner);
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
        let access = Access::new(caller, Act::File { path, rights });
        let observers = self.audience.observers.iter();
        observers.for_each(|observer| observer.allowed(&access));
    }

    fn refused(&self, caller: &Caller, refusal: Refusal, appeal: &mut Appeal<'_, '_>) {
        let mut passing = Passing::default();
        let mut refusal = Some(refusal);
        while let Some(denial) = refusal.and_then(|refusal| remedy::denial(caller, refusal)) {
            let Some(tree) = self.ask(&denial, &mut passing, appeal) else {
                let observers = self.audience.observers.iter();
                return observers.for_each(|observer| observer.denied(&denial));
            };
            refusal = appeal.retry(tree);
        }
    }
}
