//! Compiling real programs.

use ancho_testkit::Scene;

use crate::inputs::{self, Inputs};
use crate::sandbox::{self, Sandbox};
use crate::table::{Question, Shows, Table};
use crate::timer::timed;
use crate::workload::Workload;

pub const QUESTION: Question = Question {
    name: "build",
    heading: "A build",
    shows: Shows::Ratios,
    measure,
};

fn measure(table: &mut Table, inputs: &Inputs) {
    let t = inputs.small();
    let (description, job) = ("bzip2, with `make` and `-O2`", "make -s -C bzip2 bzip2");
    table.add(make(t, description, 35, sandbox::all(t, ""), job));
    table.add(lua(
        t,
        "Lua, with `make -j4` and `-O0`",
        sandbox::all(t, ""),
    ));
    table.add(lua(t, "with `-p dev`", sandbox::bare_and_ancho("-p dev")));
    table.add(lua(t, "with `--dry-run`", sandbox::dry_runs()));
    go(table);
}

pub fn lua<'a>(t: &'a Scene, description: &str, sandboxes: Vec<Sandbox>) -> Workload<'a> {
    let job = "make -s -j4 -C lua/src all MYCFLAGS=-O0 CMCFLAGS=";
    make(t, description, 5 * sandboxes.len() as u64, sandboxes, job)
}

fn make<'a>(
    t: &'a Scene,
    description: &str,
    seconds: u64,
    sandboxes: Vec<Sandbox>,
    job: &'a str,
) -> Workload<'a> {
    Workload::new(description, seconds).runs(sandboxes, move |prefix| {
        // A dry run lists its changes.
        let sample = timed(t, 1, &format!("{prefix} {job}")).without_output();
        t.command("git clean -qfdx").succeeds();
        sample
    })
}

fn go(table: &mut Table) {
    let t = &inputs::empty();
    t.put("go.mod", "module app\ngo 1.19\n");
    let program = "package main\nimport (\"encoding/json\"; \"os\")\n\
        func main() { json.NewEncoder(os.Stdout).Encode(os.Args) }\n";
    t.put("main.go", program);
    let build = |prefix: &str| {
        t.command("rm -f app").succeeds();
        timed(t, 1, &format!("{prefix} go build"))
    };
    // The first build fills the user's cache, and the second the project's, which the rest share.
    for (_, prefix) in &sandbox::bare_and_ancho("-p go")[..2] {
        build(prefix);
    }
    for (description, flags) in [
        ("`go build` with a warm cache, with `-p go`", "-p go"),
        ("with `-p dev`", "-p dev"),
    ] {
        table.add(Workload::new(description, 6).runs(sandbox::bare_and_ancho(flags), build));
    }
}
