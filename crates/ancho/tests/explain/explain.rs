//! `--explain`.

use ancho_testkit::{Output, Scene, Terminal, apply, each_engine, each_engine_and_lean, scene};

/// The flags that `output` suggests for the denials that mention `subject`.
pub fn suggested(output: &Output, subject: &str) -> Vec<String> {
    let lines: Vec<&str> = output.stderr.lines().collect();
    let pairs = lines.windows(2).filter(|pair| pair[0].contains(subject));
    let flags = pairs.filter_map(|pair| pair[1].strip_prefix("    allow with: "));
    flags.map(str::to_owned).collect()
}

/// Checks that `script` fails, that `flag` alone is suggested for `$O`, and that it then works.
#[track_caller]
fn needs(t: &Scene, given: &str, script: &str, flag: &str) {
    let output = t.run_sh(&format!("--explain {given}"), script).fails();
    let flags = suggested(&output, &t.expand("$O"));
    assert_eq!(flags, [t.expand(flag)], "{output}");
    t.run_sh(&format!("{given} {flag}"), script).succeeds();
}

#[apply(each_engine_and_lean)]
fn names_the_process_path_right_and_flag(t: &Scene) {
    t.put("$O/f", "text");
    assert_eq!(t.sh("cat $O/f").succeeds(), "text");
    let output = t.run("--explain -- cat $O/f $O/f").fails();
    assert_eq!(output.stdout, "");
    output.complains(
        &t.expand("cat could not read $O/f (+read), 2 times\n    allow with: -r $O/f\n"),
    );
    assert_eq!(t.run("-r $O/f -- cat $O/f").succeeds(), "text");
}

#[apply(each_engine)]
fn each_suggested_flag_is_narrow_and_works(t: &Scene) {
    for name in ["old", "journal", "shown", "mode", "doomed", "in/f"] {
        t.put(&format!("$O/{name}"), "text");
    }
    t.put_program("$O/tool", "#!/bin/sh\n");
    t.sh("ln -s in/f $O/link").succeeds();
    needs(t, "", "echo a >$O/new", "-w $O/new");
    needs(t, "", "echo a >$O/old", "-w $O/old");
    needs(t, "", "echo a >>$O/journal", "--append $O/journal");
    needs(
        t,
        "-r $O",
        "cat $O/shown && echo a >>$O/shown",
        "-w $O/shown",
    );
    needs(t, "-r $O", "chmod 600 $O/mode", "-w $O/mode");
    needs(t, "-r $O", "rm -f $O/doomed", "-w $O/doomed");
    needs(t, "", "mkdir $O/in/folder", "-w $O/in");
    needs(t, "", "mktemp $O/in/XXXXXX", "-w $O/in");
    needs(
        t,
        "-r $O",
        "mv $O/in/f $O/in/g && mv $O/in/g $O/in/f",
        "-w $O/in",
    );
    needs(t, "", "cat $O/link", "-r $O/link");
    needs(t, "", "ls $O/in", "-r $O/in");
    needs(t, "", "env $O/tool || exit 1", "-r $O/tool");
}

#[apply(each_engine)]
fn what_is_missing_outside_too_is_left_out(t: &Scene) {
    let script = "cat $O/absent /tmp/ancho-absent; echo a >$O/no/folder";
    let output = t.run_sh("--explain", script).fails();
    output.complains("ancho: no file or network access was denied");
    assert!(!t.run_sh("", script).fails().stderr.contains("denied"));
}

#[apply(each_engine)]
fn a_folder_that_only_seems_empty_is_explained(t: &Scene) {
    t.put("f", "");
    let output = t.run_sh("--explain", "echo *").exits(0);
    assert_eq!(output.stdout, "*\n");
    assert_eq!(suggested(&output, "could not list"), [t.expand("-r $W")]);
}

#[apply(each_engine)]
fn a_file_that_the_private_tmp_covers_is_explained(t: &Scene) {
    let file = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    t.user.own(file.path());
    t.define("F", file.path().display());
    t.sh("cat $F").succeeds();
    let output = t.run("--explain -- cat $F").fails();
    assert_eq!(suggested(&output, "cat"), [t.expand("-r $F")]);
    t.run("-r $F -- cat $F").succeeds();
}

#[apply(each_engine)]
fn no_flag_is_suggested_where_none_would_work(t: &Scene) {
    t.put(".env", "key");
    t.put("$O/closed", "");
    t.sh("chmod 0 $O/closed").succeeds();
    let output = t
        .run("--explain -w . --deny .env -- cat .env $O/closed")
        .fails();
    output.complains("no flag allows it: a --deny covers it");
    output.complains("no flag allows it: the file's own permissions");
    assert!(!output.stderr.contains("allow with"), "{output}");
}

#[test]
fn a_sensitive_suggestion_says_so() {
    let t = scene!();
    t.put("$H/.ssh/id_ed25519", "key");
    let output = t.run("--explain -- cat $H/.ssh/id_ed25519").fails();
    output.complains("careful: that exposes SSH keys");
}

#[test]
fn hostile_names_stay_text_and_paste_safely() {
    let t = scene!();
    let names = [
        r"a\033[2J\033]0;x\007b",
        r"two\nlines",
        r"it\047s \044(touch pwned) \140touch pwned\140 !! %%s",
        r"\377\302\233\342\200\256",
    ];
    for (index, name) in names.iter().enumerate() {
        let reads =
            format!(r#"printf '\033[1m' >/proc/self/comm; read x <"$O/{index}$(printf '{name}')""#);
        t.sh(&format!(r#"echo text >"$O/{index}$(printf '{name}')""#))
            .succeeds();
        let output = t
            .run_sh("--explain", &format!("exec 2>/dev/null; {reads}"))
            .fails();
        let is_text = |c: char| c == '\n' || c == ' ' || c.is_ascii_graphic();
        assert!(output.stderr.chars().all(is_text), "{:?}", output.stderr);
        let flags = suggested(&output, &t.expand("$O"));
        for shell in ["sh", "bash"] {
            let pasted = format!("{} {} -- sh -c \"$0\"", t.expand("$RUN"), flags[0]);
            t.program(shell)
                .args(["-c", &pasted, &t.expand(&reads)])
                .succeeds();
        }
    }
    assert!(!t.exists("pwned"));
}

#[test]
fn a_flood_of_denials_gives_a_short_list() {
    let t = scene!();
    let script = "exec 2>/dev/null; for i in $(seq 1000); do true >$O/$i; done";
    let output = t.run_sh("--explain", script).fails();
    output
        .complains("ancho: 200 denials")
        .complains("and 800 more");
}

#[test]
fn only_a_failure_on_a_terminal_gets_the_hint() {
    let t = scene!();
    let shown = |arguments| Terminal::start(&t, &format!("$RUN {arguments}")).finish();
    assert_eq!(shown("-- false").matches("add --explain").count(), 1);
    assert_eq!(shown("-- true"), "");
    assert!(!shown("--explain -- false").contains("add --explain"));
    assert_eq!(t.run("-- false").fails().stderr, "");
}

#[apply(each_engine)]
fn a_denial_within_a_map_is_explained_by_its_name_there(t: &Scene) {
    t.put("$O/file", "old\n");
    let write = |flags: &str| t.run_sh(&format!("--map /data=$O {flags}"), "echo new >/data/file");
    let refused = write("--explain").fails();
    refused.complains("allow with: -w /data/file");
    assert_eq!(t.read("$O/file"), "old\n");
    write("-w /data/file").succeeds();
    assert_eq!(t.read("$O/file"), "new\n");
}
