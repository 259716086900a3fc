//! The table as a page of the manual.

use std::collections::{BTreeMap, BTreeSet};

use ancho_sys::Errno;

use super::{Row, Table, Traps, Treatment, refused, rows};

fn refusal(errno: Errno) -> String {
    let message = errno.to_string();
    format!(
        "refused ({})",
        message.split(" (").next().unwrap_or_default()
    )
}

fn describe(row: &Row) -> String {
    let mut text = match row.treatment {
        Treatment::Allow => "allowed".to_owned(),
        Treatment::Refuse(errno) => refusal(errno),
        Treatment::Skip => "skipped".to_owned(),
        Treatment::Delegate(_) => "delegated".to_owned(),
    };
    if !row.conditions.is_empty() {
        text += " for some arguments";
    }
    let needs: Vec<&str> = row.needs.iter_names().map(|(name, _)| name).collect();
    if !needs.is_empty() {
        text += &format!(" under `{}`", needs.join("` or `"));
    }
    text
}

impl Table {
    /// Each call that this table delegates, with the traps that select each of its rows. An empty
    /// set selects a row for every sandbox.
    pub fn delegated(&self) -> BTreeMap<&'static str, Vec<Traps>> {
        let mut calls: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for row in &self.rows {
            if matches!(row.treatment, Treatment::Delegate(_)) {
                calls.entry(row.call.name()).or_default().push(row.needs);
            }
        }
        calls
    }

    /// Every call that has a row, grouped by what happens to it, as a Markdown table.
    pub fn reference() -> String {
        let mut by_call: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for row in rows() {
            let (cases, case) = (by_call.entry(row.call.name()).or_default(), describe(&row));
            if !cases.contains(&case) {
                cases.push(case);
            }
        }
        for call in refused::UNNUMBERED {
            by_call.insert(call, vec![refusal(Errno::NOSYS)]);
        }
        let mut by_treatment: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
        for (call, cases) in by_call {
            by_treatment
                .entry(cases.join("; "))
                .or_default()
                .insert(call);
        }
        let lines = by_treatment.into_iter().map(|(treatment, calls)| {
            format!(
                "| {treatment} | `{}` |\n",
                Vec::from_iter(calls).join("` `")
            )
        });
        ["| Treatment | Calls |\n|---|---|\n".to_owned()]
            .into_iter()
            .chain(lines)
            .collect()
    }
}
