use ancho_testkit::Scene;

use crate::page::page;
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

fn deny(t: &Scene, [command]: [&str; 1]) {
    project(t, "all:\n\t@-cat deep/.env own.key deep/other.key\n");
    for name in ["deep/.env", "own.key", "deep/other.key"] {
        t.put(name, format!("{name}\n"));
    }
    assert_eq!(t.command("make").succeeds().lines().count(), 3);
    assert_eq!(shell(t, command).succeeds(), "deep/other.key\n");
}

fn mask(t: &Scene, [command]: [&str; 1]) {
    t.put(".env.local", "KEY=secret\n");
    assert_eq!(shell(t, command).succeeds(), "0 .env.local\n");
}

fn map(t: &Scene, [commands]: [&str; 1]) {
    t.put("datasets/small/rows", "");
    t.mkdir("results");
    assert_eq!(shell(t, commands).succeeds(), "rows\n");
    assert!(t.exists("results/done"));
}

fn grant(t: &Scene, [command]: [&str; 1]) {
    t.mkdir("out");
    shell(t, command).succeeds();
    assert_eq!(t.read("out/new"), "done\n");
}

fn fast_path(t: &Scene, [commands]: [&str; 1]) {
    let report = r#"{"calls":["lookups","reads","writes"],"obstacle":null,"programs":1}"#;
    assert_eq!(shell(t, commands).succeeds().trim(), report);
}

fn nesting(t: &Scene, [command]: [&str; 1]) {
    t.put("src/main.c", "");
    assert_eq!(shell(t, command).succeeds(), "main.c\n");
}
