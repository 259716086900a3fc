//! The listing, the patch, and the question at the end of a run.

use ancho_testkit::{Scene, Terminal, apply, scene};

use crate::support::*;

#[apply(each_layer)]
fn the_end_of_a_run_lists_the_changes_and_keeps_the_status(t: &Scene) {
    t.sh("touch edited gone same mode").succeeds();
    let script = "echo >edited; rm gone; : >>same; chmod 600 mode; mkdir many; cd many; touch $(seq 20); exit 3";
    let output = t.run_sh("--review -w $W", script).exits(3);
    let id = json(t)["id"].as_str().unwrap().to_owned();
    let expected = "changed  edited\nremoved  gone\nadded    many/ (20 inside)\n\
                    changed  mode (mode 644 to 600)\nkept 24 changes as review ";
    assert!(
        output.stderr.starts_with(&format!("{expected}{id}\n")),
        "{output}"
    );
    let first = serde_json::json!({
        "path": t.path("edited"), "change": "changed", "type": "file", "marks": [], "conflict": false
    });
    assert_eq!(json(t)["changes"][0], first);
}

#[test]
fn what_could_run_later_is_marked() {
    let t = &scene!();
    t.sh("git init -q; mkdir .vscode sub; touch script; ln -s $O old-link")
        .succeeds();
    let script =
        "echo >>.git/config; touch .git/hooks/pre-push .vscode/tasks.json Makefile .envrc plain
        chmod +x script; ln -s ../plain sub/in; ln -s ../.. sub/out; ln -s /etc etc
        ln -s . dot; ln -s dot/.. trick; ln -s old-link/x through; touch sub/.git sub/HEAD sub/config";
    review_with(t, "--review -w . -w .git", script);
    let expected = [
        "added .envrc [startup file]",
        "changed .git/config [git configuration]",
        "added .git/hooks/pre-push [hook]",
        "added .vscode/tasks.json [editor task]",
        "added Makefile [build file]",
        "added dot",
        "added etc [link leads out]",
        "added plain",
        "changed script (mode 644 to 755) [executable]",
        "added sub/.git [git configuration]",
        "added sub/HEAD",
        "added sub/config [git configuration]",
        "added sub/in",
        "added sub/out [link leads out]",
        "added through [link leads out]",
        "added trick [link leads out]",
    ];
    assert_eq!(changes(t), expected);
}

#[test]
fn no_mark_is_lost_in_a_long_list() {
    let t = &scene!();
    let output = review(
        t,
        "touch $(seq 99) package.json; mkdir z; cd z; touch $(seq 20) .envrc",
    );
    output
        .complains("package.json  [build file]")
        .complains("z/ (21 inside)  [startup file]");
    output.complains("and 69 more");
}

#[apply(each_layer)]
fn git_applies_the_patch(t: &Scene) {
    let make = r"git init -q; seq 100 >long; printf 'a\r\nb\r\n' >dos; printf 'caf\351\n' >latin
        printf 'a\0b' | tee binary >binary-gone; printf end >unended; mkdir folder
        touch mode empty-gone to-link folder/in to-folder; ln -s a link; ln -s a to-file; cp -a $W $O/patched";
    t.sh(make).succeeds();
    let script = r#"sed -i '5d; 90s/$/ more/' long; sed -i s/b/c/ dos; echo >>latin; printf ' more' >>unended
        head -c 999 /bin/sh >>binary; chmod +x mode; ln -sf b link; touch empty
        rm -r binary-gone empty-gone to-link to-file folder to-folder
        ln -s c to-link; echo file | tee to-file >folder; mkdir to-folder; echo in >to-folder/in
        for name in 'a space' 'quo"te' "$(printf 'new\nline')" "$(printf '\377')" é; do echo x >"$name"; done
        printf 'a\033[2Jb\n' >escape; printf 'a\rb\n' >return; echo '[alias]' >>.git/config"#;
    review_with(t, "--review -w . -w .git", script);
    t.sh("$ANCHO diff >$O/patch; cd $O/patched; git apply ../patch")
        .succeeds();
    let patch = std::fs::read(t.path("$O/patch")).unwrap();
    assert!(!patch.contains(&0x1b));
    assert!(String::from_utf8_lossy(&patch).contains("\n# +[alias]\n"));
    apply(t);
    t.sh("rm -r .git $O/patched/.git").succeeds();
    assert_same_trees(&t.path("$O/patched"), &t.w);
}

#[test]
fn no_escape_reaches_the_terminal() {
    let t = &scene!();
    let script = r#"printf 'a\033]0;b\007\302\233\342\200\256\r\n' >"$(printf 'x\033[2J\302\233\342\200\256\377')""#;
    t.put("$O/script", script);
    let all = "$RUN --review -r $O -w . -- sh $O/script </dev/null
        for it in changes 'changes --json' 'changes --list' diff; do $ANCHO $it; done
        sh $O/script; $ANCHO apply; true";
    let screen = Terminal::start(t, all).finish().replace("\r\n", "\n");
    assert!(
        !screen.contains(|c: char| c.is_control() && c != '\n'),
        "{screen:?}"
    );
    assert!(
        screen.contains(r"+a\u{1b}]0;b\u{7}\u{9b}\u{202e}\r"),
        "{screen}"
    );
    assert!(
        screen.contains(r"  x\u{1b}[2J\u{9b}\u{202e}\xff"),
        "{screen}"
    );
}

const QUESTION: &str = "1 change: diff, apply, keep or discard?";

#[apply(each_layer)]
fn a_terminal_is_asked(t: &Scene) {
    let mut terminal = Terminal::shell(t);
    let mut answer = |name: &str, answers: &[(&str, &str)]| {
        terminal.enter(&format!(
            "$RUN --review -w . -- sh -c 'echo text >{name}; exit 3'"
        ));
        for (answer, shown) in answers {
            terminal.expect(QUESTION);
            terminal.enter(answer);
            terminal.expect(shown);
        }
        terminal.expect_status(3);
    };
    answer(
        "discarded",
        &[
            ("what", ""),
            ("d", "+text"),
            ("discard", "discarded review"),
        ],
    );
    answer("applied", &[("a", "applied 1 change")]);
    assert!(!t.exists(STORE));
    answer("kept", &[("", "kept 1 change")]);
    assert_eq!(
        (t.list("."), changes(t)),
        (vec!["applied".into()], vec!["added kept".into()])
    );
}

#[test]
fn what_was_typed_for_the_program_answers_nothing() {
    let t = &scene!();
    let script = "touch new; stty raw; echo ready; head -c 1";
    let mut terminal = Terminal::start(t, &format!("$RUN --review -w . -- sh -c '{script}'"));
    terminal.expect("ready");
    terminal.press("xapply\n");
    terminal.expect(QUESTION);
    terminal.press("keep\r");
    assert!(terminal.finish().contains("kept 1 change") && !t.exists("new"));
}
