//! Under a seccomp filter like Docker's default, which refuses the namespaces of a view.

use ancho_testkit::Host;

use super::{build, tools};
use crate::inputs::{Inputs, count_files};
use crate::sandbox::{self, BARE, Sandbox};
use crate::table::{Question, Shows, Table};
use crate::timer::timed;
use crate::workload::Workload;

pub const QUESTION: Question = Question {
    name: "container",
    heading: "In a container",
    shows: Shows::Ratios,
    measure,
};

fn measure(table: &mut Table, inputs: &Inputs) {
    let (small, t) = (inputs.small(), inputs.large());
    table.add(build::lua(small, "building Lua", in_container("")));
    table.add(tools::status(t, in_container("-p git")));
    table.add(tools::search(t, in_container("-p git")));
    let description = format!("`tar x` of {} files", count_files(t, "python"));
    table.add(tools::unpack(t, &description, in_container(""), timed));

    // With no overlay to be had, a review starts with a copy.
    let files = count_files(t, "include");
    let description = format!("an empty `--dry-run` in {files} files, beside `cp -a` and `rm -r`");
    let review = format!("{} $ANCHO run --dry-run -w include -- true", host());
    let copy = "sh -c 'cp -a include $O && rm -r $O/include'".to_owned();
    let lines = vec![(BARE, copy), ("agent", review)];
    table.add(Workload::new(&description, 4).timing(t, lines, ""));

    let peers = [sandbox::bubblewrap(small), sandbox::sandlock("")];
    let refused: Vec<&str> = peers
        .into_iter()
        .flatten()
        .filter(|(_, prefix)| {
            let start = small.command(&format!("{} {prefix} true", host()));
            !start.output().status.success()
        })
        .map(|(label, _)| label)
        .collect();
    table.note = "The container is a seccomp filter like Docker's default.".to_owned();
    if !refused.is_empty() {
        table.note += &format!(" Under it, {} cannot start.", refused.join(" and "));
    }
}

/// The words that put a command under the filter.
fn host() -> String {
    let words = Host::Container.prefix().join(" ".as_ref());
    words.to_string_lossy().into_owned()
}

fn in_container(flags: &str) -> Vec<Sandbox> {
    let run = format!("{} $ANCHO run -w $W {flags}", host());
    vec![
        (BARE, host()),
        ("agent", format!("{run} --")),
        ("`--no-fast-path`", format!("{run} --no-fast-path --")),
    ]
}
