use ancho_testkit::Scene;

use crate::page::{page, steps};
use crate::shell;

page! { "docs/review.md":
    "Reviewing changes" => first_example,
    "The patch" => patch,
    "Applying" => applying,
    "Continuing" => continuing,
}

/// Runs each command, and compares both of its streams with the page, but for the review's ID.
fn follow<const N: usize>(t: &Scene, block: &str) {
    t.put("notes.txt", "buy milk\n");
    let mut id = String::new();
    for (command, shown) in steps::<N>(block) {
        let output = shell(t, &format!("exec 2>&1; {command}")).output();
        if let Some(newest) = t.ancho("changes --list").succeeds().get(..8) {
            id = newest.to_owned();
        }
        assert_eq!(output.stdout.trim_end(), shown.replace("5f3a91c2", &id));
    }
}

fn first_example(t: &Scene, [block]: [&str; 1]) {
    t.put("old.txt", "");
    follow::<4>(t, block);
}

fn patch(t: &Scene, [block]: [&str; 1]) {
    follow::<3>(t, block);
    assert_eq!(t.read("notes.txt"), "buy tea\n");
}

fn applying(t: &Scene, [block]: [&str; 1]) {
    follow::<4>(t, block);
    assert_eq!(t.read("notes.txt"), "buy milk\nbread\n");
}

fn continuing(t: &Scene, [block]: [&str; 1]) {
    let source = "#include <stdio.h>\nint main(void) { puts(\"hello\"); }\n";
    t.put("hello.c", source);
    follow::<3>(t, block);
}
