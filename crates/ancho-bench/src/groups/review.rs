//! What holding changes back costs, in trees of 10,000 and 100,000 files.

use std::time::Instant;

use ancho_testkit::{Host, Scene};

use super::Named;
use crate::workload::{Sample, Workload, timed};

pub const GROUP: &[Named] = &[
    ("review-start", start),
    ("review-build", build),
    ("review-list", list),
    ("review-copy-10k", |t| copy(t, 10_000, "10,000")),
    ("review-copy-100k", |t| copy(t, 100_000, "100,000")),
];

/// Makes `folder` a tree of so many files, 100 to a folder. Each tenth holds a source file, and the
/// rest are empty, so that the largest tree takes seconds and not minutes.
fn fill(t: &Scene, folder: &str, files: usize) {
    for file in 0..files {
        let text = if file % 10 == 0 {
            include_str!("inputs/unit.c")
        } else {
            ""
        };
        t.put(&format!("{folder}/{}/{}", file / 100, file % 100), text);
    }
}

fn start(t: &Scene) -> Workload<'_> {
    fill(t, "small", 10_000);
    fill(t, "large", 100_000);
    let run = move |flags| move || timed(t.ancho(&format!("run {flags} -- /bin/true")));
    Workload::new(
        "Starting `/bin/true` and listing its changes, against a plain `ancho run`",
        1,
    )
    .row("without `--review`", run("-w large"))
    .row("`--review`, 10,000 files", run("--review -w small"))
    .row("`--review`, 100,000 files", run("--review -w large"))
}

fn build(t: &Scene) -> Workload<'_> {
    fill(t, "tree", 10_000);
    for unit in 0..4 {
        let source = format!("#define UNIT {unit}\n{}", include_str!("inputs/unit.c"));
        t.put(&format!("unit{unit}.c"), source);
    }
    t.put("main.c", "int main(void) { return 0; }\n");
    let rules = "CFLAGS = -O2\napp: $(patsubst %.c,%.o,$(wildcard *.c)) ; $(CC) -o $@ $^\n";
    t.put("Makefile", rules);
    let make = move |prefix| {
        move || {
            t.sh("rm -f app *.o").succeeds();
            timed(t.command(&format!("{prefix} make -s")))
        }
    };
    Workload::new("Building 4 small C files among 10,000 others", 6)
        .row("bare", make(""))
        .row("`--dry-run`", make("$ANCHO run --dry-run -w $W --"))
}

fn list(t: &Scene) -> Workload<'_> {
    fill(t, "small", 10_000);
    fill(t, "large", 100_000);
    let mut workload = Workload::new("`ancho changes`", 1);
    for (label, folder, folders) in [
        ("100 changes among 10,000 files", "small", 1),
        ("100 changes among 100,000 files", "large", 1),
        ("1,000 changes among 100,000 files", "large", 10),
    ] {
        let edit = format!("for n in $(seq {folders}); do echo | tee -a {folder}/$n/*; done");
        t.run_sh(&format!("--review -w {folder}"), &edit).succeeds();
        let id = t.ancho("changes --list").succeeds()[..8].to_owned();
        workload = workload.row(label, move || {
            let sample = timed(t.ancho(&format!("changes {id}")));
            assert_eq!(sample.output.lines().count(), folders * 100);
            Sample {
                output: String::new(),
                ..sample
            }
        });
    }
    workload
}

fn copy<'a>(t: &'a Scene, files: usize, count: &str) -> Workload<'a> {
    fill(t, "tree", files);
    let description = format!("The time until a program starts in a container, with {count} files");
    Workload::new(&description, 1)
        .row("`cp -a`", move || {
            let sample = timed(t.command("cp -a tree $O"));
            t.command("rm -r $O/tree").succeeds();
            sample
        })
        .row("`--review`", move || {
            let mut words = Host::Container.prefix();
            words.extend(
                t.expand("$ANCHO run --review -w tree -- echo")
                    .split(' ')
                    .map(Into::into),
            );
            let started = Instant::now();
            let mut running = t.program(&words[0]).args(&words[1..]).spawn();
            running.read_line();
            let seconds = started.elapsed().as_secs_f64();
            running.wait().complains("no changes");
            Sample {
                seconds,
                output: String::new(),
            }
        })
}
