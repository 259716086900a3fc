//! A failure is never lost.

use ancho_testkit::{Cmd, Scene, apply, each_engine, scene};

use crate::privileges::fill;
use crate::{rows, script};

/// Runs `main`, where `f` has `body` on line 3 of `lib.cap`. `full` is `/dev/full`.
fn with_main(t: &Scene, body: &str, main: &str) -> Cmd {
    fill(t);
    let cap = format!(
        r#"provide f : any; f = fun (d, full, tools) {{ sh = pkg-native("sh", tools);
        {body} }};"#
    );
    let call = r#"f(open-dir("d"), open-file("/dev/full"), system-wallet())"#;
    script(t, &cap, &main.replace("CALL", call))
}

/// Runs `body`, and then creates `d/later`.
fn then_go_on(t: &Scene, body: &str) -> Cmd {
    with_main(
        t,
        &format!(r#"{body}; create-file(d, "later"); void()"#),
        "CALL",
    )
}

#[test]
fn a_discarded_failure_to_change_something_stops_the_script() {
    let t = scene!();
    let table = r#"
        write(full, "x") ==> write /dev/full: No space left on device
        fwrite(full, "~a", 1) ==> append /dev/full: No space left on device
        copy(lookup(d, "file"), full) ==> No space left on device
        create-file(d, "file") ==> d "file": File exists
        create-dir(d, "sub") ==> File exists
        add-symlink(d, "link", "x") ==> File exists
        add-link(d, "link", lookup(d, "file")) ==> File exists
        rename(d, lookup(d, "file"), "file", d, "sub") ==> Is a directory
        chown(d, 0, 0) ==> Operation not permitted
    "#;
    for (body, message) in rows(table) {
        let output = then_go_on(&t, body).exits(1);
        output.complains(message).complains("--> lib.cap:3:9");
        assert!(!t.exists("d/later"), "{body}");
    }
}

#[test]
fn every_way_of_discarding_a_failure_is_noticed() {
    let t = scene!();
    for body in [
        "for x in [1, 2] do { FAIL }",
        "while true do FAIL",
        "for-each(fun (x) FAIL, [1])",
        "map(fun (x) FAIL, [1])",
        "parallel-map(fun (x) FAIL, [1, 2, 3], jobs = 3)",
        "parallel-map(fun (x) { FAIL; x }, [1, 2, 3], jobs = 3)",
        "pipeline([fun (input, output) { FAIL; 1 }, fun (input, output) 2])",
        "for-each-line(fun (line) FAIL, lookup(d, \"file\"))",
        "void(FAIL)",
        "{ unused = FAIL; 1 }",
        "(fun (unused) 1)(FAIL)",
        "table(\"key\", [FAIL])",
        "FAIL and create-dir(d, \"later\")",
        "pass-on = fun (result) if sys-error?(result) then result; pass-on(FAIL)",
    ] {
        let output = then_go_on(&t, &body.replace("FAIL", r#"write(full, "x")"#)).exits(1);
        output.complains("No space left on device");
        assert!(!t.exists("d/later"), "{body}");
    }
}

#[test]
fn a_contract_that_tests_a_failure_does_not_handle_it() {
    let t = scene!();
    let cap = r#"provide save : {f : file?} -> list/c(or/c(void?, sys-error?));
        save = fun (f) [write(f, "x")];
        provide check : {tools : wallet?} -> listof(or/c(0, positive?));
        check = fun (tools) [pkg-native("false", tools)([])];"#;
    for main in [
        r#"x = save(open-file("/dev/full"))"#,
        "void(check(system-wallet()))",
    ] {
        script(&t, cap, main)
            .exits(1)
            .complains("nothing handles this failure");
    }
}

#[test]
fn a_failure_that_is_tested_or_ignored_is_handled() {
    let t = scene!();
    for body in [
        r#"ignore(write(full, "x"))"#,
        r#"ignore(map(fun (x) [write(full, "x"), sh(["-c", "exit 1"])], [1, 2]))"#,
        r#"if sys-error?(write(full, "x")) then 1"#,
        r#"if not dir?(create-dir(d, "sub")) then 1"#,
        r#"if error-code(create-dir(d, "sub")) != "EEXIST" then error("other")"#,
        r#"if sh(["-c", "exit 1"]) == 0 then error("other")"#,
        r#"sum(map(fun (x) sh(["-c", "exit 1"]), [1, 2]))"#,
        r#"unused = lookup(d, "absent")"#,
        r#"x = lookup(d, "absent"); if x and not sys-error?(x) then error("other")"#,
        r#"pipeline([[sh, "-c", "yes"], [sh, "-c", "head -n 1"]])"#,
        r#"pipeline([fun (input, output) while true do append(output, "y\n"), [sh, "-c", "head -n 1"]])"#,
    ] {
        assert_eq!(then_go_on(&t, body).exits(0).stderr, "", "{body}");
        assert!(t.exists("d/later"), "{body}");
    }
}

#[test]
fn a_discarded_failure_to_remove_is_one_warning() {
    let t = scene!();
    let body = r#"for x in [1, 2] do { unlink-symlink(d, "file") }"#;
    let output = then_go_on(&t, body).exits(0);
    output
        .complains("Invalid argument")
        .complains("--> lib.cap:3:");
    assert_eq!(output.stderr.matches("warning: unlink-symlink").count(), 1);
    assert!(t.exists("d/later"));
}

#[apply(each_engine)]
fn a_discarded_status_fails_the_script_and_lets_it_go_on(t: &Scene) {
    for body in [
        r#"sh(["-c", "exit 3"])"#,
        r#"unused = sh(["-c", "exit 3"])"#,
        r#"pipeline([[sh, "-c", "exit 3"], [sh, "-c", "cat"]])"#,
    ] {
        let output = then_go_on(t, body).exits(1);
        output
            .complains("sh exited with status 3")
            .complains("--> lib.cap:3:");
        assert!(t.exists("d/later"), "{body}");
    }
    let output = then_go_on(
        t,
        r#"pipeline([[sh, "-c", "kill -PIPE $$"], [sh, "-c", "cat"]])"#,
    );
    output.exits(1).complains("sh exited with status 141");
}

#[test]
fn a_failure_that_reaches_the_ambient_script_fails_it() {
    let t = scene!();
    let failures = [
        r#"lookup(d, "absent")"#,
        r#"unlink-symlink(d, "file")"#,
        r#"sh(["-c", "exit 3"])"#,
    ];
    for body in failures {
        for main in ["CALL; 7", "x = CALL; 7", "void(CALL); 7; exit(0)"] {
            let output = with_main(&t, body, main).exits(1);
            assert!(output.complains("--> lib.cap:3:9").stdout.ends_with("7\n"));
        }
        with_main(&t, &format!("[1, [{body}]]"), "CALL").exits(1);
        with_main(&t, body, "CALL; exit(5)").exits(5);
        assert_eq!(with_main(&t, body, "ignore(CALL)").exits(0).stderr, "");
    }
    assert_eq!(with_main(&t, failures[2], "exit(CALL)").exits(3).stderr, "");
    let stopped = with_main(&t, r#"write(full, "x")"#, "CALL; 7").exits(1);
    assert_eq!(stopped.complains("No space left on device").stdout, "");
}

#[test]
fn a_sys_error_or_a_number_is_no_condition() {
    let t = scene!();
    let table = r#"
        if lookup(d, "absent") then 1 ==> write `sys-error?(result)`
        if not lookup(d, "absent") then 1 ==> write `sys-error?(result)`
        if lookup(d, "absent") and true then 1 ==> write `sys-error?(result)`
        lookup(d, "absent") or 1 ==> write `sys-error?(result)`
        if 0 then 1 ==> write `n == 0` or `n != 0`
        while 1.5 do 1 ==> write `n == 0` or `n != 0`
        if sh(["-c", "true"]) then 1 ==> write `status == 0`
        sh(["-c", "false"]) or 1 ==> write `status == 0`
        filter(fun (x) sh(["-c", x]), ["false"]) ==> write `status == 0`
    "#;
    for (body, help) in rows(table) {
        let output = then_go_on(&t, body).exits(1);
        output
            .complains("cannot be a condition")
            .complains(help)
            .complains("--> lib.cap:3:");
    }
}
