//! Everyday jobs under `ancho run`.

use ancho_testkit::{Host, Scene, Terminal, compile};

use super::Named;
use crate::sandbox;
use crate::workload::{Sample, Workload, self_timed, timed};

pub const GROUP: &[Named] = &[
    ("start", start),
    ("build-serial", |t| build(t, "make -s", 80)),
    ("build-parallel", |t| build(t, "make -s -j4", 40)),
    ("unpack-terminal", |t| unpack(t, true)),
    ("unpack-pipes", |t| unpack(t, false)),
    ("git-status", git_status),
    ("du", du),
];

const MAKEFILE: &str = "\
CFLAGS = -O2 -g -Wall -Iinclude -Isrc -Isrc/common -I.
check: app ; ./app
app: src/main.o $(patsubst %.c,%.o,$(wildcard src/unit*.c)) ; $(CC) -o $@ $^
";

/// Defines `$REPEAT`, a small C program that times a command. A larger parent would add its own
/// cost of forking to every run, and make the ratios look better.
pub fn add_timer(t: &Scene) {
    let repeat = compile("repeat", include_str!("inputs/repeat.c"));
    t.define("REPEAT", repeat.display());
}

fn start(t: &Scene) -> Workload<'_> {
    add_timer(t);
    let description = "Starting `/bin/true`. Each sample is the median of 15 starts";
    Workload::new(description, 8).rows(sandbox::all(t, ""), |prefix| {
        self_timed(t.command(&format!("$REPEAT 15 {prefix} /bin/true")))
    })
}

/// Makes a C project with this many files besides `main.c`.
pub fn put_project(t: &Scene, units: usize) {
    for unit in 0..units {
        let source = format!("#define UNIT {unit}\n{}", include_str!("inputs/unit.c"));
        t.put(&format!("src/unit{unit}.c"), source);
    }
    t.put("src/main.c", "int main(void) { return 0; }\n");
    t.put("Makefile", MAKEFILE);
    t.mkdir("include");
    t.mkdir("src/common");
}

fn build<'a>(t: &'a Scene, make: &'a str, seconds: u64) -> Workload<'a> {
    put_project(t, 12);
    let mut sandboxes = sandbox::all(t, "");
    if Host::allows_views() {
        let denying = "$ANCHO run --engine view -w $W --deny **/.env --".to_owned();
        sandboxes.insert(2, ("view, `--deny '**/.env'`", denying));
    }
    let description = format!("Building 12 small C files with `{make}` and `gcc -O2`");
    Workload::new(&description, seconds).rows(sandboxes, move |prefix| {
        t.sh("rm -f app src/*.o").succeeds();
        timed(t.command(&format!("{prefix} {make}")))
    })
}

fn unpack(t: &Scene, on_terminal: bool) -> Workload<'_> {
    add_timer(t);
    for file in 0..2000 {
        let text = include_str!("inputs/unit.c");
        t.put(&format!("tree/{}/{file}.c", file / 20), text);
    }
    t.command("tar cf tree.tar tree").succeeds();
    let streams = if on_terminal { "a terminal" } else { "pipes" };
    let description = format!("`tar xpf` of 2,000 small files, with {streams} as its streams");
    Workload::new(&description, 15).rows(sandbox::bare_and_ancho(""), move |prefix| {
        t.command("rm -r tree").succeeds();
        let job = format!("$REPEAT 1 {prefix} /bin/tar xpf tree.tar");
        let report = if on_terminal {
            Terminal::start(t, &job).finish()
        } else {
            t.sh(&job).exits(0).stderr
        };
        Sample {
            seconds: report.trim().parse().expect("a number of seconds"),
            output: t.sh("find tree | wc -l").succeeds(),
        }
    })
}

fn git_status(t: &Scene) -> Workload<'_> {
    for file in 0..5000 {
        t.put(&format!("src/{}/{file}.c", file / 20), "");
    }
    // git reads a file again unless it is older than the index.
    let commit = "find src -exec touch -d yesterday {} + && git init -q && git add . &&
        git -c user.name=Test -c user.email=test@example.org commit -qm First && echo >src/0/0.c";
    t.sh(commit).succeeds();
    let description = "`git status` in a checkout of 5,000 files, with `-p git`";
    let sandboxes = sandbox::all(t, "-p git");
    Workload::new(description, 8).timing(t, sandboxes, "git status --short")
}

fn du(t: &Scene) -> Workload<'_> {
    // Some systems have folders there that only root can list, for which `du` exits with 1.
    const JOB: &str = "sh -c 'du -s /usr/share || test $? = 1'";
    t.command(JOB).succeeds();
    Workload::new("`du -s /usr/share`", 20).timing(t, sandbox::all(t, ""), JOB)
}
