//! What a program may do with the capabilities that `exec` hands it.

use ancho_testkit::{Cmd, Scene, apply, each_engine, variants};

use crate::privileges::{all_but, fill, holds};
use crate::{blames, call};

/// A privilege, the others that the command needs, a command to run in `d`, and a shell test of its
/// effect. A command with no effect must succeed.
pub const COMMANDS: &[(&str, &str, &str, &str)] = &[
    ("+read", "+lookup", "read -r x <d/file; test $x = old", ""),
    (
        "+write",
        "+lookup, +append",
        "echo n >d/file",
        "grep -qx n file",
    ),
    (
        "+append",
        "+lookup",
        "echo er >>d/file",
        "grep -qx older file",
    ),
    ("+stat", "+lookup", "test -s d/file", ""),
    ("+exec", "+lookup, +read", "d/sub/true", ""),
    (
        "+link",
        "+lookup, +stat, +add-link",
        "link d/file d/new",
        "test new -ef file",
    ),
    (
        "+add-link",
        "+lookup, +stat, +link",
        "link d/file d/new",
        "test new -ef file",
    ),
    (
        "+unlink",
        "+lookup, +unlink-file",
        "unlink d/file",
        "! test -e file",
    ),
    (
        "+unlink-file",
        "+lookup, +unlink",
        "unlink d/file",
        "! test -e file",
    ),
    (
        "+unlink-dir",
        "+lookup, +unlink",
        "rmdir d/empty",
        "! test -e empty",
    ),
    (
        "+unlink-symlink",
        "+lookup",
        "unlink d/link",
        "! test -h link",
    ),
    (
        "+chmod",
        "+lookup, +stat",
        "chmod 701 d/file",
        "test $(stat -c %a file) = 701",
    ),
    ("+chown", "+lookup, +stat", "chown $(id -u) d/file", ""),
    (
        "+chtimes",
        "+lookup",
        "touch -c -d @5 d/file",
        "test $(stat -c %Y file) = 5",
    ),
    (
        "+chflags",
        "+lookup, +stat, +read",
        "chattr +d d/file",
        "lsattr -l file | grep -q No_Dump",
    ),
    (
        "+read-extattr",
        "+lookup, +stat",
        "getfattr -n user.old d/file",
        "",
    ),
    (
        "+write-extattr",
        "+lookup",
        "setfattr -n user.new -v 1 d/file",
        "getfattr -n user.new file",
    ),
    ("+lookup", "+read", "read -r x <d/file; test $x = old", ""),
    ("+contents", "+stat", "ls d | grep -q file", ""),
    (
        "+create-file",
        "+lookup, +write, +append",
        ": >d/new",
        "test -f new",
    ),
    ("+create-dir", "+lookup", "mkdir d/new", "test -d new"),
    (
        "+add-symlink",
        "+lookup",
        "ln -sT file d/new",
        "test -h new",
    ),
    ("+read-symlink", "+lookup", "readlink d/link", ""),
    ("+chdir", "+stat", "cd d", ""),
];

pub fn prepare(t: &Scene) {
    fill(t);
    t.sh("mkdir d/empty; cp /bin/true d/sub; setfattr -n user.old -v 1 d/file")
        .succeeds();
}

