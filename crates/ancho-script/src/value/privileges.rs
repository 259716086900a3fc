//! The privileges that one capability contract lists.

use std::sync::OnceLock;

use ancho_policy::{Privileges, Rights};

use super::{Shared, Value};

#[derive(Default)]
pub struct PrivilegeSet {
    pub rights: Rights,
    refinements: Vec<Refinement>,
    /// Of a pipe factory: the privileges of each end.
    pub ends: [Option<Shared<PrivilegeSet>>; 2],
    /// Of a socket factory: the address families and socket types. An empty list allows any.
    pub families: Vec<i64>,
    pub types: Vec<i64>,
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

    pub fn allows_socket(&self, family: i64, socket_type: i64) -> bool {
        let allows = |listed: &[i64], number| listed.is_empty() || listed.contains(&number);
        allows(&self.families, family) && allows(&self.types, socket_type)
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

impl Refinement {
    fn is_conditional(&self) -> bool {
        self.only.is_some() || !self.tests.is_empty()
    }
}
