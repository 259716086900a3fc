//! The Python package, beside `subprocess.run` with `capture_output`.

use std::process::Command;

use ancho_testkit::{Scene, User};

use crate::inputs::Inputs;
use crate::sandbox::{self, BARE, SANDLOCK};
use crate::table::{Question, Shows, Table};
use crate::timer::self_timed;
use crate::workload::Workload;

pub const QUESTION: Question = Question {
    name: "python",
    heading: "From Python",
    shows: Shows::Times,
    measure,
};

fn measure(table: &mut Table, inputs: &Inputs) {
    let t = inputs.small();
    t.put("$O/commands.py", include_str!("../programs/commands.py"));
    copy_package(t, "python/ancho");
    let mut ways = vec![(BARE, "subprocess".to_owned())];
    for engine in sandbox::engines() {
        ways.push((engine, format!("ancho --engine {engine} -w $W")));
    }
    // Neither peer has a sandbox that stays up.
    let mut with_peers = ways.clone();
    if let Some((label, prefix)) = sandbox::bubblewrap(t) {
        with_peers.push((label, format!("subprocess {prefix}")));
    }
    if let Some(folder) = sandlock_package() {
        copy_package(t, &folder);
        let system = sandbox::system().join(" ");
        with_peers.push((SANDLOCK, format!("sandlock {system}")));
    }
    for (description, job, ways) in [
        ("a new sandbox for one command", "new", with_peers),
        (
            "`box.run([\"true\"])` in one that is up",
            "true",
            ways.clone(),
        ),
        ("`cat` of 20 MB, from `input` to `stdout`", "cat", ways),
    ] {
        table.add(Workload::new(description, 5).runs(ways, |way| {
            let python = t.command(&format!("python3 $O/commands.py {job} {way}"));
            self_timed(python.env("ANCHO_BINARY", t.path("$ANCHO")))
        }));
    }
}

/// The folder of sandlock's own package, if this process's Python can import it.
fn sandlock_package() -> Option<String> {
    let script = "import sandlock; print(*sandlock.__path__, end='')";
    let output = Command::new("python3").args(["-c", script]).output().ok()?;
    String::from_utf8(output.stdout)
        .ok()
        .filter(|_| output.status.success())
}

/// Puts a package where the scene's user can import it.
fn copy_package(t: &Scene, folder: &str) {
    let folder = std::path::absolute(folder).expect("a working directory");
    let copy = t.sh(r#"cp -r "$0" $O && chmod -R a+rX $O"#).arg(folder);
    copy.user(User::current()).succeeds();
}
