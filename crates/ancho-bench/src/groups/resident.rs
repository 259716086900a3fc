//! One more command in a sandbox that stays up.

use ancho_testkit::Scene;

use super::Named;
use super::programs::add_timer;
use crate::sandbox::{self, BARE};
use crate::workload::{Workload, self_timed};

pub const GROUP: &[Named] = &[("exec", exec), ("python-run", python_run)];

const POLICY: &str = "-p dev";

/// A sandbox that is stopped when this is dropped.
struct Started<'a> {
    t: &'a Scene,
    name: String,
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.t.ancho(&format!("stop {}", self.name)).output();
    }
}

fn exec(t: &Scene) -> Workload<'_> {
    add_timer(t);
    let timed = |prefix: &str| self_timed(t.command(&format!("$REPEAT 15 {prefix} /bin/true")));
    let description = format!(
        "`ancho exec` of `/bin/true` in a sandbox with `{POLICY}`, beside a start of bubblewrap. \
         Each sample is the median of 15"
    );
    let mut others = sandbox::all(t, "");
    others.retain(|(label, _)| !sandbox::engines().contains(label));
    let mut workload = Workload::new(&description, 6).rows(others, timed);
    for engine in sandbox::engines() {
        let name = format!("bench-{}-{engine}", std::process::id());
        t.ancho(&format!("start {name} --engine {engine} {POLICY}"))
            .succeeds();
        let started = Started { t, name };
        workload = workload.row(engine, move || {
            let Started { name, .. } = &started;
            timed(&format!("$ANCHO exec {name} --"))
        });
    }
    workload
}

fn python_run(t: &Scene) -> Workload<'_> {
    for entry in std::fs::read_dir("python/ancho")
        .expect("the checkout")
        .flatten()
    {
        if let Ok(source) = std::fs::read(entry.path()) {
            t.put(&format!("$O/ancho/{}", entry.file_name().display()), source);
        }
    }
    t.put("$O/commands.py", include_str!("inputs/commands.py"));
    let timed = |options: &str| {
        let python = t.command(&format!("python3 $O/commands.py {options}"));
        self_timed(python.env("ANCHO_BINARY", t.path("$ANCHO")))
    };
    let description = format!(
        "Python's `box.run([\"true\"])` with `{POLICY}`, beside `subprocess.run` with `capture_output`. \
         Each sample is the median of 200"
    );
    let mut workload = Workload::new(&description, 12).row(BARE, move || timed(""));
    for engine in sandbox::engines() {
        let options = format!("--engine {engine} {POLICY}");
        let quiet = format!("{options} no-denials");
        workload = workload.row(engine, move || timed(&options));
        workload = workload.row(&format!("{engine}, `denials=False`"), move || timed(&quiet));
    }
    workload
}