/// Runs a shell command with `d` handed over once under each contract. It prints the exit status.
pub fn shell(t: &Scene, contracts: &[&str], command: &str) -> Cmd {
    let contract = format!("list/c({})", contracts.join(", "));
    let folders = format!("[{}]", vec![r#"open-dir("d")"#; contracts.len()].join(", "));
    let parameters = [
        ("tools", "native-wallet/c", "system-wallet()"),
        ("ds", &contract, &folders),
        ("errors", "file?", "stderr"),
    ];
    call(
        t,
        &parameters,
        &format!(r#"pkg-native("sh", tools)(["-c", {command:?}], extra = ds, stderr = errors)"#),
    )
}

pub fn works(t: &Scene, contracts: &[&str], command: &str) -> bool {
    let output = shell(t, contracts, command).exits(0);
    println!("{contracts:?}: {command}: {}", output.stderr);
    output.stdout == "0\n"
}

#[apply(each_engine)]
fn each_privilege_allows_its_call_and_no_other_does(t: &Scene) {
    let mut wrong = Vec::new();
    for (privilege, others, command, effect) in COMMANDS {
        let done = |succeeded: bool| {
            if effect.is_empty() {
                succeeded
            } else {
                holds(t, effect)
            }
        };
        let attempt = |privileges: &str| {
            prepare(t);
            done(works(t, &[&format!("dir/c({privileges})")], command))
        };
        prepare(t);
        assert!(
            done(t.sh(command).output().status.success()),
            "{command} fails outside"
        );
        wrong.extend(
            (!attempt(&format!("{privilege}, {others}")))
                .then(|| format!("refused with {privilege}")),
        );
        wrong.extend(attempt(&all_but(privilege)).then(|| format!("allowed without {privilege}")));
    }
    assert_eq!(wrong, [""; 0]);
}

/// Runs `body` with `tools`, `out`, and `f`, which is `d/file` under `contract`.
fn with_file(t: &Scene, contract: &str, body: &str) -> Cmd {
    prepare(t);
    let parameters = [
        ("tools", "wallet?", "system-wallet()"),
        ("f", contract, r#"open-file("d/file")"#),
        ("out", "file?", "stdout"),
    ];
    call(t, &parameters, body)
}

#[apply(each_engine)]
fn a_program_is_told_a_path_only_with_the_privilege(t: &Scene) {
    let body = r#"pkg-native("echo", tools)([f], stdout = out)"#;
    let told = with_file(t, "file/c(+path)", body).succeeds();
    assert_eq!(told, t.expand("$W/d/file\n0\n"));
    let refused = blames(with_file(t, "file/c(+read, +stat)", body), "lib.cap");
    assert_eq!(refused.complains("needs +path").stdout, "");
}

#[apply(each_engine)]
fn a_program_closes_its_own_descriptor_and_never_the_capability(t: &Scene) {
    let body = r#"status = pkg-native("sh", tools)(["-c", "printf er; exec >&-; printf lost"], stdout = f);
        append(f, "!"); status"#;
    for contract in ["file/c(+write, +append)", "file/c(+write, +append, +close)"] {
        assert_eq!(with_file(t, contract, body).succeeds(), "1\n");
        assert_eq!(t.read("d/file"), "older!");
    }
}

variants!(no_program_changes_its_root: view = Variant::VIEW, as_root = Variant::VIEW.for_root(true));
fn no_program_changes_its_root(t: &Scene) {
    prepare(t);
    let command = "perl -e 'exit !chroot q(d)'";
    t.sh(&format!("unshare -Ur {command}")).succeeds();
    for contract in ["dir?", &format!("dir/c({})", all_but("+chroot"))] {
        assert!(!works(t, &[contract], command));
        assert!(!works(t, &[contract], &format!("unshare -Ur {command}")));
    }
}

#[apply(each_engine)]
fn a_tree_that_lacks_a_few_privileges_keeps_the_rest(t: &Scene) {
    let reading = "dir/c(+lookup, +contents, +read, +stat, +read-symlink)";
    let working = format!("dir/c({})", all_but("+chown"));
    let table = [
        ("cat d/link && ls d/sub", [true, true]),
        ("cd d", [false, true]),
        ("d/sub/true", [false, true]),
        ("getfattr -n user.old d/file", [false, true]),
        ("chmod 700 d/file", [false, true]),
        ("cp d/file d/empty/new && mv d/empty d/sub", [false, true]),
        ("chown $(id -u) d/file", [false, false]),
    ];
    for (command, expected) in table {
        prepare(t);
        t.sh(command).succeeds();
        prepare(t);
        let results = [reading, &working].map(|contract| works(t, &[contract], command));
        assert_eq!(results, expected, "{command}");
    }
}

#[apply(each_engine)]
fn a_program_within_a_tree_that_cannot_be_executed_can_be(t: &Scene) {
    prepare(t);
    t.sh("cp d/sub/true d").succeeds();
    let parameters = [
        ("tools", "wallet?", "system-wallet()"),
        ("d", "read-only-dir/c", r#"open-dir("d")"#),
        (
            "sub",
            "dir/c(+lookup with {+read, +exec})",
            r#"open-dir("d/sub")"#,
        ),
    ];
    let body = r#"map(fun (it) pkg-native("sh", tools)(["-c", it], extra = [d, sub]), ["d/sub/true", "d/true"])"#;
    assert_eq!(call(t, &parameters, body).succeeds(), "[0, 126]\n");
}

#[apply(each_engine)]
fn renaming_needs_privileges_on_both_directories_and_the_object(t: &Scene) {
    let command = "perl -e 'exit !rename q(d/file), q(d/new)'";
    for needed in [
        ["+unlink-file", "+link", "+add-link"],
        ["+rename-from", "+rename", "+rename-to"],
    ] {
        for missing in ["", needed[0], needed[1], needed[2]] {
            prepare(t);
            let listed: Vec<&str> = needed
                .into_iter()
                .filter(|privilege| *privilege != missing)
                .collect();
            works(
                t,
                &[&format!("dir/c(+lookup, +stat, {})", listed.join(", "))],
                command,
            );
            assert_eq!(t.exists("d/new"), missing.is_empty(), "{listed:?}");
        }
    }
}

#[apply(each_engine)]
fn append_alone_only_appends(t: &Scene) {
    prepare(t);
    let command =
        "echo er >>d/file; echo n >d/file; truncate -s 0 d/file; echo n 1<>d/file; unlink d/file";
    works(t, &["dir/c(+lookup, +append, +stat)"], command);
    assert_eq!(t.read("d/file"), "older\n");
}

#[apply(each_engine)]
fn a_program_changes_only_what_it_created(t: &Scene) {
    prepare(t);
    let contract = "dir/c(+lookup with {+stat}, +unlink-file, +create-file with {+read, +write, +append, +stat, +unlink})";
    assert!(works(
        t,
        &[contract],
        "echo a >d/new && echo b >>d/new && cp d/new d/copy && unlink d/new"
    ));
    assert_eq!(t.read("d/copy"), "a\nb\n");
    for command in [
        "cat d/file",
        "echo n >d/file",
        "unlink d/file",
        "cat d/copy",
    ] {
        assert!(!works(t, &[contract], command), "{command}");
    }
    assert_eq!(t.read("d/file"), "old");
}

#[apply(each_engine)]
fn two_capabilities_do_not_add_up_to_more(t: &Scene) {
    prepare(t);
    let [reading, writing] = ["+read", "+write, +append"]
        .map(|set| format!("dir/c(+lookup with {{}}, +create-file with {{{set}}})"));
    assert!(!works(
        t,
        &[&reading, &writing],
        "echo a >d/new && read -r x <d/new"
    ));
    assert!(!works(
        t,
        &["dir/c(+read)", "dir/c(+lookup)"],
        "read -r x <d/file; test $x = old"
    ));
    assert!(works(
        t,
        &["dir/c(+lookup, +read)", "dir/c(+lookup, +append)"],
        "echo er >>d/file && read -r x <d/file"
    ));
}

#[apply(each_engine)]
fn a_sandbox_gets_what_every_contract_allows_without_a_refinement(t: &Scene) {
    prepare(t);
    let (read, write) = ("read -r x <d/file; test $x = old", "echo n >d/file");
    let both = "and/c(dir/c(+lookup, +read), dir/c(+lookup, +read, +write, +append))";
    assert!(works(t, &[both], read) && !works(t, &[both], write));
    assert!(!works(t, &["dir/c(+lookup, +read if any/c)"], read));
    assert!(!works(
        t,
        &["dir/c(+lookup with {+read})"],
        "cat <d/sub/true"
    ));
    assert_eq!(t.read("d/file"), "old");
}

#[apply(each_engine)]
fn exec_needs_its_privileges(t: &Scene) {
    prepare(t);
    let attempt = |privileges: &str, arguments: &str| {
        let parameters = [(
            "f",
            &*format!("file/c({privileges})"),
            r#"open-file("d/sub/true")"#,
        )];
        call(t, &parameters, &format!("exec(f, {arguments})"))
    };
    assert_eq!(attempt("+exec", r#"["true"]"#).succeeds(), "0\n");
    blames(attempt("+read, +path", r#"["true"]"#), "lib.cap").complains("needs +exec");
    blames(attempt("+exec", r#"["true", f]"#), "lib.cap").complains("needs +path");
    blames(attempt("+exec", r#"["true"], stdin = f"#), "lib.cap").complains("needs +read");
    blames(
        attempt("+exec, +write", r#"["true"], stdout = f"#),
        "lib.cap",
    )
    .complains("needs +append");
    blames(
        attempt("+exec, +append if any/c", r#"["true"], stderr = f"#),
        "lib.cap",
    )
    .complains("without an `if`");
}

#[apply(each_engine)]
fn a_program_that_a_script_wrote_gains_nothing_by_its_interpreter_line(t: &Scene) {
    t.put_program("$O/private", "#!/bin/sh\necho ran; cat $0");
    assert!(t.sh("$O/private").succeeds().starts_with("ran"));
    t.mkdir("d");
    let body = r##"f = create-file(d, "p"); write(f, "#!$O/private\n"); chmod(f, "755");
        exec(f, ["p"], stdout = out, extra = get(tools, "system"))"##;
    let parameters = [
        ("d", "dir?", r#"open-dir("d")"#),
        ("out", "file?", "stdout"),
        ("tools", "wallet?", "system-wallet()"),
    ];
    let output = call(t, &parameters, body).output();
    assert!(!output.stdout.contains("ran"), "{output}");
}

#[apply(each_engine)]
fn a_program_starts_in_a_directory_of_unusual_privileges(t: &Scene) {
    prepare(t);
    let parameters = [
        ("tools", "wallet?", "system-wallet()"),
        ("d", "dir/c(+lookup, +read, +chdir)", r#"open-dir("d")"#),
        ("out", "file?", "stdout"),
    ];
    let body = r#"chdir(d); pkg-native("sh", tools)(["-c", "cat file ../lib.cap"], extra = [d], stdout = out)"#;
    assert_eq!(call(t, &parameters, body).succeeds(), "old1\n");
}

#[apply(each_engine)]
fn a_removed_capability_does_not_grant_what_takes_its_name(t: &Scene) {
    prepare(t);
    let parameters = [
        ("tools", "wallet?", "system-wallet()"),
        ("d", "dir?", r#"open-dir("d")"#),
        ("out", "file?", "stdout"),
    ];
    let body = r#"cat = pkg-native("cat", tools); mine = create-file(d, "mine"); write(mine, "mine");
        before = cat([mine], stdout = out);
        rename(d, lookup(d, "file"), "file", d, "mine");
        [before, cat([mine], stdout = out)]"#;
    assert_eq!(call(t, &parameters, body).succeeds(), "mine[0, 1]\n");
}

#[apply(each_engine)]
fn a_program_that_was_handed_no_terminal_cannot_open_it(t: &Scene) {
    drop(shell(t, &[], "echo reached >/dev/tty"));
    let on_terminal = |command: &str| {
        t.on_host(&format!("script -qec '{command}' /dev/null"))
            .succeeds()
    };
    assert!(on_terminal("echo reached >/dev/tty").contains("reached"));
    let output = on_terminal(&format!(
        "$ANCHO script --engine {} main.amb 2>/dev/null",
        t.variant.engine
    ));
    assert_eq!(output.trim(), "2");
}
