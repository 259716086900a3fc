//! Running programs: streams, statuses, wallets and pipelines.

use std::path::Path;
use std::time::Duration;

use ancho_policy::{Grant, Policy};
use ancho_sandbox::Command;
use ancho_testkit::{Cmd, Scene, apply, each_engine, scene, variants};

use crate::{call, gives, rows, run, script};

/// Runs `body` with `sh` for the system's shell, `out`, `pipes`, and the working directory as `d`.
pub fn with_shell(t: &Scene, body: &str) -> Cmd {
    let parameters = [
        ("tools", "native-wallet/c", "system-wallet()"),
        ("out", "file/c(+append)", "stdout"),
        ("pipes", "pipe-factory?", "pipe-factory"),
        ("d", "dir?", "cwd"),
    ];
    call(
        t,
        &parameters,
        &format!(r#"sh = pkg-native("sh", tools); {body}"#),
    )
}

#[apply(each_engine)]
fn statuses_environment_and_directory(t: &Scene) {
    let table = r#"
        [sh(["-c", "exit 3"]), sh(["-c", "kill -9 $$"])] ==> [3, 137]
        sh(["-c", "cat; echo lost"]) ==> 0
        sh(["-c", "sleep 60"], timeout = 1) ==> 124
        sh(["-c", "spin() { while :; do :; done; }; spin & spin"], timeout = 1) ==> 124
        first(pipeline([fun (input, output) append(output, make-bytes(1000000)), [sh, "-c", ":"]])) ==> 141
        sh(["-c", "printf '%s ' $A $SECRET"], env = [["A", "b"]], stdout = out) ==> b 0
        sub = create-dir(d, "sub"); chdir(sub); sh(["-c", "touch here"], extra = [sub]); contents(sub) ==> ["here"]
        exec(create-file(d, "plain"), ["plain"]) ==> 126
    "#;
    for (body, expected) in rows(table) {
        gives(
            with_shell(t, body).env("SECRET", "x").input("typed"),
            expected,
        );
    }
}

#[apply(each_engine)]
fn standard_error_is_shown_unless_the_script_directs_it(t: &Scene) {
    let streams = |keywords: &str| {
        let body = format!(r#"sh(["-c", "echo oops >&2"]{keywords})"#);
        let output = with_shell(t, &body).exits(0);
        [output.stdout, output.stderr]
    };
    assert_eq!(streams(""), ["0\n", "oops\n"]);
    assert_eq!(streams(", stderr = out"), ["oops\n0\n", ""]);
    assert_eq!(streams(", stderr = dev-null"), ["0\n", ""]);
}

#[apply(each_engine)]
fn the_standard_error_that_is_shown_can_only_be_appended_to(t: &Scene) {
    let command = "echo new >&2; perl -e 'truncate STDERR, 0'; test -t 2 || echo apart >&2";
    drop(with_shell(
        t,
        &format!(r#"ignore(sh(["-c", {command:?}]))"#),
    ));
    let line = format!(
        "$ANCHO script --engine {} main.amb >/dev/null",
        t.variant.engine
    );
    t.put("log", "kept\n");
    t.on_host(&format!("sh -c '{line} 2>>log'")).succeeds();
    assert_eq!(t.read("log"), "kept\nnew\napart\n");
    let on_terminal = t.on_host(&format!("script -qec '{line}' /dev/null"));
    assert_eq!(on_terminal.succeeds(), "new\r\napart\r\n");
}

#[apply(each_engine)]
fn a_program_creates_a_missing_file_only_by_writing_it(t: &Scene) {
    let status = |contract: &str, arguments: &str| {
        let parameters = [
            ("tools", "wallet?", "system-wallet()"),
            ("f", contract, r#"open-file("new")"#),
        ];
        call(
            t,
            &parameters,
            &format!(r#"pkg-native("sh", tools)({arguments})"#),
        )
        .succeeds()
    };
    let main = r#"pkg-native("cat", system-wallet())([], stdin = open-file("new"))"#;
    script(t, "", main)
        .exits(1)
        .complains(&t.expand("cannot open $W/new for the program"));
    for contract in ["read-only-file/c", "file?"] {
        assert_eq!(status(contract, r#"["-c", "cat $0", f]"#), "1\n");
        assert!(!t.exists("new"));
    }
    assert_eq!(
        status("read-only-file/c", r#"["-c", "echo a >$0", f]"#),
        "2\n"
    );
    for (contract, arguments) in [
        ("file?", r#"["-c", "echo a >$0", f]"#),
        (
            "file/c(+path, +write, +append)",
            r#"["-c", "echo a >$0", f]"#,
        ),
        ("file/c(+path, +append)", r#"["-c", "echo a >>$0", f]"#),
        ("file/c(+append)", r#"["-c", "echo a"], stdout = f"#),
    ] {
        assert_eq!(status(contract, arguments), "0\n", "{contract}");
        assert_eq!(t.sh("cat new; rm new").succeeds(), "a\n");
    }
}

#[apply(each_engine)]
fn capture_gives_the_output_or_a_sys_error(t: &Scene) {
    let table = r#"
        capture(sh, ["-c", "echo $A"], env = [["A", "b"]]) ==> "b\n"
        string-length(capture(sh, ["-c", "head -c 3000000 /dev/zero"])) ==> 3000000
        failed = capture(sh, ["-c", "echo a; exit 3"]); [sys-error?(failed), error-code(failed)] ==> [true, 3]
        capture(sh, ["-c", "echo a; exit 1"], ok = [0, 1]) ==> "a\n"
    "#;
    for (body, expected) in rows(table) {
        gives(with_shell(t, body), expected);
    }
    for body in [
        r#"capture(sh, ["-c", "exit 3"]); 1"#,
        r#"string-trim(capture(sh, ["-c", "exit 3"]))"#,
    ] {
        let output = with_shell(t, body).exits(1);
        assert_eq!(output.complains("sh exited with status 3").stdout, "");
    }
}

#[apply(each_engine)]
fn pipes_hold_any_amount_and_keep_what_is_unread(t: &Scene) {
    let body = r#"ends = create-pipe(pipes); a = first(ends); b = second(ends);
        sh(["-c", "head -c 3000000 /dev/zero"], stdout = a);
        sh(["-c", "head -c 1000000 >/dev/null"], stdin = b);
        sh(["-c", "wc -c; echo error >&2"], stdin = b, stdout = b, stderr = b);
        read(a)"#;
    gives(with_shell(t, body), r##"#"2000000\nerror\n""##);
}

#[apply(each_engine)]
fn a_program_cannot_truncate_an_output_that_it_may_only_append_to(t: &Scene) {
    let command = "echo new; perl -e 'truncate STDOUT, 0'";
    t.put("log", "kept\n");
    t.sh(&format!("({command}) >>log")).succeeds();
    assert_eq!(t.read("log"), "");
    for log in [r#"open-file("log")"#, "stdout"] {
        t.put("log", "kept\n");
        let parameters = [
            ("tools", "wallet?", "system-wallet()"),
            ("log", "file/c(+append)", log),
        ];
        drop(call(
            t,
            &parameters,
            &format!(r#"pkg-native("sh", tools)(["-c", {command:?}], stdout = log)"#),
        ));
        t.on_host("sh -c '$ANCHO script main.amb >>log'").succeeds();
        assert_eq!(t.read("log"), "kept\nnew\n0\n");
    }
}

#[apply(each_engine)]
fn pipelines_stream_between_sandboxes_and_functions(t: &Scene) {
    let body = r#"pipeline([[sh, "-c", "yes"], [sh, "-c", "head -n 2"],
        fun (input, output) append(output, string-upcase(read(input))), [sh, "-c", "tr -d '\\n'"]], stdout = out)"#;
    gives(with_shell(t, body), "YY[141, 0, #<void>, 0]");
    with_shell(
        t,
        r#"pipeline([[sh, "-c", "yes"], fun (input, output) error("stop")])"#,
    )
    .exits(1)
    .complains("error: stop");
}

#[apply(each_engine)]
fn parallel_map_runs_its_items_at_once(t: &Scene) {
    // Each item waits for the other's file, so one after the other they would time out.
    let body = r#"parallel-map(fun (me) sh(["-c", "touch $0; until test -e 0 -a -e 1; do sleep .01; done", me], extra = [d], timeout = 30), ["0", "1"], jobs = 2)"#;
    gives(with_shell(t, body), "[0, 0]");
}

fn with_native(t: &Scene, extras: &str, body: &str) -> Cmd {
    let cap = format!(
        "provide main : {{w : native-wallet/c, out : writeable/c}} -> any; main = fun (w, out) format(\"~a\", {{ {body} }});"
    );
    let main = format!(
        r#"w = create-wallet();
        populate-native-wallet(w, open-dir("/"), "/absent:/bin", "/lib:/usr/local/lib", pipe-factory, extras = {extras});
        main(w, stdout);"#
    );
    script(t, &cap, &main)
}

variants!(a_native_wallet_grants_the_named_programs_and_their_extras: auto = Variant::AUTO, container = Variant::AGENT);
fn a_native_wallet_grants_the_named_programs_and_their_extras(t: &Scene) {
    t.put("$O/config", "set\n");
    let table = r#"
        pkg-native("sh", w, "grep")(["-c", "echo a | grep -P a"], stdout = out) ==> a 0
        pkg-native("sh", w)(["-c", "grep --version"], stdout = out) > 125 ==> #t
        pkg-native("awk", w)(["BEGIN { print 1 + 1 }"], stdout = out) ==> 2 0
        pkg-native("cat", w)(["$O/config"], stdout = out) ==> set 0
        pkg-native("head", w)(["$O/config"], stdout = out) ==> 1
        exec-wallet("sh", w, ["-c", "echo a | tr a b"], stdout = out) ==> b 0
        name(find-in-path(get(w, "path"), "cat", true)) ==> cat
    "#;
    for (body, expected) in rows(table) {
        let output = with_native(t, r#"[["/bin/cat", ["$O/config"]]]"#, body).succeeds();
        assert_eq!(
            output.split_whitespace().collect::<Vec<_>>().join(" "),
            expected,
            "{body}"
        );
    }
    with_native(t, "[]", r#"pkg-native("absent", w)"#)
        .exits(1)
        .complains("\"absent\" is in no directory")
        .complains("lib.cap:2:");
}

#[test]
fn a_link_in_the_search_path_gains_nothing() {
    let t = scene!();
    t.put_program("$O/private", "#!/bin/sh\n");
    t.sh("mkdir bin; ln -s $O/private bin/tool").succeeds();
    let body = r#"read(find-in-path([bin], "tool", false))"#;
    call(&t, &[("bin", "dir?", r#"open-dir("bin")"#)], body)
        .exits(1)
        .complains("which the wallet does not reach");
}

#[test]
fn the_system_wallet_is_read_only_without_any_contract() {
    let t = scene!();
    let body = r#"unlink-symlink(first(get(tools, "path")), "no such name")"#;
    call(&t, &[("tools", "wallet?", "system-wallet()")], body)
        .exits(1)
        .complains("needs +unlink-symlink");
}

#[apply(each_engine)]
fn explain_shows_each_sandbox_and_its_denials(t: &Scene) {
    t.put("$O/secret", "");
    drop(with_shell(
        t,
        r#"sh(["-c", "cat $O/secret", lookup(d, "lib.cap")])"#,
    ));
    let output = run(t, "--explain main.amb").exits(0);
    output.complains(&t.expand("  $W/lib.cap: +read,"));
    output.complains(&t.expand("denied: cat could not read $O/secret"));
}

#[test]
fn an_exact_command_drops_a_grant_that_has_become_a_link() {
    let t = scene!();
    let secret = t.put("$O/secret", "");
    t.sh("ln -s $O swapped").succeeds();
    let status = |adjust: fn(Command) -> Command| {
        let mut policy = Policy::default();
        policy.grants.push(Grant::read(t.path("swapped")));
        policy.limits.timeout = Some(Duration::from_secs(60));
        let command = Command::new(policy, "/bin/test").args([Path::new("-e"), &secret]);
        adjust(command).spawn().unwrap().wait().unwrap().exit_code
    };
    assert_eq!([status(|command| command), status(Command::exact)], [0, 1]);
}

#[apply(each_engine)]
fn limits_stop_what_works_without_them(t: &Scene) {
    let table = r#"
        head -c 100000 /dev/zero >big ==> file-size = "4K"
        sleep 1 & sleep 1 & sleep 1 & sleep 1 & wait ==> processes = 2
        perl -e 'vec($x, 200e6, 8) = 1; sleep 1' ==> memory = 50000000
    "#;
    for (command, limit) in rows(table) {
        let status = |keywords: &str| {
            with_shell(
                t,
                &format!(r#"sh(["-c", {command:?}], extra = [d]{keywords})"#),
            )
            .succeeds()
        };
        assert_eq!(status(""), "0\n", "{command}");
        assert_ne!(status(&format!(", {limit}")), "0\n", "{limit}");
    }
    assert_eq!(t.path("big").metadata().unwrap().len(), 4096);
    with_shell(t, r#"sh([], memory = "plenty")"#)
        .exits(1)
        .complains("a size such as");
}
