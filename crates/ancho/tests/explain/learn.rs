//! `ancho learn`.

use ancho_testkit::{Output, Scene, apply, each_engine, scene};

pub fn learn(t: &Scene, arguments: &str) -> Output {
    let line = format!("learn {} -o policy.toml {arguments}", t.engine_flags());
    let output = t.ancho(&line).exits(0);
    output.complains("permissive");
    output
}

/// Learns `command`, puts things back with `reset`, and replays it. Returns the policy.
#[track_caller]
fn replays(t: &Scene, command: &str, reset: &str) -> String {
    let untouched = ["$W/untouched", "$O/untouched", "$H/untouched"];
    untouched
        .iter()
        .for_each(|path| drop(t.put(path, "secret")));
    let learned = learn(t, &format!("-- {command}"));
    let policy = t.read("policy.toml");
    assert!(policy.lines().count() < 20, "{policy}");
    assert!(
        !policy.contains("\"/lib") && !policy.contains("\"/usr"),
        "{policy}"
    );
    t.sh(reset).succeeds();
    let replayed = t.run(&format!("-p policy.toml -- {command}")).output();
    let is_same = replayed.code() == Some(0) && replayed.stdout == learned.stdout;
    assert!(is_same, "{policy}{replayed}");
    for path in untouched {
        assert_eq!(
            t.run(&format!("-r {path} -- cat {path}")).succeeds(),
            "secret"
        );
        let output = t.run(&format!("-p policy.toml -- cat {path}")).output();
        assert!(output.code() == Some(1), "{policy}{output}");
    }
    policy
}

#[apply(each_engine)]
fn a_c_build(t: &Scene) {
    t.put("Makefile", "hello: main.o word.o\n\tcc -o $@ $^\n");
    t.put("word.h", "const char *word(void);\n");
    t.put("word.c", "const char *word(void) { return \"built\"; }\n");
    t.put(
        "main.c",
        "#include <stdio.h>\n#include \"word.h\"\nint main(void) { puts(word()); }\n",
    );
    let policy = replays(t, "make", "rm hello main.o word.o");
    assert!(policy.contains(r#"include = ["c"]"#), "{policy}");
    assert_eq!(t.sh("./hello").succeeds(), "built\n");
}

#[apply(each_engine)]
fn a_python_script(t: &Scene) {
    t.put("$O/in.txt", "words");
    t.put("helper.py", "def shout(text): return text.upper()\n");
    let script = "import helper, tempfile\ntempfile.NamedTemporaryFile().close()\n\
        text = helper.shout(open('$O/in.txt').read())\nopen('out.txt', 'w').write(text)\nprint(text)\n";
    t.put("main.py", t.expand(script));
    replays(t, "python3 main.py", "rm -rf out.txt __pycache__");
    assert_eq!(t.read("out.txt"), "WORDS");
}

#[apply(each_engine)]
fn a_git_commit(t: &Scene) {
    t.put("$H/.gitconfig", "[user]\nname = A\nemail = a@example.org\n");
    t.sh("git init -q && echo 1 >a && git add a && git commit -qm one && echo 2 >a")
        .succeeds();
    replays(t, "git commit -qam next", "echo 3 >a");
    assert_eq!(t.sh("git log --format=%s").succeeds(), "next\nnext\none\n");
}

#[test]
fn many_files_become_their_folder_and_links_keep_working() {
    let t = scene!();
    (0..100).for_each(|number| drop(t.put(&format!("$O/data/{number}"), "x")));
    t.put("$O/real/f", "y");
    t.sh("ln -s real $O/link").succeeds();
    let policy = replays(&t, "sh -c 'cat $O/data/* $O/link/f'", "true");
    assert!(policy.contains(&t.expand("\"$O/data\"")), "{policy}");
}

#[test]
fn the_home_folder_is_never_granted_for_its_files_and_secrets_are_pointed_out() {
    let t = scene!();
    (0..20).for_each(|number| drop(t.put(&format!("$H/{number}"), "x")));
    t.put("$H/.ssh/id_rsa", "key");
    let policy = replays(&t, "sh -c 'cd $H; cat .ssh/id_rsa $(seq 0 19)'", "true");
    assert!(
        policy.contains(r#"# sensitive: "~/.ssh/id_rsa" exposes SSH keys"#),
        "{policy}"
    );
}

#[test]
fn odd_names_cannot_add_to_the_policy() {
    let t = scene!();
    for name in ["$O/a\"]\nwrite = [\"x", "$O/${HOME}\x1b[2J\\", "~"] {
        t.put(name, "x");
    }
    t.put("script", t.expand("cat $O/a\\\"* $O/?{* ./~"));
    let policy = replays(&t, "sh script", "true");
    assert!(
        !policy.contains('\x1b') && !policy.contains("\nwrite"),
        "{policy}"
    );
}

#[test]
fn the_flags_that_it_was_given_are_kept() {
    let t = scene!();
    t.put(".env", "key");
    let command = "-- sh -c 'echo $WORD; cat .env 2>/dev/null; true'";
    let flags = "--env WORD=hello --deny .env -r . --timeout 1m";
    assert_eq!(learn(&t, &format!("{flags} {command}")).stdout, "hello\n");
    assert_eq!(
        t.run(&format!("-p policy.toml {command}")).succeeds(),
        "hello\n"
    );
}

#[test]
fn a_bad_output_starts_nothing_and_a_missing_program_loses_nothing() {
    let t = scene!();
    t.ancho("learn -o no/policy.toml -- touch ran")
        .exits(125)
        .complains("cannot write");
    assert!(!t.exists("ran"));
    t.put("policy.toml", "kept");
    t.ancho("learn -o policy.toml -- no-such-program")
        .exits(127);
    assert_eq!(t.read("policy.toml"), "kept");
}

#[test]
fn a_socket_that_it_was_given_is_found_from_a_policy_elsewhere() {
    let t = scene!();
    let _listener = std::os::unix::net::UnixListener::bind(t.path("$ocket")).unwrap();
    t.ancho("learn -o $O/policy.toml --connect unix:$ocket -- true")
        .succeeds();
    let described = t.ancho("check $O/policy.toml").succeeds();
    assert!(
        described.contains(&t.expand("unix:$W/$ocket\n")),
        "{described}"
    );
}

#[test]
fn a_plug_in_that_it_was_given_is_kept_with_its_argument() {
    let t = scene!();
    t.put("rule.c", "const char *const ancho_rule_calls[] = {\"unlink\", 0};\nint ancho_rule_init(const char *a) { return 1; }\nint check_rule(void *c) { return 1; }");
    t.command("cc -shared -fPIC -o rule.so rule.c").succeeds();
    let host = ancho_testkit::stage(env!("CARGO_BIN_EXE_ancho-rule-host"));
    let learn = t.ancho("learn -o $O/policy.toml --rule ./rule.so=a$ -- true");
    learn.env("ANCHO_RULE_HOST", host).succeeds();
    let policy = t.read("$O/policy.toml");
    assert!(policy.contains(&t.expand("\"$W/rule.so=a$\"")), "{policy}");
}
