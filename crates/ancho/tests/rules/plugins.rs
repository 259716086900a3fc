//! Rules in shared libraries.

use ancho_testkit::{Cmd, Process, Signal, compile_with};

use crate::support::*;

const NO_UNLINK: &str = include_str!("../../../../examples/rules/no_unlink.c");
const OPEN_REGEX: &str = include_str!("../../../../examples/rules/open_regex.c");

/// Builds `source` as `$O/NAME.so`.
fn build(t: &Scene, name: &str, source: &str) {
    let header = include_str!("../../../../include/ancho/rule.h");
    let source = source.replace("#include <ancho/rule.h>", header);
    let built = compile_with(name, &source, &["-shared", "-fPIC"]);
    t.put(&format!("$O/{name}.so"), std::fs::read(built).unwrap());
    add_probe(t);
}

/// Builds a rule on `calls` whose `check_rule` has this body.
fn build_from(t: &Scene, name: &str, calls: &str, body: &str) {
    let source = format!(
        "#include <ancho/rule.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>
        const char *const ancho_rule_calls[] = {{{calls}, NULL}};
        int check_rule(const struct ancho_call *call) {{ (void)call; {body} }}"
    );
    build(t, name, &source);
}

/// The staged `ancho` has nothing beside it.
fn run(t: &Scene, arguments: &str) -> Cmd {
    let host = stage(env!("CARGO_BIN_EXE_ancho-rule-host"));
    t.run(&format!("-w $W {arguments}"))
        .env("ANCHO_RULE_HOST", host)
}

#[apply(each_transport)]
fn the_papers_two_rules_form_a_chain(t: &Scene) {
    build(t, "no_unlink", NO_UNLINK);
    build(t, "open_regex", OPEN_REGEX);
    t.put("notes", "text");
    t.put("key", "");
    let flags = r"--rule $O/no_unlink.so --rule '$O/open_regex.so=^/(usr|etc|lib)|notes$;\.o$'";
    let calls = "open:key write:notes unlinkat:key unlink:notes";
    let output = run(t, &format!("{flags} -- $CALL open:notes creat:a.o {calls}")).exits(0);
    assert_eq!(output.stdout, "ok\nok\nEPERM\nEPERM\nEPERM\nEPERM\n");
    output
        .complains(&t.expand("open_regex: refused $W/key"))
        .complains("no_unlink: refused unlinkat");
    assert_eq!(t.list("."), ["a.o", "key", "notes"]);
    work_outside(t, calls);
}

