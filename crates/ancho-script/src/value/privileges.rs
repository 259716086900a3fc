//! The privileges that one capability contract lists.

use std::sync::OnceLock;

use ancho_policy::{Privileges, Rights};

use super::{Shared, Text, Value};
use crate::syntax::Name;

#[derive(Default)]
pub struct PrivilegeSet {
    pub rights: Rights,
    refinements: Vec<Refinement>,
    /// Of a pipe factory: the privileges of each end.
    pub ends: [Option<Shared<PrivilegeSet>>; 2],
    /// Of a socket factory: the address families and socket types. An empty list allows any.
    pub families: Vec<i64>,
    pub types: Vec<i64>,
    /// Of an environment: the variables that may be read.
    pub variables: Vec<Text>,
    /// The privilege after whose `with` this set stands, if it does.
    pub clause: Option<Name>,
    pub is_of_native_wallet: bool,
    unrefined: OnceLock<Privileges>,
}

/// A privilege with its clauses.
pub struct Refinement {
    pub right: Rights,
    pub only: Option<Value>,
    pub tests: Vec<Value>,
    pub with: Option<Shared<PrivilegeSet>>,
}

impl PrivilegeSet {
    pub fn of(rights: Rights) -> Shared<PrivilegeSet> {
        Shared::new(PrivilegeSet {
            rights,
            ..PrivilegeSet::default()
        })
    }

    /// Adds a privilege. If it is listed both with and without clauses, the clauses hold.
    pub fn add(&mut self, refinement: Refinement) {
        self.rights |= refinement.right;
        if refinement.is_conditional() || refinement.with.is_some() {
            self.refinements.push(refinement);
        }
    }

    pub fn refinement(&self, right: Rights) -> Option<&Refinement> {
        self.refinements
            .iter()
            .find(|refinement| refinement.right == right)
    }

    pub fn allows_family(&self, family: i64) -> bool {
        self.families.is_empty() || self.families.contains(&family)
    }

    pub fn allows_type(&self, socket_type: i64) -> bool {
        self.types.is_empty() || self.types.contains(&socket_type)
    }

    /// The set without the privileges that have an `if` or an `only`.
    pub fn unrefined(&self) -> &Privileges {
        self.unrefined.get_or_init(|| {
            let conditional = self.refinements.iter().filter(|it| it.is_conditional());
            let withheld: Rights = conditional.map(|it| it.right).collect();
            let mut plain = Privileges::from(self.rights - withheld);
            for refinement in self.refinements.iter().filter(|it| !it.is_conditional()) {
                if let Some(derived) = &refinement.with {
                    plain = plain.with(refinement.right, derived.unrefined().clone());
                }
            }
            plain
        })
    }
}

impl Shared<PrivilegeSet> {
    /// The privileges of what using `right` gives.
    pub fn derive(&self, right: Rights) -> &Shared<PrivilegeSet> {
        let with = self.refinement(right).and_then(|it| it.with.as_ref());
        with.unwrap_or(self)
    }
}

impl Refinement {
    fn is_conditional(&self) -> bool {
        self.only.is_some() || !self.tests.is_empty()
    }
}
