use ancho_testkit::Scene;

use crate::page::{page, steps};
use crate::{project, shell};

page! { "docs/running.md":
    "Running a program" => first_example,
    "One file" => one_file,
    "`--deny`" => deny,
    "`--mask`" => mask,
    "`--map`" => map,
    "`--grant`" => grant,
    "The fast path" => fast_path,
    "Nesting" => nesting,
}

fn first_example(t: &Scene, [command]: [&str; 1]) {
    project(t, "all:\n\t-touch built .git/planted\n");
    shell(t, command).succeeds();
    assert!(t.exists("built") && !t.exists(".git/planted"));
    t.command("make").succeeds();
    assert!(t.exists(".git/planted"));
}

fn one_file(t: &Scene, [command]: [&str; 1]) {
    t.put("notes.txt", "buy milk\n");
    shell(t, command).succeeds();
    assert_eq!(t.read("notes.txt"), "buy tea\n");
}

/// Runs each command, and compares both of its streams with the page.
fn follow<const N: usize>(t: &Scene, session: &str) {
    for (command, shown) in steps::<N>(session) {
        let output = shell(t, &format!("exec 2>&1; {command}")).output();
        assert_eq!(output.stdout.trim_end(), shown);
    }
}

fn deny(t: &Scene, [session]: [&str; 1]) {
    let names = ["app/.env", "own.key", "app/other.key"];
    for name in names {
        t.put(name, format!("{name}\n"));
    }
    follow::<1>(t, session);
    let all = format!("cat {}", names.join(" "));
    assert_eq!(t.command(&all).succeeds().lines().count(), 3);
    let [(command, _)] = steps(session);
    let confined = shell(t, &command.replace("cat app/.env", &all)).fails();
    assert_eq!(confined.stdout, "app/other.key\n");
}

fn mask(t: &Scene, [session]: [&str; 1]) {
    t.put(".env.local", "KEY=secret\n");
    follow::<1>(t, session);
}

fn map(t: &Scene, [session]: [&str; 1]) {
    t.put("datasets/small/rows.csv", "");
    t.mkdir("results");
    follow::<2>(t, session);
    assert!(t.exists("results/done"));
}

fn grant(t: &Scene, [command]: [&str; 1]) {
    t.mkdir("out");
    shell(t, command).succeeds();
    assert_eq!(t.read("out/new"), "done\n");
}

fn fast_path(t: &Scene, [session]: [&str; 1]) {
    follow::<2>(t, session);
}

fn nesting(t: &Scene, [session]: [&str; 1]) {
    t.put("src/main.c", "");
    follow::<1>(t, session);
}
