//! Moving much data through a sandbox's standard streams.

use ancho_testkit::Scene;

use crate::inputs::{self, Inputs};
use crate::sandbox::{self, Sandbox, Started};
use crate::table::{Question, Shows, Table};
use crate::timer::{timed, timed_on_terminal};
use crate::workload::Workload;

pub const QUESTION: Question = Question {
    name: "streams",
    heading: "Input and output",
    shows: Shows::Ratios,
    measure,
};

const WRITE: &str = "SANDBOX head -c 200MB /dev/zero | wc -c";
const READ: &str = "head -c 200MB /dev/zero | SANDBOX wc -c";

fn measure(table: &mut Table, _: &Inputs) {
    let t = &inputs::empty();
    let started = Started::new(t, "");
    let exec = || started.sandboxes.clone();
    table.add(pipeline(t, "200 MB to a pipe", sandbox::all(t, ""), WRITE));
    table.add(pipeline(t, "through `ancho exec`", exec(), WRITE));
    table.add(pipeline(
        t,
        "200 MB from a pipe, through `ancho exec`",
        exec(),
        READ,
    ));
    table.add(terminal(
        t,
        "50,000 lines to a terminal",
        sandbox::all(t, ""),
    ));
    table.add(terminal(t, "through `ancho exec`", exec()));
}

/// Times a shell's `pipeline`, in which the word `SANDBOX` stands before what is confined.
fn pipeline<'a>(
    t: &'a Scene,
    description: &str,
    sandboxes: Vec<Sandbox>,
    pipeline: &'a str,
) -> Workload<'a> {
    Workload::new(description, 4).runs(sandboxes, move |prefix| {
        let pipeline = pipeline.replace("SANDBOX", prefix);
        timed(t, 1, &format!("sh -c '{pipeline}'"))
    })
}

fn terminal<'a>(t: &'a Scene, description: &str, sandboxes: Vec<Sandbox>) -> Workload<'a> {
    Workload::new(description, 4).runs(sandboxes, |prefix| {
        timed_on_terminal(t, 1, &format!("{prefix} seq 50000"))
    })
}
