//! Short commands that make many file calls.

use ancho_testkit::{Scene, compile_with, stage};

use crate::inputs::{Inputs, count_files};
use crate::sandbox::{self, Sandbox};
use crate::table::{Question, Shows, Table};
use crate::timer::{timed, timed_on_terminal};
use crate::workload::{Sample, Workload};

pub const QUESTION: Question = Question {
    name: "tools",
    heading: "A day's tools",
    shows: Shows::Ratios,
    measure,
};

const STATUS: &str = "git status --short";
const NO_UNLINK: &str = include_str!("../../../../examples/rules/no_unlink.c");
const OPEN_REGEX: &str = include_str!("../../../../examples/rules/open_regex.c");

fn measure(table: &mut Table, inputs: &Inputs) {
    let (small, t) = (inputs.small(), inputs.large());
    table.add(status(small, sandbox::all(small, "-p git")));
    table.add(status(t, sandbox::all(t, "-p git")));
    for flags in ["-p dev", "-p dev --explain"] {
        let workload = Workload::new(&format!("with `{flags}`"), 4);
        table.add(workload.timing(t, sandbox::bare_and_ancho(flags), STATUS));
    }
    table.add(search(t, sandbox::all(t, "-p git")));
    let description = format!("`tar x` of {} files", count_files(t, "python"));
    table.add(unpack(t, &description, sandbox::all(t, ""), timed));
    table.add(unpack(
        t,
        "on a terminal",
        sandbox::all(t, ""),
        timed_on_terminal,
    ));
    find(table, t);
}

pub fn status(t: &Scene, sandboxes: Vec<Sandbox>) -> Workload<'_> {
    let files = count_files(t, ".");
    let description = format!("`git status` of {files} files, with `-p git`");
    Workload::new(&description, 6).timing(t, sandboxes, STATUS)
}

pub fn search(t: &Scene, sandboxes: Vec<Sandbox>) -> Workload<'_> {
    let description = format!("`rg` of {} files, with `-p git`", count_files(t, "."));
    Workload::new(&description, 8).runs(sandboxes, |prefix| {
        timed(t, 1, &format!("{prefix} rg -l EOVERFLOW .")).sorted()
    })
}

pub fn unpack<'a>(
    t: &'a Scene,
    description: &str,
    sandboxes: Vec<Sandbox>,
    timer: fn(&Scene, usize, &str) -> Sample,
) -> Workload<'a> {
    Workload::new(description, 8).runs(sandboxes, move |prefix| {
        t.sh("mkdir new && tar cf new/python.tar python").succeeds();
        let sample = timer(t, 1, &format!("{prefix} tar xf new/python.tar -C new"));
        let output = t.sh("find new | wc -l && rm -r new").succeeds();
        Sample { output, ..sample }
    })
}

fn find(table: &mut Table, t: &Scene) {
    let job = "find include -size +100k";
    let description = format!("`find -size` of {} files", count_files(t, "include"));
    table.add(Workload::new(&description, 6).timing(t, sandbox::all(t, ""), job));

    for (name, source) in [("NO_UNLINK", NO_UNLINK), ("OPEN_REGEX", OPEN_REGEX)] {
        let header = include_str!("../../../../include/ancho/rule.h");
        let source = source.replace("#include <ancho/rule.h>", header);
        let plugin = compile_with(&name.to_lowercase(), &source, &["-shared", "-fPIC"]);
        t.define(name, plugin.display());
    }
    t.define("HOST", stage(crate::built("ancho-rule-host")).display());
    for (description, transport) in [
        ("under two plug-in rules", "notify"),
        ("and with `--intercept ptrace`", "ptrace"),
    ] {
        let mut sandboxes = sandbox::bare_and_ancho(&format!(
            "--intercept {transport} --rule $NO_UNLINK --rule '$OPEN_REGEX=^/;^/dev/null$'"
        ));
        for (_, prefix) in &mut sandboxes {
            prefix.insert_str(0, "env ANCHO_RULE_HOST=$HOST ");
        }
        table.add(Workload::new(description, 4).timing(t, sandboxes, job));
    }
}
