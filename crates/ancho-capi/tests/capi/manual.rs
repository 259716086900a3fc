//! The C examples of `docs/library.md`. Its Rust example is a documentation test of `ancho-cap`.

use ancho_testkit::Scene;

use crate::installed;

const PAGE: &str = include_str!("../../../../docs/library.md");

/// The first block in that language.
pub fn block(language: &str) -> &'static str {
    let (_, rest) = PAGE.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn example_builds_and_is_confined() {
    let t = Scene::new();
    t.put("example.c", block("c"));
    // The library that Cargo built stands in for the first line, which would build it again.
    std::os::unix::fs::symlink(installed::prefix(), t.path("$H/.local")).unwrap();
    let (install, build) = block("sh").split_once('\n').unwrap();
    assert_eq!(install, "make install PREFIX=$HOME/.local");
    t.command("sh -ec").arg(build).succeeds();

    let (command, shown) = block("console").split_once('\n').unwrap();
    let traced = t.sh(command.strip_prefix("$ ").unwrap()).exits(0).stderr;
    let without_pid = |text: &str| text.replace(char::is_numeric, "");
    assert_eq!(without_pid(&traced), without_pid(shown));
}
