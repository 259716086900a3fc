//! What capabilities do, derive and refuse.

use ancho_testkit::{Cmd, Scene, scene};

use crate::privileges::{fill, holds};
use crate::{ambient, blames, call, gives, rows};

fn in_folder(t: &Scene, contract: &str, body: &str) -> Cmd {
    fill(t);
    t.put("d/sub/deep", "deep");
    call(t, &[("d", contract, r#"open-dir("d")"#)], body)
}

#[test]
fn lookup_takes_one_name_and_follows_no_link() {
    let t = scene!();
    for name in ["..", ".", "sub/deep", "/etc", ""] {
        for act in ["lookup", "create-file", "create-dir", "read-symlink"] {
            in_folder(&t, "dir?", &format!("{act}(d, {name:?})"))
                .exits(1)
                .complains("the name of one entry");
        }
    }
    gives(
        in_folder(&t, "dir?", r#"lookup(d, "link")"#),
        "system call error: Too many levels of symbolic links",
    );
}

#[test]
fn failed_calls_give_sys_errors() {
    let t = scene!();
    let table = r#"
        lookup(d, "absent") ==> No such file or directory
        create-file(d, "link") ==> File exists
        create-dir(d, "sub") ==> File exists
        read-symlink(d, "file") ==> Invalid argument
        unlink-symlink(d, "file") ==> Invalid argument
        unlink-dir(d, lookup(d, "sub"), "sub") ==> Directory not empty
        unlink-file(d, lookup(lookup(d, "sub"), "deep"), "file") ==> Stale file handle
        rename(d, lookup(d, "sub"), "file", d, "new") ==> Stale file handle
        rename(d, lookup(d, "file"), "file", d, "sub") ==> Is a directory
        lookup-path(d, "/file/x/y") ==> Not a directory
    "#;
    for (act, message) in rows(table) {
        gives(
            in_folder(&t, "dir?", act),
            &format!("system call error: {message}"),
        );
        assert_eq!(
            (t.list("d"), t.read("d/file")),
            (
                ["file", "link", "sub"].map(String::from).to_vec(),
                "old".to_owned()
            )
        );
    }
}

#[test]
fn a_capability_follows_its_object() {
    let body = r#"f = lookup(d, "file"); rename(d, f, "file", d, "moved"); write(create-file(d, "file"), "other");
        moved = path(f); unlink-file(d, f, "moved"); [moved, path(f), read(f)]"#;
    let t = scene!();
    gives(
        in_folder(&t, "dir?", body),
        &t.expand(r##"["$W/d/moved", "$W/d/moved", #"old"]"##),
    );
}

#[test]
fn privileges_derive_to_any_depth_unless_a_modifier_says_otherwise() {
    let t = scene!();
    let deep = r#"read(lookup(lookup(d, "sub"), "deep"))"#;
    gives(in_folder(&t, "dir/c(+lookup, +read)", deep), r##"#"deep""##);
    gives(
        in_folder(&t, "dir(+lookup with full_priv)", deep),
        r##"#"deep""##,
    );
    gives(
        in_folder(
            &t,
            "dir/c(+lookup with +read)",
            r#"read(lookup(d, "file"))"#,
        ),
        r##"#"old""##,
    );
    blames(
        in_folder(&t, "dir/c(+lookup with {+read})", deep),
        "lib.cap",
    )
    .complains("needs +lookup");
    let only_new = "dir/c(+lookup, +create-file with {+write})";
    in_folder(&t, only_new, r#"write(create-file(d, "new"), "x")"#).succeeds();
    assert!(holds(&t, "grep -q x new"));
    blames(
        in_folder(
            &t,
            only_new,
            r#"create-file(d, "new"); write(lookup(d, "new"), "x")"#,
        ),
        "lib.cap",
    );
}

#[test]
fn refinements_hide_names_and_reject_offers() {
    let t = scene!();
    let short = "fun (x) string-length(x) < 4";
    let listing = format!("dir/c(+lookup, +contents only {short})");
    gives(
        in_folder(
            &t,
            &listing,
            r#"[contents(d), contents(lookup(d, "sub")), file?(lookup(d, "file"))]"#,
        ),
        r#"[["sub"], [], true]"#,
    );
    let table = r#"
        +lookup if P ==> lookup(d, NAME)
        +create-file if P with {} ==> create-file(d, NAME)
        +create-dir with {} if P ==> create-dir(d, NAME)
        +lookup, +write if P ==> write(lookup(d, "file"), NAME)
        +lookup, +append if P ==> append(lookup(d, "file"), NAME)
        +add-symlink if P & any/c ==> add-symlink(d, NAME, "long text")
        +add-symlink if any/c & P ==> add-symlink(d, "long name", NAME)
        +unlink-symlink if P ==> unlink-symlink(d, NAME)
        +lookup, +link, +add-link if P ==> add-link(d, NAME, lookup(d, "file"))
        +lookup, +rename, +rename-from, +rename-to if P ==> rename(d, lookup(d, "file"), "file", d, NAME)
    "#;
    for (privileges, act) in rows(table) {
        let contract = format!("dir/c({})", privileges.replace('P', &format!("({short})")));
        in_folder(&t, &contract, &act.replace("NAME", "\"new\"")).succeeds();
        blames(
            in_folder(&t, &contract, &act.replace("NAME", "\"too long\"")),
            "lib.cap",
        )
        .complains("rejects");
        assert!(holds(&t, "grep -qx old file && test $(ls | wc -l) = 3"));
    }
}

#[test]
fn a_rejected_result_blames_the_supplier() {
    let t = scene!();
    let table = r#"
        +lookup, +read if none/c ==> read(lookup(d, "file"))
        +path if none/c ==> path(d)
        +read-symlink if any/c & "other" ==> read-symlink(d, "link")
    "#;
    for (privileges, act) in rows(table) {
        blames(
            in_folder(&t, &format!("dir/c({privileges})"), act),
            "main.amb",
        )
        .complains("rejects");
    }
}

#[test]
fn names_that_are_not_utf8_survive() {
    let t = scene!();
    t.sh(r#"mkdir d; echo x >"d/$(printf 'caf\351.c')""#)
        .succeeds();
    let body = r#"old = first(contents(d)); rename(d, lookup(d, old), old, d, replace-ext(string-upcase(old), "o"))"#;
    call(&t, &[("d", "dir?", r#"open-dir("d")"#)], body).succeeds();
    assert!(holds(&t, r#"test -f "$(printf 'CAF\351.o')""#));
}

#[test]
fn resolve_path_stays_beneath_its_root() {
    let body = r#"add-symlink(d, "up", "../../sub"); add-symlink(d, "top", "/up/deep"); add-symlink(d, "loop", "loop");
        [read(resolve-path(d, "top")), resolve-path(d, "../lib.cap"), resolve-path(d, "loop")]"#;
    let expected = r##"[#"deep", system call error: No such file or directory, system call error: Too many levels of symbolic links]"##;
    gives(in_folder(&scene!(), "dir?", body), expected);
}

#[test]
fn ambient_scripts_open_by_path() {
    let t = scene!();
    let main = r#"open-file("main.amb"); open-file("."); open-dir("main.amb"); open-file("absent", "exec")"#;
    let output = ambient(&t, main).exits(1);
    assert_eq!(output.stdout, "#<file>\n");
    output
        .complains(r#"open-file ".": Is a directory"#)
        .complains(r#"open-dir "main.amb": Not a directory"#)
        .complains(r#"open-file "absent" "exec": No such file or directory"#);
    let missing = call(&t, &[("d", "dir/c()", r#"open-dir("photos")"#)], "1");
    blames(missing, "main.amb").complains(r#"open-dir "photos": No such file or directory"#);
}

#[test]
fn a_missing_file_is_created_only_when_it_is_changed() {
    let t = scene!();
    let with_missing = |path: &str, body: &str| {
        let open = format!("open-file({path:?})");
        call(
            &t,
            &[("f", "file?", &open), ("again", "file?", &open)],
            body,
        )
    };
    let body = "[error-code(read(f)), error-code(size(f)), path(f), close(f)]";
    let expected = r#"["ENOENT", "ENOENT", "$H/new", #<void>]"#;
    gives(with_missing("~/new", body), &t.expand(expected));
    assert!(!t.exists("$H/new"));
    let body = r#"write(f, "a"); append(again, "b"); [read(f), perms(f)]"#;
    gives(with_missing("~/new", body), r##"[#"ab", 384]"##);

    t.sh("mkdir sub; ln -s target sub/link").succeeds();
    with_missing("sub/link", r#"chmod(f, "640")"#).succeeds();
    gives(t.sh("stat -c %a sub/target"), "640");
    blames(with_missing("absent/new", "1"), "main.amb").complains("No such file");
}

#[test]
fn a_link_that_takes_a_missing_files_name_is_not_followed() {
    let t = scene!();
    t.put("$O/secret", "kept");
    let body = r#"add-symlink(d, "new", "$O/secret"); map(error-code, [read(f), write(f, "x")])"#;
    let parameters = [
        ("d", "dir/c(+add-symlink)", "cwd"),
        ("f", "file?", r#"open-file("new")"#),
    ];
    gives(call(&t, &parameters, body), r#"["ELOOP", "ELOOP"]"#);
    assert_eq!(t.read("new"), "kept");
}

#[test]
fn a_privilege_may_be_listed_twice() {
    let t = scene!();
    let read = r#"read(lookup(d, "file"))"#;
    for contract in [
        "dir/c(+lookup, +read, +read, +lookup)",
        "dir/c(+lookup with {+read}, +lookup, +lookup with {+read})",
    ] {
        gives(in_folder(&t, contract, read), r##"#"old""##);
    }
    for contract in [
        "dir/c(+lookup, +read, +read if none/c)",
        "dir/c(+lookup, +read if none/c, +read)",
    ] {
        in_folder(&t, contract, read).exits(1).complains("rejects");
    }
}

#[test]
fn standard_streams_are_pipe_ends() {
    let t = scene!();
    t.put("log", "kept\n");
    drop(call(
        &t,
        &[
            ("from", "pipe-end/c(+read)", "stdin"),
            ("to", "file/c(+write)", "stdout"),
        ],
        "write(to, read(from)); 1",
    ));
    t.sh("echo in | $ANCHO script main.amb >>log").succeeds();
    assert_eq!(t.read("log"), "kept\nin\n1\n");
}
