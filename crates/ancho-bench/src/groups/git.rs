//! Reading a large checkout under the `git` profile.

use ancho_testkit::Scene;

use super::Named;
use crate::sandbox;
use crate::workload::Workload;

pub const GROUP: &[Named] = &[("git-status-large", status), ("git-rg", search)];

/// Makes `$W` a checkout of 20,000 files in 1,000 folders, of which one file has changed.
fn checkout(t: &Scene) {
    let text = include_str!("inputs/unit.c");
    for file in 0..20_000 {
        t.put(&format!("src/{}/{}/{file}.c", file / 500, file / 20), text);
    }
    // git reads a file again unless it is older than the index.
    let commit = "find src -exec touch -d yesterday {} + && git init -q && git add . &&
        git config --global user.name Test && git config --global user.email test@example.org &&
        git -c gc.auto=0 commit -qm First && echo needle >src/0/0/0.c";
    t.sh(commit).succeeds();
}

fn status(t: &Scene) -> Workload<'_> {
    checkout(t);
    let description = "`git status` in a checkout of 20,000 files, with `-p git`";
    Workload::new(description, 8).timing(t, sandbox::bare_and_ancho("-p git"), "git status --short")
}

fn search(t: &Scene) -> Workload<'_> {
    checkout(t);
    let description = "`rg` in a checkout of 20,000 files, with `-p git`";
    Workload::new(description, 10).timing(t, sandbox::bare_and_ancho("-p git"), "rg needle .")
}
