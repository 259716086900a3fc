//! A refusal prints as words.

use ancho_testkit::{Scene, skip};

use crate::installed;

/// What `prints_each_way` prints for an error with these words.
fn each_way(words: &str) -> String {
    let prefixes = [
        ["", "", "", "", "", "", "", ""],
        [
            "name: ",
            "name: ",
            "name: ",
            "name: 1: ",
            "name:file:2: text: ",
            "name: argp: ",
            "name: ",
            "name: file 0.5: ",
        ],
    ];
    let lines = prefixes.as_flattened().iter();
    lines.map(|prefix| format!("{prefix}{words}\n")).collect()
}

fn check(t: &Scene, program: &str, unknown: &str) {
    for (code, words) in [
        (193, "Capabilities insufficient"),
        (194, "Not permitted in capability mode"),
        (999, unknown),
    ] {
        let printed = t.sh(&format!("{program} prints_each_way {code}")).exits(3);
        assert_eq!(printed.stderr, each_way(words));
    }
}

#[test]
fn refusal_prints_as_words_in_every_way() {
    let program = installed::program("errors").display().to_string();
    check(&Scene::new(), &program, "Unknown error 999");
}

#[test]
fn refusal_prints_as_words_in_a_static_program() {
    let t = Scene::new();
    t.define("STATIC", installed::flags(&["--static"]).join(" "));
    t.put("check.h", include_str!("programs/check.h"));
    t.put("errors.c", include_str!("programs/errors.c"));
    t.put(
        "plain.c",
        "#include <stdio.h>\n#include <sys/capsicum.h>\n\
        int main(void) { cap_enter(); open(\".\", O_RDONLY); printf(\"%m\"); }",
    );
    t.sh("cc -static -s -O2 -D_FORTIFY_SOURCE=2 -D_GNU_SOURCE errors.c $STATIC")
        .succeeds();
    check(&t, "./a.out", "Unknown error 999");
    // This one names no function of the library's that has to do with errors.
    let printed = t.sh("cc -static -s plain.c $STATIC && ./a.out").succeeds();
    assert_eq!(printed, "Not permitted in capability mode");
}

#[test]
fn refusal_prints_as_words_where_messages_are_translated() {
    let t = Scene::new();
    let german = "LC_ALL=C.UTF-8 LANGUAGE=de";
    let listed = t.sh(&format!("{german} cat missing 2>&1; true")).succeeds();
    if !listed.contains("Datei oder Verzeichnis") {
        skip!("needs the C library's German messages");
    }
    let program = format!("{german} {}", installed::program("errors").display());
    check(&t, &program, "Unbekannter Fehler 999");
}

#[test]
fn other_text_prints_as_without_the_library() {
    let t = Scene::new();
    let program = t.program(installed::program("errors"));
    let printed = program.arg("leaves_other_text_alone").succeeds();
    assert_eq!(printed, "first: No such file or directory\n");
}
