//! A file on standard input.

use ancho_testkit::{Scene, apply, each_engine};

use crate::call;

/// What `command` prints with `d/file` as its input, after `first`, and with `d` if it is `given`.
fn with_input(t: &Scene, first: &str, given: &str, command: &str) -> String {
    let parameters = [
        ("tools", "native-wallet/c", "system-wallet()"),
        ("f", "file?", r#"open-file("d/file")"#),
        ("d", "dir?", r#"open-dir("d")"#),
        ("out", "file?", "stdout"),
    ];
    let streams = "stdin = f, stdout = out, stderr = out";
    let run =
        format!(r#"pkg-native("sh", tools)(["-c", {command:?}], extra = [{given}], {streams})"#);
    let output = call(t, &parameters, &format!("{first} {run}")).succeeds();
    output.strip_suffix("0\n").expect(&output).to_owned()
}

#[apply(each_engine)]
fn the_input_can_be_read_and_not_changed(t: &Scene) {
    let changes = [
        "chmod 600 /dev/stdin",
        "perl -e 'exit !chmod 0604, *STDIN'",
        "touch /dev/stdin",
        "setfattr -n user.new -v 1 /dev/stdin",
        "echo more >>/dev/stdin",
        "truncate -s 1 /dev/stdin",
    ];
    t.put("d/file", "text\n");
    let state = || t.command("stat -c '%a %s %y %z' d/file").succeeds();
    let before = state();
    let attempts = changes.map(|change| format!("({change}) 2>&- && echo changed;"));
    let command = format!(
        "{} cat - /dev/stdin; test -e d/file || echo hidden",
        attempts.concat()
    );
    assert_eq!(with_input(t, "", "", &command), "text\ntext\nhidden\n");
    assert_eq!(state(), before);
    for change in changes {
        t.sh(&format!("exec <d/file; {change}")).succeeds();
    }
}

#[apply(each_engine)]
fn an_input_within_a_grant_keeps_the_grants_rights(t: &Scene) {
    t.put("d/file", "text\n");
    let command = "chmod 600 /dev/stdin && mv d/file d/moved && cat";
    assert_eq!(with_input(t, "", "d", command), "text\n");
    assert_eq!(t.command("stat -c %a d/moved").succeeds(), "600\n");
}

#[apply(each_engine)]
fn an_input_that_has_lost_its_name_is_still_the_input(t: &Scene) {
    t.put("d/file", "text\n");
    t.put("d/file (deleted)", "another\n");
    let remove = r#"unlink-file(d, f, "file");"#;
    let command = "cat; chmod 600 /dev/stdin 2>&- || echo refused";
    assert_eq!(with_input(t, remove, "", command), "text\nrefused\n");
}
