//! The privileges that one capability contract lists.

use std::sync::OnceLock;

use ancho_policy::{Privileges, Rights};

use crate::value::{Shared, Value};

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

    pub fn whole_pipe_end() -> Shared<PrivilegeSet> {
        PrivilegeSet::of(Rights::PIPE_END)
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

    /// The privileges of what using `right` yields.
    pub fn derive(set: &Shared<PrivilegeSet>, right: Rights) -> Shared<PrivilegeSet> {
        set.refinement(right)
            .and_then(|refinement| refinement.with.as_ref())
            .unwrap_or(set)
            .clone()
    }

    pub fn allows_socket(&self, family: i64, socket_type: i64) -> bool {
        let allows = |listed: &[i64], number| listed.is_empty() || listed.contains(&number);
        allows(&self.families, family) && allows(&self.types, socket_type)
    }

    /// The set without the privileges that have an `if` or an `only`.
    pub fn unrefined(&self) -> &Privileges {
        self.unrefined.get_or_init(|| {
            let listed: Rights = self
                .refinements
                .iter()
                .map(|refinement| refinement.right)
                .collect();
            let plain = self
                .refinements
                .iter()
                .filter(|refinement| !refinement.is_conditional());
            let modifiers =
                plain.filter_map(|refinement| Some((refinement.right, refinement.with.as_ref()?)));
            modifiers.fold(
                (self.rights - listed).into(),
                |all: Privileges, (right, derived)| all.with(right, derived.unrefined().clone()),
            )
        })
    }
}

impl Refinement {
    fn is_conditional(&self) -> bool {
        self.only.is_some() || !self.tests.is_empty()
    }
}
