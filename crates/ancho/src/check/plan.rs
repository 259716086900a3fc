//! `ancho check --plan`: how this host would enforce a policy.

use std::collections::BTreeMap;
use std::ffi::OsString;

use ancho_agent::Table;
use ancho_explain::PlanText;
use ancho_plan::Traps;
use ancho_policy::{Engine, Policy};
use ancho_sandbox::Command;

use crate::doctor;
use crate::failure::Failure;

/// The plan of a run of `words`, followed by each trapped call and its causes.
pub fn describe(policy: Policy, words: &[OsString]) -> Result<String, Failure> {
    let has_rules = !policy.rules.is_empty();
    let engine = match policy.engine {
        Some(engine) => engine,
        None if doctor::allows_views() => Engine::View,
        None => Engine::Agent,
    };
    let program = words.first().map_or("true".into(), OsString::clone);
    let plan = Command::new(policy, program).plan(engine)?;

    let mut text = PlanText(&plan).to_string() + "\ntrapped calls, for some or all arguments:\n";
    let mut groups: Vec<(String, Vec<&str>)> = Vec::new();
    let mut calls: BTreeMap<&str, Vec<Traps>> = BTreeMap::new();
    for (call, traps) in Table::new(plan.traps()).delegated() {
        calls.entry(call.name()).or_default().push(traps);
    }
    for (call, selected_by) in calls {
        let mut causes = Vec::new();
        for traps in selected_by {
            if traps == Traps::empty() {
                causes.push("every sandbox");
            }
            let selecting = plan.causes.iter().filter(|(it, _)| it.intersects(traps));
            causes.extend(selecting.map(|(_, cause)| cause.as_str()));
        }
        causes.sort_unstable();
        causes.dedup();
        let causes = causes.join(", ");
        match groups.iter_mut().find(|(known, _)| *known == causes) {
            Some((_, calls)) => calls.push(call),
            None => groups.push((causes, vec![call])),
        }
    }
    for (causes, calls) in groups {
        text += &format!("  {causes}:\n    {}\n", calls.join(" "));
    }
    if has_rules {
        text += "  rules:\n    the calls that they are about\n";
    }
    Ok(text)
}
