//! A script that starts a sandbox for each file.

use ancho_testkit::Scene;

use crate::sandbox::{self, BARE};
use crate::table::Table;
use crate::timer::timed;
use crate::workload::Workload;

macro_rules! example {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../../examples/find/", $name)),
        )
    };
}

/// Adds the time for each C file of `examples/find`, whose bare run is `find -exec`.
pub fn measure(table: &mut Table, t: &Scene) {
    for (name, text) in [
        example!("each.amb"),
        example!("each.cap"),
        example!("walk.cap"),
    ] {
        t.put(&format!("$O/{name}"), text);
    }
    let files = t.command("find $W -name *.c").succeeds().lines().count();
    let bare = "find $W -name *.c -exec grep -H -e malloc {} ;";
    let mut lines = vec![(BARE, bare.to_owned())];
    for engine in sandbox::engines() {
        let line = format!("$ANCHO script --engine {engine} $O/each.amb $W malloc");
        lines.push((engine, line));
    }
    let description = "`grep` of one file, in a sandbox that a script makes for it";
    table.add(Workload::new(description, 8).runs(lines, |line| {
        let mut sample = timed(t, 1, line).sorted();
        sample.seconds /= files as f64;
        sample
    }));
}
