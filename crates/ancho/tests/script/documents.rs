//! The examples of the tutorial and the reference.
//!
//! A `shill` block with a file name is that file. In one without, each line with `# gives` is
//! evaluated. A `console` block is run, and must print what it shows.

use ancho_testkit::{Scene, scene};

use crate::each_gives;

fn run_session(t: &Scene, session: &str) {
    for step in format!("\n{session}").split("\n$ ").skip(1) {
        let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
        let output = t
            .sh(&format!(
                "ancho() {{ $ANCHO \"$@\"; }}; exec 2>&1; {command}"
            ))
            .output();
        let shown = output.stdout.replace(&t.expand("$W"), "/home/you");
        assert_eq!(shown.trim_end(), expected.trim_end(), "{command}\n{shown}");
    }
}

/// Runs the examples of a page, and counts them.
fn run_examples(page: &str) -> usize {
    let t = scene!();
    let blocks = page
        .split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap());
    let ran = blocks.filter(|(info, text)| {
        match info.split_once(' ') {
            Some(("shill", name)) => drop(t.put(name, text)),
            None if *info == "shill" => {
                each_gives(&t, &text.lines().map(example).collect::<String>())
            }
            None if *info == "console" => run_session(&t, text),
            _ => return false,
        }
        true
    });
    ran.count()
}

fn example(line: &str) -> String {
    let (code, result) = line.split_once(" # gives ").expect(line);
    format!("{} ==> {result}\n", code.trim_end())
}

#[test]
fn tutorial_examples_run() {
    assert!(run_examples(include_str!("../../../../docs/language-tutorial.md")) > 10);
}

#[test]
fn reference_examples_run() {
    assert!(run_examples(include_str!("../../../../docs/language.md")) > 3);
}
