//! Checks a capability's privileges. Under `--debug` a missing one is granted and noted, so that one
//! run finds them all.

use std::collections::BTreeMap;

use ancho_policy::Rights;

use super::Interpreter;
use crate::fault::{Fault, Result, say};
use crate::object::lock;
use crate::source::Span;
use crate::value::{Capability, Layer, PrivilegeSet};

/// The contracts that lack something, by file and offset.
#[derive(Default)]
pub struct Missing(BTreeMap<(&'static str, usize), Lacking>);

struct Lacking {
    contract: Span,
    export: &'static str,
    /// Each missing privilege, with its first use.
    privileges: Vec<(String, String)>,
}

impl Interpreter {
    /// Fails unless `operation` may use `right`.
    pub fn require(&self, capability: &Capability, operation: &str, right: Rights) -> Result<()> {
        let kind = capability.kind().name();
        let complaint = || format!("`{operation}` needs {right}, which this {kind} does not have");
        let allows = |set: &PrivilegeSet| set.rights.contains(right);
        self.demand(capability, operation, &right, allows, complaint)?;
        if !capability.ceiling().contains(right) {
            return Err(Fault::new(complaint()));
        }
        Ok(())
    }

    /// Fails unless `right` is held without an `if` or `only`, which `operation` cannot apply.
    pub fn require_plain(
        &self,
        capability: &Capability,
        operation: &str,
        right: Rights,
    ) -> Result<()> {
        self.require(capability, operation, right)?;
        let privilege = format!("{right} without an `if` or `only`");
        let allows = |set: &PrivilegeSet| {
            !set.rights.contains(right) || set.unrefined().rights().contains(right)
        };
        let complaint = || format!("`{operation}` needs {privilege}");
        self.demand(capability, operation, &privilege, allows, complaint)
    }

    /// Fails unless every layer `allows`, blaming the outermost holder whose layer does not.
    /// `privilege` is what that layer's contract would have to list.
    pub fn demand(
        &self,
        capability: &Capability,
        operation: &str,
        privilege: &dyn std::fmt::Display,
        allows: impl Fn(&PrivilegeSet) -> bool,
        complaint: impl Fn() -> String,
    ) -> Result<()> {
        for layer in capability.layers().iter().rev() {
            if allows(&layer.set) {
                continue;
            }
            if !layer.can_be_lifted() {
                return Err(layer.holder.violation(complaint()));
            }
            if !self.options.debug {
                let help = "if you trust the script, `ancho script --debug` finds every missing privilege in one run";
                return Err(layer.holder.violation(complaint()).help(help));
            }
            self.note_missing(layer, &privilege.to_string(), &format!("`{operation}`"));
        }
        Ok(())
    }

    /// Notes that the contract of `layer` lacks `privilege`, which `user` has used in the current call.
    pub fn note_missing(&self, layer: &Layer, privilege: &str, user: &str) {
        let privilege = match layer.set.clause {
            Some(clause) => format!("{privilege} in the `with` of +{clause}"),
            None => privilege.to_owned(),
        };
        let contract = layer.holder.span;
        let mut missing = lock(&self.missing);
        let lacking = missing.0.entry((&contract.source.name, contract.start));
        let lacking = lacking.or_insert_with(|| Lacking {
            contract,
            export: layer.holder.export(),
            privileges: Vec::new(),
        });
        if lacking
            .privileges
            .iter()
            .all(|(known, _)| *known != privilege)
        {
            let place = self.site.map(|site| format!(" at {}", site.place()));
            let first_use = format!("{user}{}", place.unwrap_or_default());
            lacking.privileges.push((privilege, first_use));
        }
    }

    /// Prints what `--debug` has found, and tells whether it found anything.
    pub(super) fn report_missing(&self) -> bool {
        let missing = &lock(&self.missing).0;
        if self.options.debug && missing.is_empty() {
            say("note: no contract lacked a privilege in this run\n");
        }
        for Lacking {
            contract,
            export,
            privileges,
        } in missing.values()
        {
            let mut report =
                Fault::new(format!("the contract of `{export}` lacks privileges")).at(*contract);
            for (privilege, first_use) in privileges {
                report = report.footer("missing", format!("{privilege}, for {first_use}"));
            }
            say(&format!("{}\n", report.render()));
        }
        !missing.is_empty()
    }
}
