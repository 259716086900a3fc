//! A day's work: kept caches, and the start under the `dev` profile.

use ancho_testkit::{SYSTEM_PATH, Scene};

use super::Named;
use super::programs::add_timer;
use crate::sandbox;
use crate::workload::{Workload, self_timed, timed};

pub const GROUP: &[Named] = &[("dev-start", dev_start), ("go-build", go_build)];

const PROGRAM: &str = r#"package main

import (
	"encoding/json"
	"os"
)

func main() { json.NewEncoder(os.Stdout).Encode(os.Args) }
"#;

/// The `PATH` of the tests, after the folder in which this process finds Go.
fn path_with_go() -> String {
    let own = std::env::var_os("PATH").unwrap_or_default();
    let folder = std::env::split_paths(&own).find(|folder| folder.join("go").exists());
    format!("{}:{SYSTEM_PATH}", folder.expect("go in PATH").display())
}

fn dev_start(t: &Scene) -> Workload<'_> {
    add_timer(t);
    t.put(".env", "TOKEN=secret\n");
    t.command("git init -q").succeeds();
    let mut rows = sandbox::bare_and_ancho("");
    for engine in sandbox::engines() {
        let label = if *engine == "view" {
            "view, `-p dev`"
        } else {
            "agent, `-p dev`"
        };
        rows.push((label, format!("$ANCHO run --engine {engine} -p dev --")));
    }
    let description = "Starting `/bin/true` in a checkout. Each sample is the median of 15 starts";
    Workload::new(description, 6).rows(rows, |prefix| {
        let repeat = t.command(&format!("$REPEAT 15 {prefix} /bin/true"));
        self_timed(repeat.env("PATH", path_with_go()))
    })
}

fn go_build(t: &Scene) -> Workload<'_> {
    t.put("go.mod", "module app\ngo 1.19\n");
    t.put("main.go", PROGRAM);
    let build = |prefix: &str| {
        t.command("rm -f app").succeeds();
        let build = t.command(&format!("env {prefix} go build"));
        timed(build.env("PATH", path_with_go()))
    };
    let mut rows = sandbox::bare_and_ancho("-p go");
    if sandbox::engines().contains(&"view") {
        let prefix = "$ANCHO run --engine view -p dev --".to_owned();
        rows.insert(2, ("view, `-p dev`", prefix));
    }
    // The first build fills the user's cache, and the second the project's, which the rest share.
    for (_, prefix) in &rows[..2] {
        build(prefix);
    }
    let description = "`go build` of a small program with a warm cache, with `-p go`";
    Workload::new(description, 12).rows(rows, build)
}