#[apply(each_transport)]
fn a_plugin_sees_each_call_that_it_names_once(t: &Scene) {
    let body = r#"
        if (call->path && !strstr(call->path, "/w/")) return 1;
        printf("%s %ld %s %d %u %s %s\n", call->name, call->number, call->path ? call->path : "-",
               call->path ? call->flags : (int)call->args[0], call->access,
               call->argv ? call->argv[1] : "-", call->argument);
        return call->version == ANCHO_RULE_VERSION && ANCHO_CALL_HAS(call, argument)
            && call->pid == call->tid && getpgid(call->pid) > 0 && call->pid != getpid();"#;
    build_from(t, "show", r#""open", "rename", "umask", "execve""#, body);
    t.sh("mkdir real; ln -s real link; cp $CALL call")
        .succeeds();
    let calls = "createat2:link/a umask:5 stat:link/a rename-from:link/../link/a";
    let output = run(t, &format!("--rule $O/show.so=x=y -- ./call {calls}")).exits(0);
    assert_eq!(output.stdout, "ok\n".repeat(4));
    let expected = "execve 59 $W/call 0 1 createat2:link/a x=y\nopenat2 437 $W/real/a 65 2 - x=y\n\
        umask 95 - 5 0 - x=y\nrename 82 $W/real/a 0 2 - x=y\nrename 82 $W/elsewhere 0 2 - x=y\n";
    assert_eq!(output.stderr, t.expand(expected));
}

#[test]
fn plugins_come_from_the_environment_and_from_policies() {
    let t = scene!();
    build(&t, "no_unlink", NO_UNLINK);
    build_from(&t, "no_mkdir", r#""mkdir""#, "return 0;");
    t.put("file", "");
    t.put("$O/policy.toml", "rule = ['no_unlink.so', 'no_mkdir.so']");
    let calls = "-- $CALL unlink:file mkdir:new";
    let listed = run(&t, calls).env("ANCHO_RULES", t.expand("$O/no_unlink.so::$O/no_mkdir.so:"));
    assert_eq!(listed.succeeds(), "EPERM\nEPERM\n");
    assert_eq!(
        run(&t, &format!("-p $O/policy.toml {calls}")).succeeds(),
        "EPERM\nEPERM\n"
    );
    assert_eq!(run(&t, calls).env("ANCHO_RULES", "").succeeds(), "ok\nok\n");
}

#[test]
fn the_host_is_found_beside_ancho() {
    let t = scene!();
    build(&t, "no_unlink", NO_UNLINK);
    t.sh("cp $ANCHO $O/ancho; cp $O/no_unlink.so .").succeeds();
    let run = || t.command("$O/ancho run -w . --rule no_unlink.so -- $CALL unlink:no_unlink.so");
    run().exits(125).complains("cannot start ancho-rule-host");
    let host = stage(env!("CARGO_BIN_EXE_ancho-rule-host"));
    t.command("cp")
        .arg(host)
        .arg(t.path("$O/ancho-rule-host"))
        .succeeds();
    assert_eq!(run().succeeds(), "EPERM\n");
}

#[test]
fn a_plugin_that_cannot_be_loaded_refuses_the_run() {
    let t = scene!();
    build(&t, "open_regex", OPEN_REGEX);
    build(&t, "empty", "int nothing;");
    build(&t, "listless", "int check_rule(void) { return 1; }");
    build(
        &t,
        "dies",
        "#include <stdlib.h>\n__attribute__((constructor)) void start(void) { abort(); }",
    );
    build_from(&t, "typo", r#""unlnk""#, "return 1;");
    t.put(
        "$O/text.so",
        "this is no library, though it is long enough to hold the header of one",
    );
    let cases = [
        ("missing.so", "no such file"),
        ("", "not a regular file"),
        ("text.so", "invalid ELF header"),
        ("empty.so", "does not export check_rule"),
        ("listless.so", "does not export ancho_rule_calls"),
        ("dies.so", "it crashed"),
        ("typo.so", "\"unlnk\" is not a system call"),
        ("open_regex.so=[", "ancho_rule_init failed"),
    ];
    for (file, cause) in cases {
        let output = run(&t, &format!("--rule $O/{file} -- touch ran")).exits(125);
        output
            .complains("error: cannot load the rule")
            .complains(cause);
        assert!(!t.exists("ran"));
    }
}

fn a_plugin_that_crashes_or_hangs_denies(t: &Scene) {
    let body = r#"if (strstr(call->path, "/crash")) abort(); while (strstr(call->path, "/hang")) pause(); return 1;"#;
    build_from(t, "frail", r#""mkdir""#, body);
    for (name, fault) in [("crash", "crashed"), ("hang", "gave no answer")] {
        let calls = format!("mkdir:a-{name} mkdir:{name} mkdir:after stat:.");
        let output = run(t, &format!("--rule $O/frail.so -- $CALL {calls}")).exits(0);
        assert_eq!(output.complains(fault).stdout, "ok\nEPERM\nEPERM\nok\n");
    }
    assert_eq!(t.list("."), ["a-crash", "a-hang"]);
}

variants!(a_plugin_that_crashes_or_hangs_denies: notify = NOTIFY, ptrace = PTRACE);

#[test]
fn writing_to_a_plugins_file_does_not_change_its_code() {
    let t = scene!();
    build_from(&t, "all", r#""mkdir""#, "return 1;");
    t.command("cp $O/all.so .").succeeds();
    run(
        &t,
        "-w all.so --rule all.so -- sh -c ': >all.so && mkdir made'",
    )
    .succeeds();
    assert!(t.exists("made"));
}

#[test]
fn a_busy_plugin_ends_when_ancho_is_killed() {
    let t = scene!();
    build_from(
        &t,
        "stuck",
        r#""mkdir""#,
        r#"fclose(fopen("asked", "w")); for (;;) pause();"#,
    );
    let running = run(&t, "--rule $O/stuck.so -- mkdir new").spawn();
    eventually("the rule is asked", || t.exists("asked"));
    let is_host = |process: &Process| {
        process.name == "ancho-rule-host" && process.command_line.contains(&t.expand("$O/stuck.so"))
    };
    assert!(Process::all().iter().any(is_host));
    running.signal(Signal::KILL);
    eventually("its process has ended", || {
        !Process::all().iter().any(is_host)
    });
}
