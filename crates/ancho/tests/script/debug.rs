//! `ancho script --debug`.

use std::net::TcpListener;

use ancho_testkit::{Output, Scene, apply, each_engine, scene, variants};

use crate::privileges::{ACTS, all_but, fill, holds};
use crate::sandboxes::{COMMANDS, prepare, shell, works};
use crate::{call, run, script};

/// Runs the `main.amb` that was written last.
fn debug(t: &Scene) -> Output {
    run(t, "--debug main.amb").output()
}

fn missing(output: &Output) -> Vec<&str> {
    let lines = output.stderr.lines();
    let reports = lines.filter_map(|line| line.strip_prefix("  missing: "));
    reports
        .map(|it| it.split_once(", for ").unwrap().0)
        .collect()
}

#[test]
fn one_run_finds_what_each_act_of_a_script_needs() {
    let t = scene!();
    for (privilege, others, act, effect) in ACTS {
        fill(&t);
        drop(call(&t, &[("d", "dir/c()", r#"open-dir("d")"#)], act));
        let output = debug(&t);
        let mut found = missing(&output);
        let mut needed: Vec<&str> = others.split(", ").chain([*privilege]).collect();
        needed.retain(|it| !it.is_empty());
        found.sort_unstable();
        needed.sort_unstable();
        assert_eq!((found, output.code()), (needed, Some(1)), "{output}");
        assert!(effect.is_empty() || holds(&t, effect), "{act}");
    }
}

#[test]
fn the_report_names_the_contract_the_clause_and_the_first_use() {
    let t = scene!();
    let cap = r#"provide f : {d : dir/c(+create-file with {}), e : environment/c(), net : socket-factory/c(+address-family 2)} -> any;
        f = fun (d, e, net) { write(create-file(d, "a"), getenv(e, "HOME"));
          write(create-file(d, "b"), ""); create-socket(net, af-unix, sock-stream); error("stop") };"#;
    drop(script(&t, cap, "f(cwd, environment, socket-factory)"));
    debug(&t)
        .complains("the contract of `f` lacks privileges\n --> lib.cap:2:14")
        .complains("missing: +write in the `with` of +create-file, for `write` at lib.cap:3\n")
        .complains("missing: \"HOME\", for `getenv` at lib.cap:3\n")
        .complains("missing: +address-family 1, for `create-socket` at lib.cap:4\n")
        .complains("error: stop");
    drop(call(&t, &[("d", "dir/c(+contents)", "cwd")], "contents(d)"));
    assert_eq!(debug(&t).complains("no contract lacked").code(), Some(0));
}

#[apply(each_engine)]
fn what_one_run_finds_is_enough_for_a_program(t: &Scene) {
    let moving = ("+rename", "", "mv d/file d/sub/new", "test -f sub/new");
    for (privilege, _, command, effect) in COMMANDS.iter().chain([&moving]) {
        prepare(t);
        drop(shell(t, &["dir/c()"], command));
        let output = debug(t);
        assert!(
            missing(&output).contains(privilege),
            "{privilege}: {output}"
        );
        prepare(t);
        let contract = format!("dir/c({})", missing(&output).join(", "));
        let succeeded = works(t, &[&contract], command);
        assert!(
            if effect.is_empty() {
                succeeded
            } else {
                holds(t, effect)
            },
            "{command}: {contract}"
        );
    }
}

#[apply(each_engine)]
fn a_program_that_has_what_it_needs_is_not_reported(t: &Scene) {
    prepare(t);
    let created = "dir/c(+lookup with {}, +create-file with {+write, +append})";
    drop(shell(t, &[created], "echo a >d/new"));
    assert_eq!(missing(&debug(t)), [""; 0]);
    drop(shell(
        t,
        &["dir/c()", &format!("dir/c({})", all_but("+chown"))],
        "cp -r d/sub d/copy",
    ));
    assert_eq!(missing(&debug(t)), [""; 0]);
    drop(shell(
        t,
        &["dir/c(+lookup with {}, +create-file with {})"],
        "echo a >d/other",
    ));
    debug(t).complains("+write in the `with` of +create-file");
}

#[apply(each_engine)]
fn a_programs_use_of_the_network_is_found(t: &Scene) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let parameters = [
        ("tools", "wallet?", "system-wallet()"),
        (
            "net",
            "socket-factory/c(+permissions {+send})",
            "socket-factory",
        ),
    ];
    let body = format!(
        r#"pkg-native("bash", tools)(["-c", ": </dev/tcp/127.0.0.1/{port}"], extra = [net])"#
    );
    assert_eq!(call(t, &parameters, &body).succeeds(), "1\n");
    assert_eq!(missing(&debug(t)), ["+connect", "+recv"]);
}

variants!(it_gives_nothing_that_was_not_handed_over: auto = Variant::AUTO, container = Variant::AGENT);
fn it_gives_nothing_that_was_not_handed_over(t: &Scene) {
    t.put("$O/secret", "hidden");
    let cap = r#"provide f : {w : native-wallet/c, out : file?} -> any;
        f = fun (w, out) [pkg-native("cat", w)(["$O/secret"], stdout = out),
                          exec-wallet("cat", w, ["$O/secret"], stdout = out)];"#;
    let main = r#"w = create-wallet(); populate-native-wallet(w, open-dir("/"), "/bin", "/lib", pipe-factory);
        f(w, stdout); f(system-wallet(), stdout);"#;
    drop(script(t, cap, main));
    let output = debug(t);
    assert_eq!(output.stdout, "[1, 1]\n[1, 1]\n");
    output.complains(&t.expand("denied: cat could not read $O/secret"));
}
