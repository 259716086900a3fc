//! A script that starts a sandbox for each file.

use ancho_testkit::Scene;

use super::Named;
use crate::sandbox::{self, BARE};
use crate::workload::{Sample, Workload, timed};

pub const GROUP: &[Named] = &[("script-find", find)];

/// A wallet from which `grep` gets only itself and its libraries.
const NARROW: &str = r#"put(tools, "path", open-dir("/usr/bin"));
put(tools, "lib-path", open-dir("/usr/lib"));"#;
/// This one also lets `grep` look up any path, which only the agent can enforce.
const POPULATED: &str =
    r#"populate-native-wallet(tools, open-dir("/"), "/usr/bin", "/usr/lib", pipe-factory);"#;

/// The example's ambient script, with a wallet that the statements `fill` fill.
fn script_with(fill: &str) -> String {
    format!(
        r#"#lang shill/ambient
        require shill/native "each.cap";
        tools = create-wallet();
        {fill}
        exit(search(open-dir(argument(1)), argument(2), tools, stdout, stderr));"#
    )
}

macro_rules! example {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../../examples/find/", $name)),
        )
    };
}

fn find(t: &Scene) -> Workload<'_> {
    for (name, text) in [
        example!("each.amb"),
        example!("each.cap"),
        example!("walk.cap"),
    ] {
        t.put(name, text);
    }
    t.put("narrow.amb", script_with(NARROW));
    t.put("populated.amb", script_with(POPULATED));
    let text = include_str!("inputs/unit.c").repeat(4) + "needle\n";
    for file in 0..500 {
        t.put(&format!("tree/{}/{file}.c", file % 10), &text);
    }
    let sorted = move |line: &str| {
        let sample = timed(t.command(line));
        let mut lines: Vec<&str> = sample.output.lines().collect();
        lines.sort_unstable();
        Sample {
            output: lines.join("\n"),
            ..sample
        }
    };
    let description = "`examples/find`, which runs `grep` in a new sandbox for each of 500 files. \
        The bare run is `find -exec`";
    let mut workload = Workload::new(description, 60).row(BARE, move || {
        sorted("find $W/tree -name *.c -exec grep -H -e needle {} ;")
    });
    let mut rows = Vec::new();
    for &engine in sandbox::engines() {
        rows.push((engine, "the example's `system-wallet()`", "each"));
        rows.push((engine, "a wallet of `/usr/bin` and `/usr/lib`", "narrow"));
    }
    rows.push(("agent", "`populate-native-wallet` from `/`", "populated"));
    for (engine, wallet, script) in rows {
        let line = format!("$ANCHO script --engine {engine} {script}.amb $W/tree needle");
        workload = workload.row(&format!("{engine}, {wallet}"), move || sorted(&line));
    }
    workload
}
