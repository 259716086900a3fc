//! Copying, reading by line, the clock, variables and whole trees.

use std::time::{SystemTime, UNIX_EPOCH};

use ancho_testkit::{Cmd, Scene, apply, each_engine, scene};

use crate::privileges::{fill, holds};
use crate::sandboxes::{prepare, works};
use crate::{blames, call, gives, rows};

fn in_folder(t: &Scene, contract: &str, body: &str) -> Cmd {
    let parameters = [
        ("d", contract, r#"open-dir("d")"#),
        ("pipes", "pipe-factory?", "pipe-factory"),
        ("input", "file?", "stdin"),
    ];
    call(t, &parameters, body)
}

#[test]
fn copy_replaces_or_appends_between_files_and_pipes() {
    let t = scene!();
    let table = r##"
        write(new, "longer"); copy(old, new); copy(old, new, append = true); read(new) ==> #"oldold"
        copy(input, new); read(new) ==> #"typed"
        ends = create-pipe(pipes); copy(old, first(ends)); copy(second(ends), new); read(new) ==> #"old"
        [error-code(copy(old, lookup(d, "file"))), read(old)] ==> ["EINVAL", #"old"]
        chmod(new, 0); [error-code(copy(new, old)), read(old)] ==> ["EACCES", #"old"]
    "##;
    let names = r#"old = lookup(d, "file"); new = create-file(d, "new");"#;
    for (body, expected) in rows(table) {
        fill(&t);
        gives(
            in_folder(&t, "dir?", &format!("{names} {body}")).input("typed"),
            expected,
        );
    }
    let table = r#"
        +write ==> needs +read,
        +read, +append ==> needs +write,
        +read, +write if none/c ==> needs +write without an `if`
        +read if none/c, +write ==> needs +read without an `if`
    "#;
    for (privileges, complaint) in rows(table) {
        fill(&t);
        let contract = format!("dir/c(+lookup, +create-file, {privileges})");
        blames(
            in_folder(&t, &contract, &format!("{names} copy(old, new)")),
            "lib.cap",
        )
        .complains(complaint);
        assert_eq!(t.read("d/new"), "");
    }
}

#[test]
fn lines_are_read_as_string_lines_splits_them() {
    let t = scene!();
    let text = "\u{feff}a\r\n\nb c\nlast";
    t.put("d/text", text);
    let fold = "reverse(fold-lines(cons, [], SOURCE))";
    let each = r#"ends = create-pipe(pipes); for-each-line(fun (line) fwrite(first(ends), "~a~n", line), SOURCE);
        map(fun (n) read-line(second(ends)), range(4))"#;
    for body in [fold, each, "string-lines(read(SOURCE))"] {
        for source in [r#"lookup(d, "text")"#, "input"] {
            let command = in_folder(&t, "dir?", &body.replace("SOURCE", source));
            gives(command.input(text), r#"["a", "", "b c", "last"]"#);
        }
    }
    let body = "[read-line(input), read(input), read-line(input)]";
    gives(
        in_folder(&t, "dir?", body).input("a\nb\n"),
        r##"["a", #"b\n", false]"##,
    );
    let body = r#"for-each-line(void, lookup(d, "text"))"#;
    blames(in_folder(&t, "dir/c(+lookup)", body), "lib.cap").complains("needs +read");
}

#[test]
fn a_file_is_copied_and_read_by_line_in_less_memory_than_its_size() {
    let t = scene!();
    t.sh("mkdir d; perl -e 'print q(x) x 99_999, qq(\\n) for 1..600' >d/big")
        .succeeds();
    let peak_after = |act: &str| -> u32 {
        let body = format!(
            r#"big = lookup(d, "big"); new = create-file(d, "new"); {act};
            string->number(second(regexp-match("VmHWM:\\s*(\\d+)", read(status))))"#
        );
        let parameters = [
            ("d", "dir?", r#"open-dir("d")"#),
            ("status", "file?", r#"open-file("/proc/self/status")"#),
        ];
        let peak = call(&t, &parameters, &body).succeeds();
        t.sh("cmp d/big d/new && rm d/new").succeeds();
        peak.trim().parse().unwrap()
    };
    let file_kilobytes = 60_000;
    assert!(peak_after("write(new, read(big))") > file_kilobytes);
    assert!(peak_after("copy(big, new)") < file_kilobytes);
    let by_line = r#"for-each-line(fun (line) append(new, line ++ "\n"), big)"#;
    assert!(peak_after(by_line) < file_kilobytes);
}

#[test]
fn the_clock_tells_the_time_and_sleeps() {
    let t = scene!();
    let with_clock = |body: &str| call(&t, &[("c", "clock?", "clock")], body).env("TZ", "EST5");
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_nanos()
    };
    let before = now();
    let told = with_clock("sleep(c, 0.05); now(c) - 50000000").succeeds();
    assert!((before..now()).contains(&told.trim().parse().unwrap()));
    let body = r#"[format-time("%F %T", 86400000000000), format-time("%F %H %Z", 0, c)]"#;
    gives(
        with_clock(body),
        r#"["1970-01-02 00:00:00", "1969-12-31 19 EST"]"#,
    );
    let table = r#"
        now(clock) ==> a cap script cannot use `clock`
        sleep(1, 1) ==> needs a clock
        sleep(c, -1) ==> needs a number of seconds
        format-time("%", 0) ==> is not a format for a time
    "#;
    for (body, complaint) in rows(table) {
        with_clock(body).exits(1).complains(complaint);
    }
}

#[apply(each_engine)]
fn a_script_and_its_programs_get_the_variables_that_the_contract_names(t: &Scene) {
    let with_variables = |contract: &str, body: &str| {
        let parameters = [
            ("e", contract, "environment"),
            ("tools", "wallet?", "system-wallet()"),
        ];
        call(t, &parameters, body)
            .env("A", "a")
            .env("SECRET", "hidden")
    };
    let named = r#"environment/c("A", "UNSET")"#;
    let body = r#"[getenv(e, "A"), getenv(e, "UNSET"), getenv(e, "UNSET", "other")]"#;
    gives(with_variables(named, body), r#"["a", false, "other"]"#);
    let secret = r#"getenv(e, "SECRET")"#;
    gives(with_variables("environment?", secret), r#""hidden""#);
    blames(with_variables(named, secret), "lib.cap").complains(r#"the variable "SECRET""#);

    let body = r#"echo = fun (extra, env) capture(pkg-native("sh", tools), ["-c", "printf $A:$SECRET"], extra = extra, env = env);
        [echo([], []), echo([e], []), echo([e], [["A", "b"]])]"#;
    gives(with_variables(named, body), r#"[":", "a:", "b:"]"#);
    let report = t.ancho("check main.amb").succeeds();
    assert!(report.contains(&format!("the environment variables\n      as e : {named}")));
}

#[apply(each_engine)]
fn a_folder_that_may_be_changed_allows_changes_and_no_execution(t: &Scene) {
    prepare(t);
    let changes = "cd d && cp -a sub copy && mv file copy && ln -s x new && echo a >>copy/file && rm -r sub link";
    assert!(works(t, &["read-write-dir/c"], changes));
    t.sh("d/copy/true").succeeds();
    assert!(!works(t, &["read-write-dir/c"], "d/copy/true"));
    let body = r#"f = create-file(d, "f", mode = "600"); write(f, "x"); rename(d, f, "f", ensure-dir(d, "a"), "g");
        [perms(f), contents(ensure-dir(d, "a")), error-code(ensure-dir(lookup(d, "a"), "g"))]"#;
    gives(
        in_folder(t, "read-write-dir/c", body),
        r#"[384, ["g"], "EEXIST"]"#,
    );
}

#[test]
fn trees_are_copied_and_removed_without_following_links() {
    let t = scene!();
    t.put("$O/outside", "kept");
    t.sh("mkdir -p d/tree/fixed d/tree/skip; cd d/tree; echo a >fixed/f; ln -s $O out; chmod 640 fixed/f;
        touch -d @5 fixed/f fixed; chmod 555 fixed").succeeds();
    let survey = |folder: &str| {
        t.sh(&format!("cd {folder}; find fixed out -printf '%p %y %m %l\\n'; stat -c %Y fixed fixed/f; cat fixed/f")).succeeds()
    };
    let copy = r#"tree = lookup(d, "tree"); copy-tree(tree, ensure-dir(tree, "copy"), wanted = fun (path) path != "skip")"#;
    gives(in_folder(&t, "read-write-dir/c", copy), "#<void>");
    assert_eq!(survey("d/tree/copy"), survey("d/tree"));
    assert_eq!(t.list("d/tree/copy"), ["fixed", "out"]);
    gives(
        in_folder(&t, "dir?", copy),
        "system call error: File exists",
    );

    let remove = r#"[remove-tree(d, "tree"), remove-tree(d, "tree"), contents(d)]"#;
    gives(
        in_folder(&t, "read-write-dir/c", remove),
        "[#<void>, #<void>, []]",
    );
    assert!(holds(&t, "grep -q kept $O/outside"));
}

#[test]
fn a_tree_that_cannot_be_copied_whole_stops_the_script() {
    let t = scene!();
    for (obstacle, complaint) in [
        ("mkdir -m 0", "Permission denied"),
        ("mkfifo", "not supported"),
    ] {
        t.sh(&format!(
            "rm -rf d; mkdir -p d/from d/to; {obstacle} d/from/odd"
        ))
        .succeeds();
        let body = r#"copy-tree(lookup(d, "from"), lookup(d, "to")); create-dir(d, "later")"#;
        in_folder(&t, "dir?", body)
            .exits(1)
            .complains("from/odd")
            .complains(complaint);
        assert!(!t.exists("d/later"));
    }
}
