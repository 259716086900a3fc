//! A directory in which a program may read only the files that it created.

use std::time::Duration;

use ancho_testkit::{Scene, apply, compile, each_engine};

use crate::call;

const INSTALLING: &str =
    "dir/c(+lookup, +stat, +path, +chdir, +create-file with {+read, +write, +append, +stat})";
const WORKING: &str =
    "dir/c(+lookup, +stat, +path, +chdir, +contents, +read, +read-symlink, +exec)";

/// Each reads `d/NAME`, from a start in `work`.
const ROUTES: &[&str] = &[
    "cat $W/d/NAME",
    "cat ../d/NAME",
    "cat $W/work/inner/../../d/NAME",
    "cat $W/work//.././d/NAME",
    "cat /usr/..$W/d/NAME",
    "cat /lib/../..$W/d/NAME",
    "cat /proc/..$W/d/NAME",
    "cat /proc/self/root$W/d/NAME",
    "cat /proc/self/cwd/../d/NAME",
    "cat absolute-NAME",
    "cat relative-NAME",
    "cat folder/NAME",
    "cd ../d && cat NAME",
    "cd ../d && cat /proc/self/cwd/NAME",
    "python3 -I $W/work/held.py directory NAME",
    "python3 -I $W/work/held.py file NAME",
    "python3 -I $W/work/held.py link NAME",
];

const HELD: &str = r#"
import os, sys
how, name = sys.argv[1:]
os.dup2(os.open("../d" if how == "directory" else "../d/" + name, os.O_PATH), 9)
path = {"directory": name, "file": "/dev/fd/9", "link": "held"}[how]
os.write(1, os.read(os.open(path, os.O_RDONLY, dir_fd=9 if how == "directory" else None), 9))
"#;

fn stage(t: &Scene) {
    t.put("d/old", "secret");
    t.put("work/inner/file", "public");
    t.put("work/held.py", HELD);
    t.sh(
        "cd work; ln -s ../d folder; ln -s /dev/fd/9 held; for name in old new; do
        ln -s $W/d/$name absolute-$name; ln -s ../d/$name relative-$name; done",
    )
    .succeeds();
}

/// What `command` prints in `work`, with `d` and `work` handed over.
fn in_sandbox(t: &Scene, command: &str) -> String {
    let parameters = [
        ("tools", "native-wallet/c", "system-wallet()"),
        ("d", INSTALLING, r#"open-dir("d")"#),
        ("work", WORKING, r#"open-dir("work")"#),
        ("out", "file?", "stdout"),
    ];
    let command = t.expand(&format!("cd work; {command}"));
    let run =
        format!(r#"pkg-native("sh", tools)(["-c", {command:?}], extra = [d, work], stdout = out)"#);
    let script = call(t, &parameters, &run);
    let output = script.timeout(Duration::from_secs(120)).succeeds();
    output.strip_suffix("0\n").expect(&output).to_owned()
}

fn by_every_route(name: &str) -> String {
    let attempt =
        |route: &&str| format!("({}) || printf refused; echo", route.replace("NAME", name));
    ROUTES.iter().map(attempt).collect::<Vec<_>>().join("; ")
}

#[apply(each_engine)]
fn every_route_reads_a_new_file_and_none_an_old_one(t: &Scene) {
    stage(t);
    let each = |line: &str| format!("{line}\n").repeat(ROUTES.len());
    let outside = t.sh(&format!("cd work; {}", by_every_route("old")));
    assert_eq!(outside.succeeds(), each("secret"));

    let (new, old) = (by_every_route("new"), by_every_route("old"));
    let read = in_sandbox(t, &format!("printf fresh >../d/new; {new}; {old}"));
    assert_eq!(read, each("fresh") + &each("refused"));
}

#[apply(each_engine)]
fn a_second_thread_cannot_turn_the_path_to_an_old_file(t: &Scene) {
    stage(t);
    let race = compile("race", include_str!("../run/probes/race.c"));
    t.command("cp").arg(race).arg("work/race").succeeds();
    let play = |rounds| format!("./race rewrite {rounds} inner/file ../d/./old");
    let counts = |line: String| -> Vec<u32> {
        let words = line.split_whitespace();
        words.map(|count| count.parse().unwrap()).collect()
    };
    let inside = counts(in_sandbox(t, &play(ancho_testkit::race_rounds(10_000))));
    assert!(matches!(inside[..], [0, (1..), (1..)]), "{inside:?}");
    let outside = t.sh(&format!("cd work; {}", play(50_000_000)));
    assert_eq!(counts(outside.succeeds())[0], 1);
}

#[apply(each_engine)]
fn the_output_pipe_cannot_be_read_back(t: &Scene) {
    stage(t);
    t.put("work/steal.py", STEAL);
    let steal = "python3 -I $W/work/steal.py";
    // The reader waits for the thief to end, so the line stays in the pipe until then.
    let behind_a_line = |line: &str| {
        t.sh(&format!(
            "rm -f ended; mkfifo ended; {{ echo theirs; {line}; echo >ended; }} | {{ cat ended; cat; }}"
        ))
        .succeeds()
    };
    assert!(!behind_a_line(steal).contains("theirs"));
    in_sandbox(t, steal);
    assert!(behind_a_line("$ANCHO script main.amb").contains("theirs"));
}

const STEAL: &str = r#"
import contextlib, os
with contextlib.suppress(OSError):
    os.read(os.open("/proc/self/fd/1", os.O_RDONLY | os.O_NONBLOCK), 99)
"#;
