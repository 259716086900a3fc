//! `ancho check --plan`: how this host would enforce a policy.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use ancho_agent::Table;
use ancho_explain::PlanText;
use ancho_plan::{Plan, Traps};
use ancho_policy::{Engine, Policy};
use ancho_sandbox::Command;
use serde_json::{Value, json};

use crate::doctor;
use crate::failure::Failure;

/// The plan of one run on this host.
pub struct Planned {
    plan: Plan,
    has_rules: bool,
}

impl Planned {
    pub fn new(policy: Policy, words: &[OsString]) -> Result<Planned, Failure> {
        let has_rules = !policy.rules.is_empty();
        let engine = match policy.engine {
            Some(engine) => engine,
            None if doctor::allows_views() => Engine::View,
            None => Engine::Agent,
        };
        let program = words.first().map_or("true".into(), OsString::clone);
        let plan = Command::new(policy, program).plan(engine)?;
        Ok(Planned { plan, has_rules })
    }

    /// Each call that is trapped for some or all arguments, with its causes.
    fn calls(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut calls: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (call, traps) in Table::new(self.plan.traps()).delegated() {
            let causes = calls.entry(call.name()).or_default();
            if traps == Traps::empty() {
                causes.insert("every sandbox");
            }
            let selecting = self
                .plan
                .causes
                .iter()
                .filter(|(it, _)| it.intersects(traps));
            causes.extend(selecting.map(|(_, cause)| cause.as_str()));
        }
        calls
    }

    /// The plan, followed by each trapped call and its causes.
    pub fn text(&self) -> String {
        let mut text = PlanText(&self.plan).to_string();
        text += "\ntrapped calls, for some or all arguments:\n";
        let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
        for (call, causes) in self.calls() {
            let causes = Vec::from_iter(causes).join(", ");
            match groups.iter_mut().find(|(known, _)| *known == causes) {
                Some((_, calls)) => calls.push(call),
                None => groups.push((causes, vec![call])),
            }
        }
        for (causes, calls) in groups {
            text += &format!("  {causes}:\n    {}\n", calls.join(" "));
        }
        if self.has_rules {
            text += "  rules:\n    the calls that they are about\n";
        }
        text
    }

    pub fn to_json(&self) -> Value {
        let traps = self.plan.traps();
        json!({
            "engine": self.plan.engine.to_string(),
            "traps": Vec::from_iter(traps.iter_names().map(|(name, _)| name)),
            "trapped_calls": self.calls(),
        })
    }
}
