//! The table of system calls is complete, and its page in the manual is current.

use std::collections::{BTreeMap, BTreeSet};
use std::{env, fs};

use ancho_agent::Traps;
use ancho_agent::syscalls::{Row, Treatment, UNNUMBERED, rows};
use ancho_sys::{Errno, Sysno};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/system-calls.md");
/// What follows this heading is generated.
const HEADING: &str = "\n## The table\n\n";
const REWRITE: &str = "ANCHO_TEST_REWRITE";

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
    let traps: Vec<&str> = row.traps.iter_names().map(|(name, _)| name).collect();
    if !traps.is_empty() {
        text += &format!(" under `{}`", traps.join("` or `"));
    }
    text
}

/// Every call that has a row, grouped by what happens to it, as a Markdown table.
fn reference() -> String {
    let mut by_call: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (call, row) in rows() {
        let (cases, case) = (by_call.entry(call.name()).or_default(), describe(row));
        if !cases.contains(&case) {
            cases.push(case);
        }
    }
    for call in UNNUMBERED {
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

/// The page's prose, and its table.
fn page() -> (String, String) {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, table) = page.split_once(HEADING).unwrap();
    (prose.to_owned(), table.to_owned())
}

fn code_spans(markdown: &str) -> BTreeSet<&str> {
    markdown.split('`').skip(1).step_by(2).collect()
}

#[test]
fn every_system_call_has_a_row() {
    let reference = reference();
    let listed = code_spans(&reference);
    let calls = Sysno::iter().map(|call| call.name());
    let missing: Vec<_> = calls.filter(|name| !listed.contains(name)).collect();
    assert!(missing.is_empty(), "give these a row: {missing:?}");
}

#[test]
fn the_page_shows_the_table_and_explains_each_trap() {
    let reference = reference();
    if env::var_os(REWRITE).is_some() {
        fs::write(PAGE, page().0 + HEADING + &reference).unwrap();
    }
    let (prose, table) = page();
    assert!(
        table == reference,
        "docs/system-calls.md is out of date: run `{REWRITE}=1 cargo test -p ancho-agent --test reference`"
    );
    let (used, explained) = (code_spans(&table), code_spans(&prose));
    for (trap, _) in Traps::all().iter_names() {
        assert!(
            !used.contains(trap) || explained.contains(trap),
            "explain {trap} in docs/system-calls.md"
        );
    }
}
