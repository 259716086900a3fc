//! `ancho script`, as a user runs it.

mod backup;
mod blame;
mod capabilities;
mod check;
mod created_files;
mod debug;
mod documents;
mod escapes;
mod everyday;
mod failures;
mod figures;
mod find;
mod input;
mod language;
mod limits;
mod lookup_only;
mod network;
mod privileges;
mod programs;
mod sandboxes;
mod several_programs;
mod signals;
mod unix_sockets;

use ancho_testkit::{Cmd, Output, Scene};

/// `ancho script` under the scene's engine.
fn run(t: &Scene, arguments: &str) -> Cmd {
    t.ancho(&format!("script --engine {} {arguments}", t.variant.engine))
}

/// Writes `main.amb`, and gives the command that runs it.
fn ambient(t: &Scene, text: &str) -> Cmd {
    t.put(
        "main.amb",
        format!("#lang shill/ambient\n{}\n", t.expand(text)),
    );
    run(t, "main.amb")
}

/// Writes `lib.cap` and a `main.amb` that requires it.
fn script(t: &Scene, cap: &str, main: &str) -> Cmd {
    let standard = "require shill/contracts shill/filesys shill/io shill/native shill/tree;";
    t.put(
        "lib.cap",
        format!("#lang shill/cap\n{}\n{standard}\n", t.expand(cap)),
    );
    ambient(t, &format!("require \"lib.cap\" shill/native;\n{main}"))
}

/// Runs the statements `body` in a function with these parameters, and prints what they give.
/// Each parameter is a name, its contract and its argument.
fn call(t: &Scene, parameters: &[(&str, &str, &str)], body: &str) -> Cmd {
    let join = |part: fn(&(&str, &str, &str)) -> String| {
        parameters.iter().map(part).collect::<Vec<_>>().join(", ")
    };
    let (names, arguments) = (join(|it| it.0.to_owned()), join(|it| it.2.to_owned()));
    let specs = if parameters.is_empty() {
        String::new()
    } else {
        format!("{{{}}}", join(|it| format!("{} : {}", it.0, it.1)))
    };
    let cap = format!(
        "provide main : {specs} -> any;\nmain = fun ({names}) format(\"~v\", {{\n{body}\n}});"
    );
    script(t, &cap, &format!("main({arguments});"))
}

#[track_caller]
fn gives(command: Cmd, expected: &str) {
    assert_eq!(command.succeeds().trim_end(), expected);
}

/// Asserts that each line's code, before ` ==> `, gives the value after it.
#[track_caller]
fn each_gives(t: &Scene, table: &str) {
    for (code, expected) in rows(table) {
        let output = call(t, &[], code).output();
        assert_eq!(output.stdout.trim_end(), expected, "{code}\n{output}");
    }
}

fn rows(table: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = table.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| line.split_once(" ==> ").expect(line))
}

/// Asserts a contract violation that blames `party`.
#[track_caller]
fn blames(command: Cmd, party: &str) -> Output {
    let output = command.exits(1);
    output
        .complains("error: contract violation: ")
        .complains(&format!("blaming: {party},"));
    output
}
