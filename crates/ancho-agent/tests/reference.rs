//! The table of system calls is complete, and its page in the manual is current.

use std::collections::BTreeSet;
use std::{env, fs};

use ancho_agent::{Table, Traps};
use ancho_sys::Sysno;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/system-calls.md");
/// What follows this heading is generated.
const HEADING: &str = "\n## The table\n\n";
const REWRITE: &str = "ANCHO_TEST_REWRITE";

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
    let reference = Table::reference();
    let listed = code_spans(&reference);
    let calls = Sysno::iter().map(|call| call.name());
    let missing: Vec<_> = calls.filter(|name| !listed.contains(name)).collect();
    assert!(missing.is_empty(), "give these a row: {missing:?}");
}

#[test]
fn the_page_shows_the_table_and_explains_each_need() {
    let reference = Table::reference();
    if env::var_os(REWRITE).is_some() {
        fs::write(PAGE, page().0 + HEADING + &reference).unwrap();
    }
    let (prose, table) = page();
    assert!(
        table == reference,
        "docs/system-calls.md is out of date: run `{REWRITE}=1 cargo test -p ancho-agent --test reference`"
    );
    let (used, explained) = (code_spans(&table), code_spans(&prose));
    for (need, _) in Traps::all().iter_names() {
        assert!(
            !used.contains(need) || explained.contains(need),
            "explain {need} in docs/system-calls.md"
        );
    }
}
