//! The workloads, one file for each group. To add a group, list it in [`ALL`].

mod applications;
mod calls;
mod capsicum;
mod growth;
mod gzip;
mod language;
mod memory;
mod network;
mod programs;
mod rules;
mod script;
mod start;

use ancho_testkit::{Scene, User, compile};

use crate::workload::{TIMEOUT, Workload};

/// A workload's name, and the function that prepares it in a fresh scene.
pub type Named = (&'static str, fn(&Scene) -> Workload<'_>);

pub const ALL: &[&[Named]] = &[
    start::GROUP,
    programs::GROUP,
    network::GROUP,
    rules::GROUP,
    script::GROUP,
    language::GROUP,
    applications::GROUP,
    calls::GROUP,
    capsicum::GROUP,
    gzip::GROUP,
    memory::GROUP,
    growth::GROUP,
];

/// Fetches Debian's sources of `package`, and runs the shell command `keep` beside them.
fn fetch_source(t: &Scene, package: &str, keep: &str) {
    let checkout = std::env::current_dir().expect("a working directory");
    let fetch = format!(r#"mkdir $O/fetched && cd $O/fetched && "$0" {package} && {keep}"#);
    let fetch = t.sh(&fetch).arg(checkout.join("scripts/fetch-source"));
    fetch.user(User::current()).timeout(TIMEOUT * 5).succeeds();
}

/// Puts `./load`, the C program that makes system calls on demand, in `$W`.
fn add_load(t: &Scene) {
    let load = compile("load", include_str!("inputs/load.c"));
    t.command("cp").arg(load).arg(".").succeeds();
    t.put("file", vec![b'x'; 1 << 20]);
    t.put("a/b/c/d/file", "x");
}
