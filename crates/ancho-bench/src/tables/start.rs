//! Starting `/bin/true`.

use ancho_testkit::Scene;

use super::script;
use crate::inputs::Inputs;
use crate::sandbox::{self, Sandbox, Started};
use crate::table::{Question, Shows, Table};
use crate::timer::{timed, timed_on_terminal};
use crate::workload::Workload;

pub const QUESTION: Question = Question {
    name: "start",
    heading: "What does a start cost?",
    shows: Shows::Times,
    measure,
};

fn measure(table: &mut Table, inputs: &Inputs) {
    let t = inputs.small();
    table.add(start(t, "`ancho run` of `/bin/true`", sandbox::all(t, "")));
    let on_terminal = |prefix: &str| timed_on_terminal(t, 9, &format!("{prefix} /bin/true"));
    table.add(Workload::new("on a terminal", 3).runs(sandbox::all(t, ""), on_terminal));

    let mut limited = sandbox::bare_and_ancho("--memory 1G --processes 100");
    limited.extend(sandbox::sandlock("-m 1G -P 100"));
    table.add(start(t, "with `--memory` and `--processes`", limited));
    table.add(start(t, "with `-p dev`", sandbox::bare_and_ancho("-p dev")));
    table.add(start(t, "with `--dry-run`", sandbox::dry_runs()));

    let started = Started::new(t, "-p dev");
    let description = "`ancho exec`, in a sandbox that is up";
    table.add(start(t, description, started.sandboxes.clone()));
    drop(started);

    script::measure(table, t);
}

fn start<'a>(t: &'a Scene, description: &str, sandboxes: Vec<Sandbox>) -> Workload<'a> {
    let sample = |prefix: &str| timed(t, 9, &format!("{prefix} /bin/true")).without_output();
    Workload::new(description, 4).runs(sandboxes, sample)
}
