//! `ancho check` on scripts.

use ancho_testkit::scene;

use crate::{ambient, script};

#[test]
fn check_runs_nothing_and_follows_each_capability() {
    let t = scene!();
    let cap = r#"provide f : {tools : native-wallet/c, files : listof(readonly), n : integer?}
        +optional {log : file/c(+append)} -> any;
        f = error("ran");"#;
    let main = r#"w = create-wallet(); put(w, "path", open-dir("/usr/bin")); log = open-file("made");
f(w, [cwd, open-dir(argument(1))], 3, log = log);
f(w, [], 4);"#;
    drop(script(&t, cap, main));
    let expected = r#"main.amb:4: `f` of lib.cap gets
  a wallet with the directory "/usr/bin"
      as tools : native-wallet/c
  the working directory, and the directory argument(1)
      as files : listof(readonly)
      where readonly = read-only/c
  the file "made"
      as log : file/c(+append)
main.amb:5: `f` of lib.cap gets
  a wallet with the directory "/usr/bin"
      as tools : native-wallet/c
"#;
    assert_eq!(t.ancho("check main.amb").succeeds(), expected);
    assert!(!t.exists("made"));
    assert!(
        t.ancho("check lib.cap")
            .succeeds()
            .starts_with("lib.cap provides\n  f : {tools")
    );
}

#[test]
fn check_sees_authority_that_is_passed_on_indirectly() {
    let t = scene!();
    drop(script(
        &t,
        "provide f : any; f = void;",
        "g = f(socket-factory); g(stdin); f(open-dir);",
    ));
    let report = t.ancho("check main.amb").succeeds();
    for part in [
        "the network",
        "`g` gets\n  standard input",
        "`open-dir`, which opens whatever you can",
    ] {
        assert!(report.contains(part), "{report}");
    }
}

#[test]
fn check_reports_every_unbound_name_and_dialect_violation() {
    let t = scene!();
    drop(ambient(&t, "fwrite(stdout);\nif true then 1;"));
    let output = t.ancho("check main.amb").fails();
    output
        .complains("main.amb:2:1")
        .complains("add `require shill/io;`")
        .complains("main.amb:3:1");
}

#[test]
fn check_spells_out_contracts_that_a_script_names_for_itself() {
    let t = scene!();
    t.put(
        "names.cap",
        "#lang shill/cap\nprovide harmless : any; harmless = or/c(any/c, # comment\n \"\x1b[2K\");",
    );
    let cap =
        "require \"names.cap\"; provide f : {d : readonly} -> any; readonly = harmless; f = void;";
    drop(script(&t, cap, "f(cwd);"));
    let expected = "as d : readonly\n      where readonly = harmless\n      where harmless = or/c(any/c, \"\\u{1b}[2K\")\n";
    let report = t.ancho("check main.amb").succeeds();
    assert!(report.ends_with(expected), "{report}");
}

#[test]
fn check_knows_a_script_without_an_extension_by_its_first_line() {
    let t = scene!();
    t.put("tool", "\u{feff}#lang shill/ambient\r\n");
    let report = t.ancho("check tool").succeeds();
    assert_eq!(report, "tool hands over no authority\n");
}
